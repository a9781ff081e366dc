"""One actor and its critics for all situations: `sac`, told which of them it is in."""

import json
import math
from collections.abc import Sequence

import numpy as np

from reverie.core.arrays import Array
from reverie.data.replay_buffer import ReplayBuffer
from reverie.data.replay_memory import Replayed
from reverie.envs.faults import Situation
from reverie.methods.common.method import RunContext
from reverie.methods.common.online_config import OnlineCollectSettings
from reverie.methods.famle.config import FAMLEConfig
from reverie.methods.sac.behaviour import Behaviour
from reverie.methods.sac.config import SACConfig
from reverie.methods.sac.method import SAC, SACState
from reverie.methods.sac.update import Units
from reverie.nets.normalisation import Scale
from reverie.rollouts.segments import Copies


class SituatedSAC(SAC[SACState]):
    """It plays in one copy of the environment for each situation."""

    def __init__(
        self, config: FAMLEConfig, context: RunContext, situations: Sequence[Situation]
    ) -> None:
        own = config.behaviour
        collect = OnlineCollectSettings.model_construct(
            envs=len(situations), warm_up=own.warm_up, per_update=own.per_update
        )
        shared = {key: value for key, value in config if key in SACConfig.model_fields}
        shared |= {"collect": collect, "updates": own.updates}
        super().__init__(SACConfig.model_construct(**shared), context)
        self.contexts = contexts(situations)
        self.inputs += self.contexts.shape[1]
        self.copies = Copies([one.keywords for one in situations], {"context": self.contexts})

    def without_replay(self, state: SACState) -> SACState:
        """For when it has finished learning."""
        self.memory.follow(ReplayBuffer(self.context.store, []))
        return {**state, "replay": [], "collectors": None}

    def units(self, state: SACState) -> Units:
        units, added = super().units(state), (0, self.contexts.shape[1])
        mean, std = units.state["mean"], units.state["std"]
        scale = Scale(mean=np.pad(mean, added), std=np.pad(std, added, constant_values=1))
        return units._replace(state=scale)

    def replayed(self, state: SACState, random: np.random.Generator) -> Replayed:
        drawn = super().replayed(state, random)
        context = self.contexts[drawn["stream"]]
        obs, next_obs = (np.hstack([own, context]) for own in (drawn["obs"], drawn["next_obs"]))
        return {**drawn, "obs": obs, "next_obs": next_obs}

    def behaviour(self, state: SACState) -> Behaviour:
        averaged = self.agent(state).parameters["actor"]
        return {**super().behaviour(state), "actor": averaged, "contexts": self.contexts}


def contexts(situations: Sequence[Situation]) -> Array:
    """A row for each: the numbers in which they differ, standardised.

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
                *(own == other for other in dict.fromkeys(kwargs)),
            ]
            for one, own in zip(situations, kwargs, strict=True)
        ]
    )
    table = table[:, table.std(axis=0) > 1e-9]
    return ((table - table.mean(axis=0)) / table.std(axis=0)).astype(np.float32)
