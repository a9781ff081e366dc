"""Trains `carracing` on three seeds, scores them, and draws record.png.

Each run is measured beside bare CarRacing-v3 on the same cores. Runs and scores that are already in
--out are not repeated. The three seeds enter the scoreboard.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import statistics
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import scoreboard
from matplotlib.figure import Figure
from turns import watched

from reverie.storage.run_folder import RunFolder

CORES = sorted(os.sched_getaffinity(0))
RUNS = {f"seed-{seed}": [f"--seed={seed}"] for seed in range(3)}

# The command line, with a stopwatch around every checkpoint.
TIMED_CLI = """
import atexit, time
from reverie.cli import main
from reverie.training.loop import Loop

spent, save = [], Loop._save
def timed(*arguments):
    began = time.perf_counter()
    save(*arguments)
    spent.append(time.perf_counter() - began)
Loop._save = timed
atexit.register(lambda: print(sum(spent)))
main()
"""


def bare_rate(core: int, steps: int = 3000) -> float:
    os.sched_setaffinity(0, {core})
    env = gym.make("CarRacing-v3")
    env.reset(seed=core)
    began = time.perf_counter()
    for _ in range(steps):
        if any(env.step(np.float32([0, 0.01, 0]))[2:4]):
            env.reset()
    return steps / (time.perf_counter() - began)


def baseline() -> float:
    """CarRacing-v3's steps a second with no agent, on all the cores at once."""
    with multiprocessing.get_context("spawn").Pool(len(CORES)) as pool:
        return sum(pool.map(bare_rate, CORES, chunksize=1))


def train(folder: Path, arguments: list[str]) -> tuple[float, int]:
    """Returns the seconds spent on checkpoints, and the peak bytes."""
    command = [sys.executable, "-c", TIMED_CLI, "train", "carracing", "--out", folder, *arguments]
    peak, printed = watched(command)
    return float(printed), peak


def rows_of(folder: Path) -> list[dict]:
    return RunFolder(folder).logs.read_metrics()


def search_rate(folder: Path) -> float:
    """Live physics steps a second over all generations, with everything that they wait for."""
    pairs = itertools.pairwise(rows_of(folder))
    pairs = [pair for pair in pairs if pair[1]["stage"].endswith("controller")]
    steps, seconds = (
        sum(new[key] - old[key] for old, new in pairs) for key in ("env_steps", "seconds")
    )
    return steps / seconds


def measure(folder: Path, arguments: list[str]) -> int:
    """Returns the peak bytes."""
    before = baseline()
    saving, peak = train(folder, [*arguments, "--set=report.page=false"])
    after, seconds = baseline(), rows_of(folder)[-1]["seconds"]
    bare, search = statistics.mean([before, after]), search_rate(folder)
    print(
        f"{folder.name}: bare CarRacing-v3 made {before:.0f} steps/s before, and {after:.0f} after",
        f"Training: {seconds:.0f} s, or {seconds * bare / 1000:.0f} of its 1,000-step episodes",
        f"Controller search: {search:,.0f} steps/s, {search / bare:.0f}x",
        f"Checkpoints: {saving / seconds:.1%} of the run",
        f"Peak memory (PSS): {peak / 1e9:.2f} GB",
        sep="\n  ",
        flush=True,
    )
    return peak


def draw(home: Path, scores: dict[str, dict]) -> None:
    figure = Figure((7, 4), layout="constrained")
    axes = figure.add_subplot()
    for at, (name, score) in enumerate(scores.items()):
        rows = rows_of(home / name)
        evaluations = [
            (row["seconds"] / 60, row["eval_mean"]) for row in rows if "eval_mean" in row
        ]
        end = rows[-1]["seconds"] / 60, score["mean"], score["ci95"]
        axes.plot(*zip(*evaluations, strict=True), label=name, color=f"C{at}")
        axes.errorbar(*end, marker="D", color=f"C{at}")
    axes.axhline(906, color="grey", linestyle=":")
    axes.set(xlabel="minutes on two cores", ylabel="score")
    axes.set_title("Lines: the fast simulator. Diamonds: CarRacing-v3.")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(Path(__file__).parents[1] / "docs/images/record.png", dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/record"))
    parser.add_argument("--only", nargs="+", choices=RUNS, default=list(RUNS), metavar="RUN")
    given, scores = parser.parse_args(), {}
    home = given.out
    for name in given.only:
        folder, kept = home / name, home / f"{name}.json"
        if not kept.exists():
            trained = home / f"{name}.peak"  # so that a stop while scoring measures nothing again
            if not trained.exists():
                trained.write_text(str(measure(folder, RUNS[name])))
            peak = int(trained.read_text())
            score = scoreboard.scored("carracing", int(name[-1]), RunFolder(folder), peak)
            kept.write_text(json.dumps(score))
        scores[name] = score = json.loads(kept.read_text())
        print(f"{name}: {score['mean']:.1f} ± {score['std']:.1f} over {score['episodes']}")
    draw(home, scores)


if __name__ == "__main__":
    main()
