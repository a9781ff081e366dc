"""The one interface through which episodes are played, whatever the environment.

A batch has lanes, and a lane is one acting agent in one episode. Calls name the lanes still
alive, and answer with one row for each. A lane is never reset by itself, so the observation that
comes with an ending is the episode's true final one.
"""

import copy
import numbers
import random
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from reverie import watchdog
from reverie.arrays import Array
from reverie.envs.recipe import Env, Recipe, picture_of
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

    def __init__(self, recipe: Recipe, drawn: bool = False) -> None:
        self._recipe = recipe
        self._maker = recipe.make_renderable if drawn or recipe.rendered else recipe.make
        self.envs: dict[int, Env] = {0: self._make()}
        self._keywords: dict[int, Keywords] = {0: {}}
        self._steps: list[int] = []
        self._infos: list[Mapping[str, Any]] = []
        self.observation_space = self.envs[0].observation_space
        self.action_space = self.envs[0].action_space
        self.step_limit = recipe.step_limit(self.envs[0])
        if recipe.rendered:
            self.observation_space = Box(0, 255, self.reset([0])[0].shape, np.uint8)

    def _make(self, **keywords: Any) -> Env:
        watchdog.rest()
        watchdog.beat(watchdog.OPENING)
        env = self._maker(**keywords)
        watchdog.rest()
        return env

    def reset(self, seeds: Sequence[int], keywords: Sequence[Keywords] = ()) -> Observations:
        for lane, wanted in enumerate(keywords or [{}] * len(seeds)):
            if self._keywords.get(lane) != wanted:
                if lane in self.envs:
                    self.envs[lane].close()
                self.envs[lane], self._keywords[lane] = self._make(**wanted), wanted
        self._steps, self._infos = [0] * len(seeds), [{}] * len(seeds)
        observations = [self._start(lane, seed) for lane, seed in enumerate(seeds)]
        watchdog.rest()  # the policy may be compiled next
        return observations

    def _start(self, lane: int, seed: int) -> Any:
        watchdog.beat()
        # Home-made games often draw from the global generators, and ignore the seed.
        random.seed(seed)
        np.random.seed(seed % 2**32)
        return self._kept(lane, self._checked(self.envs[lane].reset(seed=seed), "reset", 2)[0])

    def step(self, lanes: Array, actions: Array, repeat: int) -> Step:
        rows = []
        for lane, action in zip(lanes.tolist(), actions, strict=True):
            watchdog.beat()
            left = self.step_limit - self._steps[lane]
            seen, reward, terminated, truncated, steps = self._repeat(
                lane, action, min(repeat, left)
            )
            self._steps[lane] += steps
            rows.append(
                (self._kept(lane, seen), reward, terminated, truncated or steps == left, steps)
            )
        observations, *columns = zip(*rows, strict=True)
        return Step(observations, *map(np.array, columns))

    def _repeat(self, lane: int, action: Any, times: int) -> tuple[Any, float, bool, bool, int]:
        total, steps, terminated, truncated = 0.0, 0, False, False
        while steps < times and not (terminated or truncated):
            outcome = self._checked(self.envs[lane].step(action.copy()), "step", 5)
            observation, reward, terminated, truncated, self._infos[lane] = outcome
            total, steps = total + float(reward), steps + 1
        return observation, total, bool(terminated), bool(truncated), steps

    def _kept(self, lane: int, observation: Any) -> Any:
        """A copy, because an environment may draw its next observation into the same buffer."""
        if self._recipe.rendered and (observation := picture_of(self.envs[lane])) is None:
            raise InputError(
                f'env.rendered is set, but {self._recipe.id} has no render_mode="rgb_array".'
            )
        return (
            observation.copy()
            if isinstance(observation, np.ndarray)
            else copy.deepcopy(observation)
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
        for env in self.envs.values():
            env.close()
