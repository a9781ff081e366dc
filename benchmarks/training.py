"""`reverie train carracing` from scratch, beside bare CarRacing-v3 on the same cores.

Reports the run's time, the speed of its controller search, the share of its time spent on
checkpoints, the peak memory of its process tree, and its score. Arguments are passed on to
`reverie train`, so `--minutes 3` measures the demo.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from turns import watched

import reverie

CORES = sorted(os.sched_getaffinity(0))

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


def train(folder: Path, arguments: list[str]) -> tuple[float, float, int]:
    """Returns the seconds in all, the seconds spent on checkpoints, and the peak bytes."""
    command = [sys.executable, "-c", TIMED_CLI, "train", "carracing", "--out", folder, *arguments]
    seconds, peak, printed = watched(command)
    return seconds, float(printed), peak


def search_rate(folder: Path) -> float:
    """Live physics steps a second over all generations, with everything that they wait for."""
    rows = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    pairs = [pair for pair in itertools.pairwise(rows) if pair[1]["stage"].endswith("controller")]
    steps, seconds = (
        sum(new[key] - old[key] for old, new in pairs) for key in ("env_steps", "seconds")
    )
    return steps / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a new folder to leave the run in")
    options, arguments = parser.parse_known_args()
    if options.keep and options.keep.exists():
        parser.error(f"{options.keep} exists, and the run must start from scratch")
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch, "run")
        before = baseline()
        seconds, saving, peak = train(folder, arguments)
        after = baseline()
        bare, search = statistics.mean([before, after]), search_rate(folder)
        result = reverie.evaluate(folder)
    print(
        f"Bare CarRacing-v3 on {len(CORES)} cores: {before:.0f} steps/s before, {after:.0f} after"
    )
    print(f"Training: {seconds:.0f} s, or {seconds * bare / 1000:.0f} of its 1,000-step episodes")
    print(f"Controller search: {search:,.0f} steps/s, {search / bare:.0f}x")
    print(f"Checkpoints: {saving / seconds:.1%} of the run")
    print(f"Peak memory (PSS, sampled twice a second): {peak / 1e9:.2f} GB")
    print(result, result.metrics)


if __name__ == "__main__":
    main()
