"""The first meeting with a run's environments, before anything is written."""

import logging

from reverie.engines import Engine
from reverie.envs import opening
from reverie.envs.interface import Interface
from reverie.envs.recipe import DEFAULT_STEP_LIMIT, Factory
from reverie.methods.run_config import RunConfig

log = logging.getLogger(__name__)


def meet(config: RunConfig, factory: Factory | None, engine: Engine) -> Interface:
    """Make sure that the environments work, and build the agent's interface to the scoring one."""
    training = config.env.training(factory)
    scored, trained = engine.map(opening.inspect, None, [config.env.scoring(factory), training])
    interface = Interface(
        scored.observation_space, scored.action_space, config.observation, config.action_repeat
    )
    interface.fitted_to(training.id, trained.observation_space, trained.action_space)
    if not trained.has_step_limit:
        log.warning(
            "%s has no time limit, so episodes are cut off at env.max_steps = %d.",
            training.id,
            DEFAULT_STEP_LIMIT,
        )
    if not engine.map(opening.follows_seed, None, [training])[0]:
        log.warning(
            "%s plays differently twice on one seed, so this run is not exact.", training.id
        )
    return interface
