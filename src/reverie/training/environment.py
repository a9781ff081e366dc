"""The first meeting with a run's environments, before anything is written."""

import logging
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box

from reverie.engines import Engine
from reverie.envs import examination, robot_logs
from reverie.envs.interface import Interface
from reverie.envs.recipe import Factory, Recipe
from reverie.errors import InputError
from reverie.methods.run_config import RunConfig

_STEPS = 20

log = logging.getLogger(__name__)


class Meeting(NamedTuple):
    recipe: Recipe  # of the environment to train in. A run on logs alone never makes it.
    interface: Interface  # to the environment that scores
    step_limit: int
    job_size: int
    scoring: Recipe | None


def meet(config: RunConfig, factory: Factory | None, engine: Engine) -> Meeting:
    """Make sure that the environments work, with the quick part of `reverie check`."""
    if config.logs and not config.env.id:
        first = next(iter(robot_logs.read_all(config.logs).values()))
        observations = Box(-np.inf, np.inf, first.observations.shape[1:])
        interface = Interface(
            observations, first.action_space, config.observation, config.action_repeat
        )
        return Meeting(Recipe(""), interface, 0, config.job_size, None)
    recipe, scoring = config.env.training(factory), config.env.scoring(factory)
    scored, trained = engine.map(examination.traits, None, [scoring, recipe])
    interface = Interface(
        scored.observation_space,
        scored.action_space,
        config.observation,
        config.action_repeat,
        scored.team,
    )
    if scored.team and not config.TRAINS_TEAMS:
        raise InputError(
            f"{config.env.id} has several agents, and {config.method} trains one. Use ppo or pbt."
        )
    interface.fitted_to(recipe.id, trained)
    [habits] = engine.map(examination.habits, _STEPS, [recipe])
    warnings = {
        f"has no time limit, so episodes end at env.max_steps = {trained.step_limit}": (
            not trained.has_step_limit
        ),
        "plays differently twice on one seed, so this run is not exact": not habits.repeatable,
        "has copies that interfere, so each process plays one at a time": habits.copies_interfere,
        f"sleeps, and makes only {habits.steps_per_second:.0f} steps a second": habits.sleeps,
    }
    for text, applies in warnings.items():
        if applies:
            log.warning("%s %s.", recipe.id, text)
    return Meeting(
        recipe,
        interface,
        trained.step_limit,
        1 if habits.copies_interfere else config.job_size,
        scoring,
    )
