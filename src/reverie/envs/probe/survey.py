"""Random play before training: it finds what would stop a run, and what the observations are."""

import math
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reverie.core import seeds
from reverie.core.arrays import AnySpace, Array
from reverie.core.errors import EnvError
from reverie.envs.probe.game_rules import Rules, is_competitive
from reverie.envs.vector.gymnasium_vec_env import GymnasiumVecEnv
from reverie.envs.vector.parallel_vec_env import ParallelVecEnv
from reverie.envs.vector.vec_env import random_actions
from reverie.spaces import readings
from reverie.spaces.observation_settings import ObservationSettings
from reverie.spaces.parts import (
    NUMERIC,
    BadObservation,
    Observations,
    gather,
    label,
    part_of,
    parts_of,
)
from reverie.spaces.readings import Reading

_SEED = seeds.TRAINING.start
_EPISODE_STEPS, _STEPS = 40, 160  # of the sample. They are fixed, so that the decision repeats.
_STEPS_IF_FROZEN = 1000  # a game may open on a still screen
_MOST_BYTES = 2**26
_SECONDS, _MOST_SECONDS, _EPISODES = 1, 8, 3


class Survey(NamedTuple):
    readings: tuple[Reading, ...]
    findings: list[str]
    rules: Rules


class RandomPlay:
    """One copy, whose every observation and reward is checked as training would check it."""

    def __init__(self, vec_env: GymnasiumVecEnv, name: str, allowance: float = math.inf) -> None:
        self._vec_env, self._name, self.steps_left = vec_env, name, allowance
        parts = parts_of(vec_env.observation_space)
        self._parts = [(path, part) for path, part in parts if isinstance(part, NUMERIC)]
        self._slots, self.episodes, self.time, self.seconds = np.arange(0), 0, 0, 0.0
        self._masked, self._rewards = False, list[Array]()
        vec_env.action_space.seed(0)

    def advance(self, most_steps: float = math.inf) -> Observations:
        """A step, or the reset that is due. The last observation of an episode may be blank, and is
        only checked. Once the allowance of steps is spent, it does nothing."""
        if self.steps_left < 1 and self.episodes:
            return []
        vec_env = self._vec_env
        self._masked |= "mask" in vec_env.conditions(self._slots)
        self.actions = actions = random_actions(vec_env, vec_env.actions, self._slots)
        began, rewards = time.perf_counter(), np.zeros(0)
        if len(self._slots) and self.time < most_steps:
            step = vec_env.step(self._slots, actions, 1)
            self._slots, self.time = step.survivors(self._slots), self.time + 1
            observations, rewards = step.observations, step.rewards
            self.steps_left -= 1
            self._rewards += [rewards] * bool(vec_env.team)
        else:
            self._slots, observations = vec_env.start([0], [_SEED + self.episodes])
            self.episodes, self.time = self.episodes + 1, 0
        self.seconds += time.perf_counter() - began

        seed = _SEED + self.episodes - 1
        where = f"This was at step {self.time} of {self._name}, in the episode with seed {seed}."
        try:
            for path, part in self._parts:
                gather(observations, path, part)
        except BadObservation as error:
            remedy = "Make reset and step return finite values that fit its observation_space."
            raise EnvError(f"{error} {where} {remedy}") from None
        for reward in rewards[~np.isfinite(rewards)]:
            raise EnvError(f"The environment's reward is {reward}. {where} Make it finite.")
        return observations if len(self._slots) else []

    def rules(self) -> Rules:
        if not isinstance(vec_env := self._vec_env, ParallelVecEnv):
            return Rules(self._masked)
        vec_env.start([0], [_SEED])
        try:
            state_size = len(vec_env.state(0))
        except Exception:  # it has none, or none that is an array
            state_size = 0
        competitive = is_competitive(self._rewards, vec_env.turn_based)
        return Rules(self._masked, vec_env.turn_based, competitive, state_size)


def survey(
    vec_env: GymnasiumVecEnv,
    name: str,
    settings: ObservationSettings,
    draw_codes: bool,
    allowance: float = math.inf,
) -> Survey:
    space, sample = vec_env.observation_space, list[object]()
    play = RandomPlay(vec_env, name, allowance)

    plain = readings.declared(space)
    size = sum(
        math.prod(part.shape or ()) * np.dtype(part.dtype).itemsize
        for _, part in parts_of(space)
        if isinstance(part, NUMERIC)
    )
    most = max(_MOST_BYTES // max(size, 1), 8)
    for _ in range(_STEPS):
        sample.extend(play.advance(_EPISODE_STEPS)[: most - len(sample)])
    for _ in range(_STEPS_IF_FROZEN if _frozen(space, plain, sample) else 0):
        if len(seen := play.advance()) and not _frozen(space, plain, [sample[0], seen[0]]):
            sample.extend(seen)
            sample += [row for _ in range(_EPISODE_STEPS) for row in play.advance()][:most]
            break

    decided = readings.decide(space, sample, settings.kind, settings.range, draw_codes)
    findings = (
        _frozen(space, decided, sample)
        if play.steps_left >= 1 or allowance >= _EPISODE_STEPS
        else []
    )
    for (path, _), reading in zip(parts_of(space), decided, strict=True):
        if reading.kind == "text" and len({str(part_of(one, path)) for one in sample}) > 1:
            findings.append(
                f"{label(path)} is text that changes, and the agent is blind to it. If the task "
                "depends on it, turn it into numbers in a wrapper."
            )
    return Survey(decided, findings, play.rules())


def _frozen(space: AnySpace, kinds: Sequence[Reading], sample: Sequence[object]) -> list[str]:
    """A finding for each image that never changes, or for the whole if nothing in it does."""
    findings, changes = [], False
    for (path, part), reading in zip(parts_of(space), kinds, strict=True):
        if reading.kind not in ("text", "ignore"):
            values = gather(sample, path, part)
            still = (values == values[0]).all()
            changes |= not still
            if still and reading.kind == "image":
                how = (
                    "is blank, and never changes"
                    if values.min() == values.max()
                    else "never changes"
                )
                findings.append(
                    f"{label(path)} {how} in random play, so nothing can be learned from it. See "
                    "that the environment draws at every step, also with no window."
                )
    if changes or findings:
        return findings
    return ["The observation never changes in random play. See that step returns the new state."]


def speed(vec_env: GymnasiumVecEnv, name: str) -> float:
    """Steps a second over a few whole episodes, resets included, as far as there is time."""
    play, steps = RandomPlay(vec_env, name), 0
    for _ in range(2):  # which may compile something
        play.advance()
    play.seconds, began = 0, time.monotonic()
    while (spent := time.monotonic() - began) < _SECONDS or (
        play.episodes <= _EPISODES and spent < _MOST_SECONDS
    ):
        play.advance()
        steps += bool(play.time)
    return max(steps, 1) / play.seconds
