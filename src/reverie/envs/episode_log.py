"""Keeping every step of an episode as the environment had it."""

import copy
import math
from dataclasses import dataclass, field
from typing import Any

from reverie.envs.vector.step_results import one_number
from reverie.spaces.actions import EXECUTED, ActionCodec
from reverie.spaces.parts import NUMERIC, BadObservation, gather, parts_of
from reverie.spaces.space_trees import Info, Wrapper


@dataclass
class EpisodeLog:
    observations: list[Any]
    actions: list[Any] = field(default_factory=list)  # as executed
    rewards: list[float] = field(default_factory=list)
    terminated: bool = False


class Logging(Wrapper):
    """Keeps the present episode, up to its first step with an invalid result."""

    def __init__(self, env: Any, name: str) -> None:
        super().__init__(env)
        self._name, self._codec = name, ActionCodec(env.action_space)
        self._parts = [
            pair for pair in parts_of(env.observation_space) if isinstance(pair[1], NUMERIC)
        ]
        self._episode, self._is_valid = EpisodeLog([]), False

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        self._episode, self._is_valid = EpisodeLog([]), False
        observation, info = self.env.reset(seed=seed, options=options)
        self._episode.observations.append(copy.deepcopy(observation))
        self._is_valid = self._fits(observation)
        return observation, info

    def step(self, action: Any) -> Any:
        sent = copy.deepcopy(action)
        observation, reward, terminated, truncated, info = self.env.step(action)
        paid = one_number(reward, "reward", self._name)
        if isinstance(info, dict) and info.get(EXECUTED) is not None:
            self._codec.executed(sent := copy.deepcopy(info[EXECUTED]))  # which checks it
        self._is_valid &= math.isfinite(paid) and self._fits(observation)
        if self._is_valid:
            self._episode.observations.append(copy.deepcopy(observation))
            self._episode.actions.append(sent)
            self._episode.rewards.append(paid)
            self._episode.terminated = bool(one_number(terminated, "flag", self._name))
        return observation, reward, terminated, truncated, info

    def _fits(self, observation: object) -> bool:
        try:
            for path, part in self._parts:
                gather([observation], path, part)
        except BadObservation:
            return False
        return True

    def take_episode(self) -> EpisodeLog | None:
        """The steps since the last reset, if there were any. It gives them only once."""
        episode, self._episode, self._is_valid = self._episode, EpisodeLog([]), False
        return episode if episode.actions else None
