"""The one loop of random play."""

import math
import time

import numpy as np

from reverie.core import seeds
from reverie.core.arrays import Array
from reverie.core.errors import EnvError
from reverie.envs.vector.vec_env import VecEnv, conditions, random_actions
from reverie.spaces.action_limits import NO_LIMITS, ActionLimits, LimitSettings
from reverie.spaces.actions import ActionCodec
from reverie.spaces.parts import NUMERIC, BadObservation, Observations, gather, parts_of

SEED = seeds.TRAINING.start


class RandomPlay:
    """Episodes in one copy, whose every observation and reward is checked as in training."""

    def __init__(
        self,
        vec_env: VecEnv,
        name: str,
        allowance: float = math.inf,
        copy: int = 0,
        limits: LimitSettings = NO_LIMITS,
        resting: bool = False,
    ) -> None:
        """If it is `resting`, each action is the one nearest to none, unless there is a mask."""
        self._resting = resting
        self._vec_env, self._name, self._allowance, self._copy = vec_env, name, allowance, copy
        self._codec, self._slots = ActionCodec(vec_env.action_space), np.arange(0)
        self._limits = ActionLimits(self._codec.bounds, limits)
        self._limits.require_possible(self._codec.layout)
        self.observation_space = vec_env.observation_space
        parts = parts_of(vec_env.observation_space)
        self._parts = [(path, part) for path, part in parts if isinstance(part, NUMERIC)]
        self.episodes = self.steps = self.time = 0  # the time counts the present episode's steps
        self.seconds = self.busy = 0.0  # in the environment: by the clock, and on a processor
        self.masked = False
        self.rewards: list[Array] = []  # of each step
        self.observations: Observations = []  # the newest, also at the end of an episode
        vec_env.action_space.seed(0)

    @property
    def ended(self) -> bool:
        return not len(self._slots)

    @property
    def spent(self) -> bool:
        return self.steps + 1 > self._allowance

    @property
    def _seed(self) -> int:
        return SEED + self._copy + self.episodes - 1

    def advance(self, longest: float = math.inf, holds: bool = False) -> Observations:
        """Take a step, or begin an episode if the last has ended or has `longest` steps.

        Returns the observations on which an agent would act next. Once the allowance of steps is
        spent, nothing is played. If it `holds`, the last random action is drawn again.
        """
        if self.spent and self.episodes:
            return []
        self.masked |= "mask" in conditions(self._vec_env, self._slots)
        if not holds or self.masked or len(self._drawn) != len(self._slots):
            self._drawn: Array = random_actions(self._vec_env, self._codec, self._slots)
        if self._resting and not self.masked:
            vector = self._codec.nearest(self._limits.at_rest.ravel())
            self._drawn = self._codec.decode(vector[None])[: len(self._slots)]
        self.actions = self._limited(self._drawn) if self._limits.settings else self._drawn
        began, busy, rewards = time.perf_counter(), time.process_time(), np.zeros(0)
        if self.ended or self.time >= longest:
            self.episodes, self.time = self.episodes + 1, 0
            self._slots, self.observations = self._vec_env.start([self._copy], [self._seed])
        else:
            step = self._vec_env.step(self._slots, self.actions, 1)
            self._slots, self.observations = step.survivors(self._slots), step.observations
            self.steps, self.time = self.steps + 1, self.time + 1
            self.rewards.append(rewards := step.rewards)
        self.busy += time.process_time() - busy
        self.seconds += time.perf_counter() - began
        self._check(rewards)
        return [] if self.ended else self.observations

    def _limited(self, actions: Array) -> Array:
        codec, limits = self._codec, self._limits
        if not len(actions):
            return actions
        wanted = np.array([codec.executed(codec.native(row)) for row in actions])
        self._last: Array = limits.nearest(wanted, self._last if self.time else limits.at_rest)
        return codec.decode(self._last)

    def _check(self, rewards: Array) -> None:
        where = (
            f"This was at step {self.time} of {self._name}, in the episode with seed {self._seed}."
        )
        try:
            for path, part in self._parts:
                gather(self.observations, path, part)
        except BadObservation as error:
            remedy = "Make reset and step return finite values that fit its observation_space."
            raise EnvError(f"{error} {where} {remedy}") from None
        for reward in rewards[~np.isfinite(rewards)]:
            raise EnvError(f"The environment's reward is {reward}. {where} Make it finite.")
