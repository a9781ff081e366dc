"""One actor and its critics for all situations: `sac`, told which of them it is in."""

import json
import math
from collections.abc import Sequence

import numpy as np

from reverie.core.arrays import Array
from reverie.core.seeds import Purpose
from reverie.data.replay_buffer import ReplayBuffer
from reverie.data.sampler import NStepTransitions, Sampler
from reverie.envs.faults import Situation
from reverie.methods.common.method import RunContext
from reverie.methods.common.online import OnlineMethod, OnlineState
from reverie.methods.common.online_config import OnlineCollectSettings
from reverie.methods.famle.config import FAMLEConfig
from reverie.methods.sac.config import SACConfig
from reverie.methods.sac.method import SACLearner
from reverie.methods.sac.policy import Behaviour
from reverie.methods.sac.units import SACStatistics, Units
from reverie.nets.normalisation import Scale
from reverie.rollouts.segments import Copies


class SituatedSAC(OnlineMethod):
    """It plays in one copy of the environment for each situation."""

    learner: "SituatedLearner"

    def __init__(
        self, config: FAMLEConfig, context: RunContext, situations: Sequence[Situation]
    ) -> None:
        settings = config.behaviour
        collect = OnlineCollectSettings.model_construct(
            envs=len(situations),
            warm_up=settings.warm_up,
            per_update=settings.per_update,
            novelty=0,
        )
        shared = {key: value for key, value in config if key in SACConfig.model_fields}
        shared |= {"collect": collect, "updates": settings.updates}
        sac = SACConfig.model_construct(**shared)
        self.contexts = contexts(situations)
        learner = SituatedLearner(sac, context, self.contexts)
        super().__init__(sac, context, learner, Purpose.OFF_POLICY)
        keywords = [situation.keywords for situation in situations]
        self.copies = Copies(keywords, {"context": self.contexts})

    def without_replay(self, state: OnlineState) -> OnlineState:
        """Free the replay buffer, once learning has finished."""
        self.memory.follow(ReplayBuffer(self.context.store, []))
        return {**state, "replay": [], "collectors": None}

    def behaviour(self, state: OnlineState) -> Behaviour:
        latest = self.learner.behaviour(state["learner"])
        return {**latest, "actor": self.agent(state).parameters["actor"], "contexts": self.contexts}


class SituatedLearner(SACLearner):
    """The networks see the context of a situation after each observation."""

    def __init__(self, config: SACConfig, context: RunContext, contexts: Array) -> None:
        super().__init__(config, context.preprocessor, context.step_limit)
        self.contexts = contexts
        self.inputs += contexts.shape[1]

    def units(self, statistics: SACStatistics) -> Units:
        units, added = super().units(statistics), (0, self.contexts.shape[1])
        mean, std = units.state["mean"], units.state["std"]
        scale = Scale(mean=np.pad(mean, added), std=np.pad(std, added, constant_values=1))
        return units._replace(state=scale)

    def sample(
        self, sampler: Sampler, units: Units, random: np.random.Generator
    ) -> NStepTransitions:
        drawn = super().sample(sampler, units, random)
        context = self.contexts[drawn["stream"]]
        obs, next_obs = np.hstack([drawn["obs"], context]), np.hstack([drawn["next_obs"], context])
        return {**drawn, "obs": obs, "next_obs": next_obs}


def contexts(situations: Sequence[Situation]) -> Array:
    """Return a row for each situation: the numbers in which they differ, standardised.

    What is learned about a fault so carries over to every situation that has it.
    """
    gains = max(len(one.gains) for one in situations)
    offsets = max(len(one.offsets) for one in situations)
    kwargs = [json.dumps(one.kwargs, sort_keys=True) for one in situations]
    table = np.array(
        [
            [
                *(one.gains or [1] * gains),
                *(one.offsets or [0] * offsets),
                *(turn(math.radians(one.yaw)) for turn in (math.cos, math.sin)),
                *np.log([one.mass, one.friction]),
                *(keywords == other for other in dict.fromkeys(kwargs)),
            ]
            for one, keywords in zip(situations, kwargs, strict=True)
        ]
    )
    table = table[:, table.std(axis=0) > 1e-9]
    return ((table - table.mean(axis=0)) / table.std(axis=0)).astype(np.float32)
