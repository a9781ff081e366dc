"""A planner's model, with the reward that the planner uses."""

from dataclasses import dataclass
from typing import NamedTuple

import jax

from reverie.agents.model.world_model import Imagined, ModelState
from reverie.methods.planning.dynamics.ensemble import EnsembleWeights
from reverie.methods.planning.planner import Planner
from reverie.nets.normalisation import Scale
from reverie.nets.types import Observation, Tensor


class PlannerWeights(NamedTuple):
    ensemble: EnsembleWeights
    goal: Tensor


@dataclass(frozen=True)
class PlannerModel:
    """A `WorldModel`. A reward function, if the agent has one, takes the learned reward's place."""

    planner: Planner

    def observe(
        self,
        weights: PlannerWeights,
        observation: Observation,
        state: ModelState | None = None,
        action: Tensor | None = None,
    ) -> ModelState:
        return self.planner.model.observe(weights.ensemble, observation)

    def imagine(
        self,
        weights: PlannerWeights,
        state: ModelState,
        action: Tensor,
        keys: jax.Array | None = None,
        temperature: Tensor | float | None = None,
    ) -> Imagined:
        step = self.planner.model.imagine(weights.ensemble, state, action, keys, temperature)
        if self.planner.reward is None:
            return step
        transition = state["latents"], action, step.state["latents"]
        return step._replace(reward=self.planner.paid(*transition, weights.goal))

    def decode(self, weights: PlannerWeights, state: ModelState) -> Observation:
        return self.planner.model.decode(weights.ensemble, state)

    def vector_scale(self, weights: PlannerWeights) -> Scale:
        return self.planner.model.vector_scale(weights.ensemble)
