"""`sac --from` a hand-written pilot, and from an agent whose robot has since gained weight."""

import argparse
import tempfile
import types
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.envs.box2d.lunar_lander import heuristic

import reverie
from reverie.training.sweeps import grid

HERE = Path(__file__).resolve()
QUIET = {"report.page": False, "progress": False}
HEAVIER = 1.5


def windy_lander() -> gym.Env:
    return gym.make("LunarLander-v3", continuous=True, enable_wind=True)


def pilot(observation: np.ndarray) -> np.ndarray:
    continuous = types.SimpleNamespace(unwrapped=types.SimpleNamespace(continuous=True))
    return heuristic(continuous, observation)


def heavy_cheetah() -> gym.Env:
    env = gym.make("HalfCheetah-v5")
    torso = env.unwrapped.model.body("torso")
    torso.mass *= HEAVIER
    torso.inertia *= HEAVIER
    return env


def lander(out: Path, seed: int) -> None:
    env, teacher = f"{HERE}:windy_lander", f"{HERE}:pilot"
    settings = QUIET | {"start.agent": teacher, "steps": 30_000}
    run = reverie.train("sac", env=env, out=out, seed=seed, settings=settings)
    rows = [row for row in run.metrics if row["stage"] == "sac" and "score" in row]
    returns = [row["score"] for row in rows for _ in range(int(row["episodes"]))]
    worst = np.convolve(returns, np.ones(10) / 10, "valid").min()
    result = reverie.evaluate(run, env=env, baseline=teacher, progress=False)
    print(f"Seed {seed}: the worst ten training episodes average {worst:.0f}.\n{result}")
    print(result.baseline, flush=True)


def cheetah(out: Path, seed: int, trained: str | None, scratch: bool) -> None:
    env = f"{HERE}:heavy_cheetah"

    def say(name: str, agent: object) -> None:
        result = reverie.evaluate(agent, env=env, episodes=20, progress=False)
        print(f"Seed {seed}, {name}: {result.mean:,.0f} ± {result.std:.0f}", flush=True)

    usual = {"seed": seed, "settings": QUIET}
    agent = trained or reverie.train("sac", env="HalfCheetah-v5", out=out / "light", **usual)
    say("unchanged", agent)
    settings = QUIET | {"start.agent": agent, "steps": 20_000}
    say(
        "20,000 steps from it",
        reverie.train("sac", env=env, out=out / "from", seed=seed, settings=settings),
    )
    if scratch:
        say("100,000 steps from nothing", reverie.train("sac", env=env, out=out / "new", **usual))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["lander", "cheetah"])
    parser.add_argument("--seeds", default="0")
    parser.add_argument("--trained", help="An agent for HalfCheetah-v5, to save training one.")
    parser.add_argument("--scratch", action=argparse.BooleanOptionalAction, default=True)
    arguments = parser.parse_args()
    for seed in grid.parse_seeds(arguments.seeds):
        with tempfile.TemporaryDirectory() as out:
            if arguments.task == "lander":
                lander(Path(out), seed)
            else:
                cheetah(Path(out), seed, arguments.trained, arguments.scratch)


if __name__ == "__main__":
    main()
