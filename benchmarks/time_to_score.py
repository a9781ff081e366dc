"""The time until recent training episodes reach a score. Starting up and compiling count."""

import json
import time
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import reverie


class Goal(NamedTuple):
    score: float
    episodes: int  # the newest, whose mean must reach it
    steps: int  # after which a learner gives up

    def is_reached(self, returns: Iterable[float]) -> bool:
        newest = list(returns)[-self.episodes :]
        return len(newest) == self.episodes and np.mean(newest) >= self.score

    def said(self, name: str, began: float, steps: int, returns: Iterable[float]) -> float:
        outcome = "reached" if self.is_reached(returns) else "did not reach"
        seconds = time.perf_counter() - began
        print(f"{name} {outcome} {self.score:g} in {seconds:.0f} s and {steps:,} steps", flush=True)
        return seconds


def ours(preset: str, env: str, goal: Goal, seed: int = 0) -> float:
    began, recent = time.perf_counter(), deque(maxlen=goal.episodes)
    out = Path(f"{preset}-{Path(env).name}-{seed}")
    episodes = out / "episodes.jsonl"

    def note(row: dict) -> bool:
        if row.get("closing"):
            return False
        if "episodes" not in row and episodes.exists():  # `ppo` logs each of them
            logged = map(json.loads, episodes.read_text().splitlines()[-4 * goal.episodes :])
            recent.clear()
            recent.extend(episode["return"] for episode in logged if episode["purpose"] == "train")
        recent.extend([row.get("score")] * row.get("episodes", 0))
        return goal.is_reached(recent)

    settings = {"steps": goal.steps, "report.page": False, "progress": False}
    run = reverie.train(
        preset, env=env, out=out, seed=seed, workers=1, settings=settings, callback=note
    )
    return goal.said("Reverie", began, run.metrics[-1]["env_steps"], recent)


def theirs(name: str, make: Callable, goal: Goal) -> float:
    """`make` gives a model with the interface of Stable-Baselines3."""
    began, model = time.perf_counter(), make()

    def returns() -> list[float]:
        return [episode["r"] for episode in model.ep_info_buffer]

    model.learn(goal.steps, lambda *_: not goal.is_reached(returns()))
    return goal.said(name, began, model.num_timesteps, returns())
