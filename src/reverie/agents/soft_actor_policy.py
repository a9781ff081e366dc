"""The agent of `sac`: an actor on standardised numbers, with no memory."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self, TypedDict

import jax

from reverie.agents.actor_critic_policy import SamplingCarry
from reverie.agents.policy import AnyPolicy, Extras, new_rng, normal
from reverie.arrays import Array
from reverie.envs.actions import ActionLayout
from reverie.nets.normalisation import Scale, standardised
from reverie.nets.soft_actor_critic import action_of
from reverie.nets.types import Layer, Observation


class SoftActor(TypedDict):
    scale: Scale
    actor: list[Layer]


@dataclass(frozen=True)
class SoftActorPolicy:
    kind: ClassVar[str] = "soft-actor"

    actions: ActionLayout
    deterministic: bool = True

    def with_determinism(self, deterministic: bool) -> Self:
        return replace(self, deterministic=deterministic)

    def graphs(self, parameters: SoftActor) -> list[tuple[AnyPolicy, SoftActor]]:
        return [(self, parameters)]

    def initial_carry(self, seeds: Array) -> SamplingCarry:
        return {} if self.deterministic else {"rng": new_rng(seeds)}

    def step(
        self, parameters: SoftActor, carry: SamplingCarry, observation: Observation
    ) -> tuple[jax.Array, SamplingCarry, Extras]:
        noise = None
        if not self.deterministic:
            noise, rng = normal(carry["rng"], self.actions.size)
            carry = {"rng": rng}
        states = standardised(parameters["scale"], observation["vector"])
        return action_of(parameters["actor"], states, noise), carry, {}
