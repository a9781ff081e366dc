"""What a run learns of its environments before anything is written."""

import logging
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box

from reverie import registry
from reverie.engines import Engine
from reverie.envs import checker
from reverie.envs.factory import EnvFactory, EnvFunction
from reverie.envs.preprocessor import Preprocessor
from reverie.errors import InputError
from reverie.methods.common.config import RunConfig
from reverie.storage import robot_logs

_STEPS = 20

log = logging.getLogger(__name__)


class EnvInfo(NamedTuple):
    factory: EnvFactory  # of the environment to train in. A run on logs alone never makes it.
    preprocessor: Preprocessor  # to the environment that scores
    step_limit: int
    job_size: int
    scoring: EnvFactory | None


def examine(config: RunConfig, function: EnvFunction | None, engine: Engine) -> EnvInfo:
    """Make sure that the environments work, with the quick part of `reverie check`."""
    if config.logs and not config.env.id:
        first = next(iter(robot_logs.read_all(config.logs).values()))
        observations = Box(-np.inf, np.inf, first.observations.shape[1:])
        preprocessor = Preprocessor(
            observations, first.action_space, config.observation, config.action_repeat
        )
        return EnvInfo(EnvFactory(""), preprocessor, 0, config.job_size, None)
    factory, scoring = config.env.training(function), config.env.scoring(function)
    scored, trained = engine.map(checker.describe, None, [scoring, factory])
    preprocessor = Preprocessor(
        scored.observation_space,
        scored.action_space,
        config.observation,
        config.action_repeat,
        scored.team,
    )
    if scored.team and not registry.METHODS[config.method].teams:
        raise InputError(
            f"{config.env.id} has several agents, and {config.method} trains one. Use "
            + " or ".join(name for name, entry in registry.METHODS.items() if entry.teams)
            + "."
        )
    preprocessor.fitted_to(factory.id, trained)
    [found] = engine.map(checker.behaviour, _STEPS, [factory])
    warnings = {
        f"has no time limit, so episodes end at env.max_steps = {trained.step_limit}": (
            not trained.has_step_limit
        ),
        "plays differently twice on one seed, so this run is not exact": not found.repeatable,
        "has copies that interfere, so each process plays one at a time": found.copies_interfere,
        f"sleeps, and makes only {found.steps_per_second:.0f} steps a second": found.sleeps,
    }
    for text, applies in warnings.items():
        if applies:
            log.warning("%s %s.", factory.id, text)
    return EnvInfo(
        factory,
        preprocessor,
        trained.step_limit,
        1 if found.copies_interfere else config.job_size,
        scoring,
    )
