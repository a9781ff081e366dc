"""Hindsight replay for a run: whether its environment allows it, and what the user is told."""

import logging
import weakref

from reverie.core import seeds
from reverie.data.hindsight import Hindsight, Relabelling
from reverie.data.replay_memory import ReplayMemory
from reverie.envs import goals
from reverie.envs.goals import GoalError, GoalReward
from reverie.envs.vector.parallel_vec_env import open_vec_env
from reverie.methods.common.method import RunContext
from reverie.spaces.goal_places import GoalPlaces

_COMPARED = 50_000  # of the newest steps, with compute_reward
_OFF = "Hindsight replay is off, and only the real goals are learned from, because {}."

log = logging.getLogger(__name__)


def hindsight_for(context: RunContext, share: float) -> Hindsight | None:
    """A goal environment is opened in this process, and never stepped."""
    fit, factory = context.preprocessor, context.runner.factory
    if not (share and factory.id and goals.observes_goals(fit.observations.space)):
        return None
    vec_env = open_vec_env(factory)
    try:
        if not (places := GoalPlaces.of(fit.observations)):
            raise GoalError("the goals are not read as numbers")
        hindsight = Hindsight(places, GoalReward(vec_env.envs[0]), share, fit.action_repeat)
    except GoalError as error:
        log.warning(_OFF.format("%s"), error)
        vec_env.close()
        return None
    weakref.finalize(hindsight, vec_env.close)
    if not factory.traits.hardware:  # A reset may set what compute_reward reads.
        vec_env.start([0], [seeds.TRAINING.start])
    return hindsight


def relabelling(hindsight: Hindsight, memory: ReplayMemory) -> tuple[Relabelling | None, str]:
    """How to relabel what is in the memory, or else a warning that says why it cannot be done."""
    try:
        return hindsight.fitted(memory.newest_steps(_COMPARED)), ""
    except GoalError as error:
        return None, _OFF.format(error)
