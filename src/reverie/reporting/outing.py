"""One `Agent` in one copy of an environment, a step at a time, as in its user's own loop."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from reverie.agents.agent_file import SavedAgent
from reverie.agents.loading import embodied
from reverie.arrays import Array
from reverie.envs.batch import Keywords
from reverie.envs.recipe import Recipe
from reverie.envs.rendering import picture_of
from reverie.envs.team_batch import TeamBatch, foreign_batch
from reverie.errors import InputError, RunError
from reverie.reporting import pictures, screens


class NoPicture(InputError):
    """The environment neither renders nor observes an image."""


class Moment(NamedTuple):
    observation: Any
    action: Any
    reward: float
    terminated: bool


class Outing:
    def __init__(self, saved: SavedAgent, recipe: Recipe, drawn: bool) -> None:
        self.batch, self._name = foreign_batch(recipe, drawn), recipe.id
        self.interface = saved.brain.interface.fitted_to(recipe.id, self.batch)
        self.brain = replace(saved.brain, interface=self.interface)
        self.agent = embodied(replace(saved, brain=self.brain))
        self.fps = self.batch.envs[0].metadata.get("render_fps") or 30
        self.observation: Any = None
        self.ended = True

    def close(self) -> None:
        self.batch.close()

    def begin(self, seed: int, keywords: Keywords | None = None) -> None:
        self.agent.reset(seed)
        self.ended = False
        if isinstance(self.batch, TeamBatch):
            seen = self.batch.first_sight(seed, keywords or {})
            self.observation = {agent: seen[agent] for agent in self.batch.envs[0].agents}
        else:
            self.observation = self.batch.start([0], [seed], [keywords or {}]).observations[0]

    def step(self) -> Moment:
        seen, action = self.observation, self.agent.act(self.observation)
        if isinstance(self.batch, TeamBatch):
            following, rewards, dead, cut = self.batch.play(0, action)
            self.observation = {
                name: following[name] for name in dead if not (dead[name] or cut[name])
            }
            reward, terminated = sum(rewards.values()), all(dead.values())
            self.ended = not self.observation
        else:
            step = self.batch.step(np.array([0]), np.array([action]), 1)
            self.observation, reward, terminated = (
                step.observations[0],
                step.rewards[0],
                step.terminated[0],
            )
            self.ended = terminated or step.truncated[0]
        if not np.isfinite(reward):
            raise RunError(f"The reward of {self._name} is {reward}.")
        return Moment(seen, action, float(reward), bool(terminated))

    def stride(self, light: bool) -> int:
        """Steps from one frame of a video to the next."""
        return math.ceil(self.fps / screens.GIF_FPS) if light else 1

    def picture(self) -> Array:
        if (rendered := picture_of(self.batch.envs[0])) is not None:
            return rendered
        if self.batch.team or not self.interface.observations.channels:
            raise NoPicture(f'{self._name} has no image to show. It needs render_mode="rgb_array".')
        return pictures.of_image(self.interface.observations.encode([self.observation])["image"][0])
