"""One `Agent` in one copy of an environment, a step at a time, as in its user's own loop."""

import copy
import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from reverie.agents.agent_file import SavedAgent
from reverie.agents.loading import as_agent
from reverie.agents.match_policy import MatchPolicy
from reverie.core.arrays import Array
from reverie.core.errors import RunError
from reverie.envs.factory import EnvFactory, Keywords
from reverie.envs.rendering import NoPicture, fps_of, picture_of
from reverie.envs.vector.gymnasium_vec_env import GymnasiumVecEnv
from reverie.envs.vector.parallel_vec_env import ByAgent, ParallelVecEnv
from reverie.evaluation.video import output
from reverie.rollouts import matches
from reverie.runtime import stopping
from reverie.spaces import pictures


class EnvStep(NamedTuple):
    observation: object
    action: object  # as executed
    reward: float
    terminated: bool


class EpisodeStepper:
    def __init__(
        self, saved: SavedAgent, factory: EnvFactory, vec_env: GymnasiumVecEnv, noise: float = 0
    ) -> None:
        self.vec_env, self._name, self._is_hardware = vec_env, factory.id, factory.traits.hardware
        self.preprocessor = saved.bundle.preprocessor.fitted_to(factory.id, self.vec_env)
        self.bundle = replace(saved.bundle, preprocessor=self.preprocessor)
        self.agent = as_agent(replace(saved, bundle=self.bundle), noise)
        self.fps = fps_of(self.vec_env.envs[0]) or 30
        self.observation: Any = None
        self.ended = True

    def close(self) -> None:
        self.vec_env.close()

    def begin(self, seed: int, keywords: Keywords | None = None) -> None:
        self.agent.reset(seed)
        self.ended, self._seed = False, seed
        if isinstance(self.vec_env, ParallelVecEnv):
            seen = self.vec_env.start_one(seed, keywords or {})
            self.observation = {agent: seen[agent] for agent in self.vec_env.envs[0].agents}
        else:
            self.observation = self.vec_env.start([0], [seed], [keywords or {}]).observations[0]

    def step(self, action: object = None) -> EnvStep:
        """Take one step. A lone agent's action may be given, in place of its own choice."""
        seen = self.observation
        if self._is_hardware:
            stopping.check()
        if isinstance(self.vec_env, ParallelVecEnv):
            movers = {name: seen[name] for name in seen if self.vec_env.has_turn(0, name)}
            masks = {name: self.vec_env.mask_of(0, name) for name in movers}
            action = dict.fromkeys(seen) | self.agent.act(movers, masks)
            after, rewards, dead, cut = self.vec_env.step_one(0, action)
            self.observation = {name: after[name] for name in dead if not (dead[name] or cut[name])}
            reward, terminated = self._agents_reward(rewards), all(dead.values())
            self.ended = not self.observation
        else:
            action = self.agent.act(seen, self.vec_env.mask(0)) if action is None else action
            step = self.vec_env.step(np.array([0]), self.vec_env.actions.rows([action]), 1)
            self.observation = step.observations[0]
            if step.executed:
                self.agent.executed(action := copy.deepcopy(step.executed[0]))
            reward, terminated = step.rewards[0], step.terminated[0]
            self.ended = terminated or step.truncated[0]
        if not np.isfinite(reward):
            raise RunError(f"The reward of {self._name} is {reward}.")
        return EnvStep(seen, action, float(reward), bool(terminated))

    def _agents_reward(self, rewards: ByAgent) -> float:
        """The team's sum, or in a match the agent's own reward."""
        if not (isinstance(self.bundle.policy, MatchPolicy) and (team := self.vec_env.team)):
            return sum(rewards.values())
        name = team.names[matches.seat_of(np.array(self._seed), len(team.names))]
        return sum(reward for agent, reward in rewards.items() if str(agent) == name)

    def stride(self, light: bool) -> int:
        """Steps from one frame of a video to the next."""
        return math.ceil(self.fps / output.GIF_FPS) if light else 1

    def picture(self) -> Array:
        try:
            return picture_of(self.vec_env.envs[0])
        except NoPicture as error:
            if self.vec_env.team or not self.preprocessor.observations.channels:
                raise NoPicture(f"{self._name} has no image to show. {error}") from None
        encoded = self.preprocessor.observations.encode([self.observation])
        return pictures.of_image(encoded["image"][0])
