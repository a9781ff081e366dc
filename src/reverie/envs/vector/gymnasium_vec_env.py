"""Copies of any Gymnasium environment, as a `VecEnv`."""

import copy
import functools
import logging
import numbers
import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from reverie.core.arrays import AnySpace, Array, Columns, Env
from reverie.core.errors import InputError
from reverie.envs.factory import EnvFactory, EnvFunction, Keywords
from reverie.envs.rendering import NoPicture, picture_of
from reverie.envs.vector import step_results
from reverie.envs.vector.info_totals import InfoSummary, InfoTotals
from reverie.envs.vector.vec_env import NewSlots, Step
from reverie.runtime import step_count, watchdog
from reverie.spaces import masks
from reverie.spaces.actions import EXECUTED, ActionCodec
from reverie.spaces.agent_spaces import AgentSpaces

SlotStep = tuple[object, float, bool, bool, int]
"""One row of a `Step`."""


_PLAIN = frozenset({float, int, bool, np.float64, np.float32, np.bool_})

log = logging.getLogger(__name__)


def step_of(rows: Sequence[SlotStep]) -> Step:
    observations, *columns = zip(*rows, strict=True)
    rewards, terminated, truncated, steps = map(np.array, columns)
    return Step(observations, rewards, terminated, truncated, steps)


def open_env(maker: EnvFunction, **keywords: object) -> Env:
    watchdog.pause()
    watchdog.heartbeat(watchdog.OPENING)
    env = maker(**keywords)
    watchdog.pause()
    return env


def close_env(env: Env) -> None:
    try:
        env.close()
    except Exception as error:
        _warn_once(f"The environment's close() raised {type(error).__name__}: {error}")


@functools.cache
def _warn_once(text: str) -> None:
    log.warning("%s", text)


class GymnasiumVecEnv:
    """Copies of any Gymnasium environment, stepped in turn."""

    def __init__(self, factory: EnvFactory, drawn: bool = False, first: Env | None = None) -> None:
        """`first` is a copy that has been made already."""
        self._factory, self._maker = factory, factory.maker(drawn)
        self.envs: dict[int, Any] = {0: open_env(self._maker) if first is None else first}
        self._keywords: dict[int, Keywords] = {0: {}}
        self._steps: dict[int, int] = {}
        self._infos: dict[int, object] = {}
        self._totals: dict[int, InfoTotals] = {}
        self._newest: dict[int, Any] = {}  # observations, as the environment gave them
        self._mask_methods = {0: masks.method_of(self.envs[0])}
        self.step_limit = factory.step_limit(self.envs[0])
        self.team: AgentSpaces | None = None
        self.observation_space, self.action_space = self._spaces()
        self.actions = ActionCodec(self.action_space)
        self._masks = masks.MaskCodec(self.actions)
        codecs = self.team.masks if self.team else [self._masks]
        self._has_choices = any(codec.size for codec in codecs)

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
                    close_env(self.envs[index])
                self.envs[index], self._keywords[index] = open_env(self._maker, **wanted), wanted
                self._mask_methods[index] = masks.method_of(self.envs[index])
            self._steps[index], self._infos[index], self._totals[index] = 0, {}, InfoTotals()
        observations = [self._start(*episode) for episode in zip(indices, seeds, strict=True)]
        watchdog.pause()  # the policy may be compiled next
        return NewSlots(np.array(indices), observations)

    def _start(self, slot: int, seed: int) -> Any:
        watchdog.heartbeat()
        # Home-made games often draw from the global generators, and ignore the seed.
        if not self._factory.traits.hardware:  # whose process is the user's
            random.seed(seed)
            np.random.seed(seed % 2**32)
        observation, info = self._call(self.envs[slot].reset, 2, seed=seed)
        if isinstance(info, numbers.Number):  # an observation of two numbers, taken apart
            raise step_results.old_interface(self._factory.id)
        self._infos[slot] = info
        return self._copied(slot, observation)

    def mask(self, slot: int) -> Array | None:
        """The encoded mask for the slot's next action, if it has one."""
        return self._masks.find(self._newest[slot], self._infos[slot], self._mask_methods[slot])

    def conditions(self, slots: Array) -> Columns:
        found = [self.mask(slot) for slot in slots.tolist()] if self._has_choices else []
        if all(mask is None for mask in found):
            return {}
        return {"mask": np.array([masks.padded(mask, self.actions.layout.size) for mask in found])}

    def step(self, slots: Array, actions: Array, repeat: int) -> Step:
        rows, executed = list[SlotStep](), {}
        for slot, action in zip(slots.tolist(), actions, strict=True):
            watchdog.heartbeat()
            left = self.step_limit - self._steps[slot]
            times = min(repeat, left)
            seen, reward, terminated, truncated, steps = self._repeat(slot, action, times)
            self._steps[slot] += steps
            truncated = truncated or steps == left
            if isinstance(info := self._infos[slot], dict) and info.get(EXECUTED) is not None:
                executed[len(rows)] = info[EXECUTED]
            rows.append((self._copied(slot, seen), reward, terminated, truncated, steps))
        return step_of(rows)._replace(executed=executed) if executed else step_of(rows)

    def _repeat(self, slot: int, action: Array, times: int) -> SlotStep:
        """This runs for every step of every copy, so the usual case makes few further calls."""
        env, total, steps, terminated, truncated = self.envs[slot], 0.0, 0, False, False
        while steps < times and not (terminated or truncated):
            native = action if isinstance(action, np.generic) else self.actions.native(action)
            step_count.add()
            try:
                observation, reward, terminated, truncated, self._infos[slot] = env.step(native)
            except (TypeError, ValueError) as error:
                if step_results.is_from_old_interface(error):
                    raise step_results.old_interface(self._factory.id) from None
                raise
            if type(terminated) is not bool or type(truncated) is not bool:
                terminated = bool(self._number(terminated, "flag"))
                truncated = bool(self._number(truncated, "flag"))
            total += reward if type(reward) is float else self._number(reward, "reward")
            is_empty = type(info := self._infos[slot]) is dict and not info
            self._totals[slot].add({} if is_empty else step_results.metrics_in(info))
            steps += 1
            if steps < times and self._masks.size and not (terminated or truncated):
                self._newest[slot] = observation
                if self._masks.forbids(self.mask(slot), native):
                    break
        return observation, total, terminated, truncated, steps

    def _copied(self, slot: int, observation: Any) -> Any:
        """Copy an observation, since an environment may draw the next into the same buffer."""
        self._newest[slot] = observation
        if self._factory.rendered:
            try:
                return picture_of(self.envs[slot]).copy()
            except NoPicture as error:
                raise InputError(
                    f"env.rendered is set, but {self._factory.id} gives no image. {error}"
                ) from None
        is_array = isinstance(observation, np.ndarray)
        return observation.copy() if is_array else copy.deepcopy(observation)

    def _call(self, method: Callable[..., Any], size: int, *action: object, **seed: int) -> Any:
        """Call `reset` or `step`, and check that it returns `size` values."""
        try:
            outcome = method(*action, **seed)
        except (TypeError, ValueError) as error:
            if "keyword argument 'seed'" in str(error) or step_results.is_from_old_interface(error):
                raise step_results.old_interface(self._factory.id) from None
            raise
        if not isinstance(outcome, tuple | list) or len(outcome) != size:
            raise step_results.old_interface(self._factory.id)
        return outcome

    def _number(self, value: Any, what: str) -> float:
        if type(value) in _PLAIN:
            return float(value)
        return step_results.one_number(value, what, self._factory.id)

    def metrics(self, index: int) -> dict[str, float]:
        return step_results.metrics_in(self._infos[index])

    def info(self, index: int, _steps: int) -> InfoSummary:
        return self._totals[index].summary()

    def close(self) -> None:
        for env in self.envs.values():
            close_env(env)
