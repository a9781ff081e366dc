"""World Models with the controller evolved inside the model."""

import math
from dataclasses import replace

import jax
import numpy as np

from reverie.agents.policy import PolicyBundle
from reverie.core import seeds
from reverie.core.arrays import Array
from reverie.core.settings import at
from reverie.methods.common.method import Demand, RunContext, StepLog
from reverie.methods.world_models import dream
from reverie.methods.world_models.config import DreamConfig
from reverie.methods.world_models.dream import DreamStarts
from reverie.methods.world_models.method import Stepped, WorldModels, WorldModelState
from reverie.methods.world_models.policy import Controller
from reverie.rollouts.spec import RolloutResult

_HORIZON_OF_IMAGES, _HORIZON_OF_NUMBERS = (32, 64, 128, 256), (200,)
_COLLECTED_SHARE = 0.72  # of a budget of steps. The last round takes what evaluations leave.


class WorldModelsInDream(WorldModels):
    """The controller is evolved in the dream. Reality only supplies episodes and evaluations."""

    def __init__(self, config: DreamConfig, context: RunContext) -> None:
        super().__init__(config, context)
        self.dream_config, self.settings = config, config.dream
        self.step_limit = min(self.step_limit, config.dream.max_steps or self.step_limit)

    def agent(self, state: WorldModelState) -> PolicyBundle:
        bundle, temperature = super().agent(state), self._temperature(state)
        return replace(bundle, model=bundle.model and bundle.model | {"temperature": temperature})

    def _temperature(self, state: WorldModelState) -> float:
        fixed = self.settings.temperature
        return (
            state.get("temperature", dream.FIRST_TEMPERATURE) if fixed == "auto" else float(fixed)
        )

    def demand(self, iteration: int) -> Demand:
        now = self.rounds.position(iteration)
        if now.stage != "controller":
            collect, rounds = self.config.collect, range(self.config.rounds)
            each = _COLLECTED_SHARE / sum(at(collect.iterations, turn) for turn in rounds)
            is_last = (now.round, now.done) == (rounds[-1], at(collect.iterations, now.round) - 1)
            share = each if collect.decisions and not is_last else 1
            return super().demand(iteration)._replace(share=share)
        return Demand(endless=now.done >= at(self.config.controller.iterations, now.round))

    def on_eval(self, state: WorldModelState, result: RolloutResult) -> Stepped:
        if state["model"] is None or (starts := state["starts"]) is None:
            return state, StepLog({})
        parameters, layers = state["parameters"].items(), self.policy.controller_shapes
        controller = {key: layer for key, layer in parameters if key in layers}
        members = jax.tree.map(lambda layer: layer[None], controller)
        # Like the real episodes, these dreams begin at first observations.
        firsts = DreamStarts(latents=starts["latents"], spread=starts["spread"])
        chosen = seeds.for_selection(len(result.returns))[:, None]

        def dreamed_at(temperature: float) -> Array:
            changed: WorldModelState = {**state, "starts": firsts, "temperature": temperature}
            return self._dream(changed, members, chosen, self.step_limit)[0]

        dreamed = dreamed_at(temperature := self._temperature(state))
        log = dream.compare(dreamed, result, self.step_limit, self.settings)
        after, _ = super().on_eval(state, result)
        if self.settings.temperature == "auto":
            real = dream.comparable(result, self.step_limit)
            log.metrics["temperature"] = temperature
            after = {
                **after,
                "temperature": dream.calibrated(temperature, dreamed, real, dreamed_at),
            }
        return after, log

    def _starts(self, state: WorldModelState, random: np.random.Generator) -> DreamStarts:
        model = self.policy.rnn, state["parameters"]["lstm"]
        encoded = self.experience.newest(state["replay"])
        return dream.gather_starts(
            self.context.engine, encoded, model, self.dream_config, random.spawn(1)[0]
        )

    def _groups(self, population: int) -> int:
        """The whole population plays each dream, in one batch."""
        return 1

    def _play(
        self, state: WorldModelState, members: Controller, episodes: Array, cap: int
    ) -> tuple[WorldModelState, Array, StepLog]:
        repeat = self.config.action_repeat
        if (horizon := self.settings.horizon) == "auto":
            horizon = _HORIZON_OF_IMAGES if self.policy.vae else _HORIZON_OF_NUMBERS
        if horizon and state["evolution"]:
            cap = min(cap, repeat * at(horizon, state["evolution"].get("round", 0)))
        returns, lived = self._dream(state, members, episodes, cap)
        steps = state["dream_steps"] + lived * repeat
        return {**state, "dream_steps": steps}, returns, StepLog({"dream_steps": steps})

    def _dream(
        self, state: WorldModelState, members: Controller, episodes: Array, cap: int
    ) -> tuple[Array, int]:
        model, starts, repeat = state["model"], state["starts"], self.config.action_repeat
        assert model is not None
        assert starts is not None
        model = {**model, "vae": None, "temperature": self._temperature(state)}
        spec = dream.DreamSpec(self.policy, self.settings, model)
        decisions, shared_seeds = math.ceil(cap / repeat), episodes[:, 0]
        return dream.play(self.context.accelerated, spec, starts, members, shared_seeds, decisions)
