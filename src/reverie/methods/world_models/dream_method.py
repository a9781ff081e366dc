"""World Models with the controller evolved inside the model."""

import math
from dataclasses import replace

import jax

from reverie import seeds
from reverie.agents.policy import PolicyBundle
from reverie.agents.world_model_policy import Controller
from reverie.arrays import Array
from reverie.methods.common.method import RunContext, StepLog
from reverie.methods.world_models import dream
from reverie.methods.world_models.config import DreamConfig
from reverie.methods.world_models.method import Stepped, WorldModels, WorldModelState
from reverie.rollouts.spec import RolloutResult


class Dream(WorldModels):
    """The real environment only supplies episodes and evaluations."""

    def __init__(self, config: DreamConfig, context: RunContext) -> None:
        super().__init__(config, context)
        self.settings = config.dream
        self.step_limit = min(self.step_limit, config.dream.max_steps or self.step_limit)

    def agent(self, state: WorldModelState) -> PolicyBundle:
        bundle, temperature = super().agent(state), float(self.settings.temperature)
        return replace(bundle, model=bundle.model and bundle.model | {"temperature": temperature})

    def on_eval(self, state: WorldModelState, result: RolloutResult) -> Stepped:
        if state["model"] is None:
            return state, StepLog({})
        own = {
            key: layer
            for key, layer in state["parameters"].items()
            if key in self.policy.controller_shapes
        }
        members = jax.tree.map(lambda layer: layer[None], own)
        _, dreamed, _ = self._play(
            state, members, seeds.for_selection(len(result.returns)), self.step_limit
        )
        state, _ = super().on_eval(state, result)
        return state, dream.compare(dreamed, result, self.step_limit, self.settings)

    def _play(
        self, state: WorldModelState, members: Controller, episodes: Array, cap: int
    ) -> tuple[WorldModelState, Array, StepLog]:
        model, starts, repeat = state["model"], state["starts"], self.config.action_repeat
        assert model is not None
        assert starts is not None
        dreamer = dream.DreamSpec(self.policy, self.settings, {**model, "vae": None})
        returns, lived = dream.play(
            self.context.accelerated, dreamer, starts, members, episodes, math.ceil(cap / repeat)
        )
        steps = state["dream_steps"] + lived * repeat
        return {**state, "dream_steps": steps}, returns, StepLog({"dream_steps": steps})
