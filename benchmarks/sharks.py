"""Draws sharks.png from two sweeps of short runs, with one training seed each.

Herding is charted against starvation pressure, and cooperation against the sharks' speed. Every
agent is scored in its own world, and herding also in the original's common test world.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from reverie.agents import loading
from reverie.core import seeds
from reverie.engines.inline import InlineEngine
from reverie.envs.factory import EnvFactory
from reverie.rollouts.metrics import averaged
from reverie.rollouts.runner import RolloutRunner
from reverie.simulators import AQUARIUM
from reverie.simulators.aquarium import sharks

EPISODES = 100
LIVES, ACCELERATIONS = [400, 800, 1200, 2000], [0.03, 0.035, 0.04, 0.05]
TEST_WORLD = {"fish": 10, "breed_after": 600, "life": 5000, "life_per_meal": 75}
TEST_WORLD |= {"max_steps": 5000, "end_on_starvation": True}


def swept(preset: str, key: str, values: list, home: Path, *options: str) -> list[Path]:
    command = [sys.executable, "-m", "reverie", "sweep", preset, "--out", str(home / preset)]
    command += [f"--vary=env.kwargs.{key}={','.join(map(str, values))}", *options]
    command += ["--set=report.page=false", "--set=eval.every=1000", "--set=eval.episodes=8"]
    done = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True)
    return list(map(Path, done.stdout.splitlines()))


def played(run: Path | str, changes: dict | None = None, waits: bool | None = None) -> dict:
    """With `waits`, scripted sharks play in that run's world."""
    saved = loading.open_agent(run)
    rules = saved.env.kwargs | (changes or {})
    bundle = saved.bundle if waits is None else sharks.scripted(waits, rules)
    runner = RolloutRunner(InlineEngine(), EnvFactory(AQUARIUM, rules), EPISODES)
    return averaged(runner.collect_episodes(bundle, seeds.FINAL + np.arange(EPISODES)).metrics)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/sharks"))
    home = parser.parse_args().out
    herders = swept("aquarium-rivals", "life", LIVES, home, "--iterations=100")
    short = "--iterations=80", "--set=curriculum.stages=[]"
    partners = swept("aquarium-coop", "shark_acceleration", ACCELERATIONS, home, *short)
    at_home, tested = ([played(run, world) for run in herders] for world in ({}, TEST_WORLD))
    learned, greedy = ([played(run, waits=kind) for run in partners] for kind in (None, False))
    charts = {
        ("Herding", "life without food, in steps", *LIVES): {
            "herding, own world": [one["herding"] for one in at_home],
            "fish alive and no shark starved": [one["sustained"] for one in at_home],
            "herding, test world": [one["herding"] for one in tested],
        },
        ("Cooperation", "sharks' acceleration (fish: 0.04)", *ACCELERATIONS): {
            "learned": [one["cooperation_rate"] for one in learned],
            "greedy sharks": [one["cooperation_rate"] for one in greedy],
            "chance": [one["chance_cooperation_rate"] for one in learned],
        },
    }
    figure = Figure((9, 4), layout="constrained")
    for axes, ((title, across, *values), lines) in zip(
        figure.subplots(1, 2), charts.items(), strict=True
    ):
        for name, rates in lines.items():
            axes.plot(values, rates, "o-", label=name)
            print(f"{title}, {name}:", np.round(rates, 2))
        axes.set(title=title, xlabel=across, ylim=(-0.03, 1.03), xticks=values)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.18))
    figure.savefig(Path(__file__).parents[1] / "docs/images/sharks.png", dpi=100)


if __name__ == "__main__":
    main()
