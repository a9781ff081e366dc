"""Copies of any Gymnasium environment, as a `VecEnv`."""

import copy
import numbers
import random
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from reverie import watchdog
from reverie.arrays import AnySpace, Array
from reverie.envs.agent_spaces import AgentSpaces
from reverie.envs.factory import Env, EnvFactory, EnvFunction, Keywords
from reverie.envs.rendering import picture_of
from reverie.envs.spaces import Info
from reverie.envs.vec_env import NewSlots, Step
from reverie.errors import InputError

SlotStep = tuple[object, float, bool, bool, int]
"""One row of a `Step`."""


def step_of(rows: Sequence[SlotStep]) -> Step:
    observations, *columns = zip(*rows, strict=True)
    rewards, terminated, truncated, steps = map(np.array, columns)
    return Step(observations, rewards, terminated, truncated, steps)


def opened(maker: EnvFunction, **keywords: object) -> Env:
    watchdog.pause()
    watchdog.heartbeat(watchdog.OPENING)
    env = maker(**keywords)
    watchdog.pause()
    return env


class GymnasiumVecEnv:
    """Copies of any Gymnasium environment, stepped in turn."""

    def __init__(self, factory: EnvFactory, drawn: bool = False, first: Env | None = None) -> None:
        """`first` is a copy that has been made already."""
        self._factory, self._maker = factory, factory.maker(drawn)
        self.envs: dict[int, Any] = {0: opened(self._maker) if first is None else first}
        self._keywords: dict[int, Keywords] = {0: {}}
        self._steps: dict[int, int] = {}
        self._infos: dict[int, Info] = {}
        self.step_limit = factory.step_limit(self.envs[0])
        self.team: AgentSpaces | None = None
        self.observation_space, self.action_space = self._spaces()

    def _spaces(self) -> tuple[AnySpace, AnySpace]:
        env = self.envs[0]
        if self._factory.rendered:
            frame = self.start([0], [0]).observations[0]
            return Box(0, 255, frame.shape, np.uint8), env.action_space
        return env.observation_space, env.action_space

    def start(
        self, indices: Sequence[int], seeds: Sequence[int], keywords: Sequence[Keywords] = ()
    ) -> NewSlots:
        for index, wanted in zip(indices, keywords or [{}] * len(seeds), strict=True):
            if self._keywords.get(index) != wanted:
                if index in self.envs:
                    self.envs[index].close()
                self.envs[index], self._keywords[index] = opened(self._maker, **wanted), wanted
            self._steps[index], self._infos[index] = 0, {}
        observations = [self._start(*episode) for episode in zip(indices, seeds, strict=True)]
        watchdog.pause()  # the policy may be compiled next
        return NewSlots(np.array(indices), observations)

    def _start(self, slot: int, seed: int) -> Any:
        watchdog.heartbeat()
        # Home-made games often draw from the global generators, and ignore the seed.
        random.seed(seed)
        np.random.seed(seed % 2**32)
        return self._copied(slot, self._checked(self.envs[slot].reset(seed=seed), "reset", 2)[0])

    def step(self, slots: Array, actions: Array, repeat: int) -> Step:
        rows = []
        for slot, action in zip(slots.tolist(), actions, strict=True):
            watchdog.heartbeat()
            left = self.step_limit - self._steps[slot]
            seen, reward, terminated, truncated, steps = self._repeat(
                slot, action, min(repeat, left)
            )
            self._steps[slot] += steps
            rows.append(
                (self._copied(slot, seen), reward, terminated, truncated or steps == left, steps)
            )
        return step_of(rows)

    def _repeat(self, slot: int, action: Array, times: int) -> SlotStep:
        total, steps, terminated, truncated = 0.0, 0, False, False
        while steps < times and not (terminated or truncated):
            outcome = self._checked(self.envs[slot].step(action.copy()), "step", 5)
            observation, reward, terminated, truncated, self._infos[slot] = outcome
            total, steps = total + float(reward), steps + 1
        return observation, total, bool(terminated), bool(truncated), steps

    def _copied(self, slot: int, observation: object) -> Any:
        """A copy, because an environment may draw its next observation into the same buffer."""
        if self._factory.rendered and (observation := picture_of(self.envs[slot])) is None:
            raise InputError(
                f'env.rendered is set, but {self._factory.id} has no render_mode="rgb_array".'
            )
        return (
            observation.copy()
            if isinstance(observation, np.ndarray)
            else copy.deepcopy(observation)
        )

    def _checked(self, outcome: object, call: str, size: int) -> Any:
        if not isinstance(outcome, tuple | list) or len(outcome) != size:
            raise InputError(
                f"{self._factory.id} does not follow Gymnasium's interface: reset must return "
                "(observation, info), and step (observation, reward, terminated, truncated, "
                f"info). Its {call} returns something else."
            )
        return outcome

    def metrics(self, index: int) -> dict[str, float]:
        return {
            str(name): bool(value) if isinstance(value, bool | np.bool_) else float(value)
            for name, value in (self._infos[index] or {}).items()
            if isinstance(value, numbers.Real | np.bool_) and np.isfinite(float(value))
        }

    def close(self) -> None:
        for env in self.envs.values():
            env.close()
