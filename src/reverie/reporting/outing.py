"""One `Agent` in one copy of an environment, a step at a time, as in its user's own loop."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from reverie.agents.agent_file import SavedAgent
from reverie.agents.loading import embodied
from reverie.arrays import Array
from reverie.envs.batch import GymnasiumBatch, Keywords
from reverie.envs.recipe import Recipe, picture_of
from reverie.errors import InputError, RunError
from reverie.reporting import pictures, screens


class Moment(NamedTuple):
    observation: Any
    action: Any
    reward: float
    terminated: bool


class Outing:
    def __init__(self, saved: SavedAgent, recipe: Recipe, drawn: bool) -> None:
        self.batch, self._name = GymnasiumBatch(recipe, drawn), recipe.id
        self.interface = saved.brain.interface.fitted_to(
            recipe.id, self.batch.observation_space, self.batch.action_space
        )
        self.brain = replace(saved.brain, interface=self.interface)
        self.agent = embodied(replace(saved, brain=self.brain))
        self.fps = self.batch.envs[0].metadata.get("render_fps") or 30
        self.ended = True

    def close(self) -> None:
        self.batch.close()

    def begin(self, seed: int, keywords: Keywords | None = None) -> None:
        self.agent.reset(seed)
        self.observation, self.ended = self.batch.reset([seed], [keywords or {}])[0], False

    def step(self) -> Moment:
        seen, action = self.observation, self.agent.act(self.observation)
        step = self.batch.step(np.array([0]), np.array([action]), 1)
        if not np.isfinite(step.rewards[0]):
            raise RunError(f"The reward of {self._name} is {step.rewards[0]}.")
        self.observation, self.ended = step.observations[0], step.terminated[0] or step.truncated[0]
        return Moment(seen, action, float(step.rewards[0]), bool(step.terminated[0]))

    def stride(self, suffix: str) -> int:
        """Steps from one frame of a video to the next."""
        return math.ceil(self.fps / screens.GIF_FPS) if suffix == ".gif" else 1

    def picture(self) -> Array:
        if (rendered := picture_of(self.batch.envs[0])) is not None:
            return rendered
        if not self.interface.observations.channels:
            raise InputError(
                f'{self._name} has no image to show. It needs render_mode="rgb_array".'
            )
        return pictures.of_image(self.interface.observations.encode([self.observation])["image"][0])
