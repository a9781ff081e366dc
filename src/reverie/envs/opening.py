"""Choosing the batch for an environment, and finding out what it is like."""

import atexit
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.utils.env_checker import data_equivalence

from reverie import seeds
from reverie.envs import CAR_RACING
from reverie.envs.batch import Batch, GymnasiumBatch
from reverie.envs.recipe import Recipe, own_step_limit

_open: dict[str, Batch] = {}


class Traits(NamedTuple):
    observation_space: Space[Any]
    action_space: Space[Any]
    has_step_limit: bool


def batch_for(recipe: Recipe) -> Batch:
    """This process's batch for the recipe. It stays open, as some environments start slowly."""
    if recipe.key not in _open:
        if recipe.id == CAR_RACING:
            from reverie.envs.car_racing.env import CarRacingBatch

            _open[recipe.key] = CarRacingBatch(recipe)
        else:
            _open[recipe.key] = batch = GymnasiumBatch(recipe)
            atexit.register(batch.close)
    return _open[recipe.key]


def inspect(_: None, recipe: Recipe) -> Traits:
    """A job, so that the user's environment never runs in the process that owns the run."""
    env = recipe.make()
    try:
        limited = bool(recipe.max_steps or own_step_limit(env))
        return Traits(env.observation_space, env.action_space, limited)
    finally:
        env.close()


def follows_seed(_: None, recipe: Recipe) -> bool:
    """A job: whether a few steps come out the same twice, given the same seed and actions."""
    batch = batch_for(recipe)

    def opening_moves() -> list[Any]:
        batch.action_space.seed(0)
        seen: list[Any] = [batch.reset([seeds.TRAINING.start])]
        for _ in range(8):
            step = batch.step(np.array([0]), np.array([batch.action_space.sample()]), 1)
            seen.append((step.observations, step.rewards))
            if step.terminated[0] or step.truncated[0]:
                break
        return seen

    return all(map(data_equivalence, opening_moves(), opening_moves()))
