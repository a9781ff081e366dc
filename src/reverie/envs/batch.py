"""The one interface through which episodes are played, whatever the environment.

A batch has lanes, and a lane is one acting agent in one episode. Calls name the lanes still
alive, and answer with one row for each. A lane is never reset by itself, so the observation that
comes with an ending is the episode's true final one.
"""

import copy
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium import Space

from reverie.arrays import Array
from reverie.envs.recipe import Env, Recipe
from reverie.errors import InputError

Observations = Sequence[Any] | Array
Keywords = Mapping[str, Any]


class Step(NamedTuple):
    observations: Observations
    rewards: Array
    terminated: Array
    truncated: Array
    steps: Array  # fewer than the action repeat where the episode ended


class Batch(Protocol):
    observation_space: Space[Any]
    action_space: Space[Any]
    step_limit: int

    def reset(self, seeds: Sequence[int], keywords: Sequence[Keywords] = ()) -> Observations:
        """Start one lane for each seed, optionally each with environment keywords of its own."""

    def step(self, lanes: Array, actions: Array, repeat: int) -> Step:
        """Hold each lane's action for `repeat` steps, or until its episode ends."""

    def metrics(self, lane: int) -> dict[str, float]:
        """What the environment itself reported about a finished episode."""


class GymnasiumBatch:
    """Copies of any Gymnasium environment, stepped in turn."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._envs: dict[int, Env] = {0: recipe.make()}
        self._keywords: dict[int, Keywords] = {0: {}}
        self._steps: list[int] = []
        self._infos: list[Mapping[str, Any]] = []
        self.observation_space = self._envs[0].observation_space
        self.action_space = self._envs[0].action_space
        self.step_limit = recipe.step_limit(self._envs[0])

    def reset(self, seeds: Sequence[int], keywords: Sequence[Keywords] = ()) -> Observations:
        for lane, wanted in enumerate(keywords or [{}] * len(seeds)):
            if self._keywords.get(lane) != wanted:
                if lane in self._envs:
                    self._envs[lane].close()
                self._envs[lane], self._keywords[lane] = self._recipe.make(**wanted), wanted
        self._steps, self._infos = [0] * len(seeds), [{}] * len(seeds)
        return [
            _kept(self._checked(self._envs[lane].reset(seed=seed), "reset", 2)[0])
            for lane, seed in enumerate(seeds)
        ]

    def step(self, lanes: Array, actions: Array, repeat: int) -> Step:
        rows = [self._hold(*pair, repeat) for pair in zip(lanes.tolist(), actions, strict=True)]
        observations, rewards, terminated, truncated, steps = zip(*rows, strict=True)
        return Step(observations, *map(np.array, (rewards, terminated, truncated, steps)))

    def _hold(self, lane: int, action: Any, repeat: int) -> tuple[Any, float, bool, bool, int]:
        total, before = 0.0, self._steps[lane]
        for _ in range(repeat):
            outcome = self._checked(self._envs[lane].step(action.copy()), "step", 5)
            observation, reward, terminated, truncated, self._infos[lane] = outcome
            total += float(reward)
            self._steps[lane] += 1
            truncated = truncated or self._steps[lane] >= self.step_limit
            if terminated or truncated:
                break
        return (
            _kept(observation),
            total,
            bool(terminated),
            bool(truncated),
            self._steps[lane] - before,
        )

    def _checked(self, outcome: Any, call: str, size: int) -> Any:
        if not isinstance(outcome, tuple | list) or len(outcome) != size:
            raise InputError(
                f"{self._recipe.id} does not follow Gymnasium's interface: reset must return "
                "(observation, info), and step (observation, reward, terminated, truncated, "
                f"info). Its {call} returns something else."
            )
        return outcome

    def metrics(self, lane: int) -> dict[str, float]:
        return {
            str(name): bool(value) if isinstance(value, bool | np.bool_) else float(value)
            for name, value in (self._infos[lane] or {}).items()
            if isinstance(value, numbers.Real | np.bool_) and np.isfinite(float(value))
        }

    def close(self) -> None:
        for env in self._envs.values():
            env.close()


def _kept(observation: Any) -> Any:
    """A copy, because an environment may draw its next observation into the same buffer."""
    return observation.copy() if isinstance(observation, np.ndarray) else copy.deepcopy(observation)
