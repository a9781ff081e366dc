"""The one interface through which episodes are played, whatever the environment.

A batch has worlds, each with an episode, and a world has a seat for each possible agent. A lane is
one seat: number `world * seats + seat`. Calls name the lanes still alive, in order, and answer with
one row for each. A world is never reset by itself, so the observation that comes with an ending is
the episode's true final one.
"""

import copy
import numbers
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from reverie import watchdog
from reverie.arrays import Array
from reverie.envs.interface import HasSpaces
from reverie.envs.observations import Observations
from reverie.envs.recipe import Recipe
from reverie.envs.rendering import picture_of
from reverie.envs.team import Team
from reverie.errors import InputError

Keywords = Mapping[str, Any]


class Arrivals(NamedTuple):
    lanes: Array
    observations: Observations


class Step(NamedTuple):
    observations: Observations
    rewards: Array
    terminated: Array
    truncated: Array
    steps: Array  # fewer than the action repeat where the episode ended
    born: Arrivals | None = None

    def survivors(self, lanes: Array) -> Array:
        """The lanes for the next step, given those of this one."""
        going = lanes[~(self.terminated | self.truncated)]
        return np.union1d(going, self.born.lanes) if self.born else going


class Batch(HasSpaces, Protocol):
    step_limit: int

    def start(
        self, worlds: Sequence[int], seeds: Sequence[int], keywords: Sequence[Keywords] = ()
    ) -> Arrivals:
        """Begin an episode in each world, optionally with environment keywords of its own."""

    def step(self, lanes: Array, actions: Array, repeat: int) -> Step:
        """Hold each lane's action for `repeat` steps, or until its episode ends."""

    def metrics(self, world: int) -> dict[str, float]:
        """What the environment itself reported about a finished episode."""


def seats_of(env: HasSpaces) -> int:
    return len(env.team.names) if env.team else 1


def step_of(rows: Sequence[tuple[Any, float, bool, bool, int]]) -> Step:
    observations, *columns = zip(*rows, strict=True)
    rewards, terminated, truncated, steps = map(np.array, columns)
    return Step(observations, rewards, terminated, truncated, steps)


def opened(maker: Callable[..., Any], **keywords: Any) -> Any:
    watchdog.rest()
    watchdog.beat(watchdog.OPENING)
    env = maker(**keywords)
    watchdog.rest()
    return env


class GymnasiumBatch:
    """Copies of any Gymnasium environment, stepped in turn."""

    def __init__(self, recipe: Recipe, drawn: bool = False, first: Any = None) -> None:
        """`first` is a copy that has been made already."""
        self._recipe, self._maker = recipe, recipe.maker(drawn)
        self.envs: dict[int, Any] = {0: opened(self._maker) if first is None else first}
        self._keywords: dict[int, Keywords] = {0: {}}
        self._steps: dict[int, int] = {}
        self._infos: dict[int, Mapping[str, Any]] = {}
        self.step_limit = recipe.step_limit(self.envs[0])
        self.team: Team | None = None
        self.observation_space, self.action_space = self._spaces()

    def _spaces(self) -> tuple[Space[Any], Space[Any]]:
        env = self.envs[0]
        if self._recipe.rendered:
            frame = self.start([0], [0]).observations[0]
            return Box(0, 255, frame.shape, np.uint8), env.action_space
        return env.observation_space, env.action_space

    def start(
        self, worlds: Sequence[int], seeds: Sequence[int], keywords: Sequence[Keywords] = ()
    ) -> Arrivals:
        for world, wanted in zip(worlds, keywords or [{}] * len(seeds), strict=True):
            if self._keywords.get(world) != wanted:
                if world in self.envs:
                    self.envs[world].close()
                self.envs[world], self._keywords[world] = opened(self._maker, **wanted), wanted
            self._steps[world], self._infos[world] = 0, {}
        observations = [self._start(*episode) for episode in zip(worlds, seeds, strict=True)]
        watchdog.rest()  # the policy may be compiled next
        return Arrivals(np.array(worlds), observations)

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
        return step_of(rows)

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

    def metrics(self, world: int) -> dict[str, float]:
        return {
            str(name): bool(value) if isinstance(value, bool | np.bool_) else float(value)
            for name, value in (self._infos[world] or {}).items()
            if isinstance(value, numbers.Real | np.bool_) and np.isfinite(float(value))
        }

    def close(self) -> None:
        for env in self.envs.values():
            env.close()
