"""The agent of `sac`: an actor on standardised numbers, with no memory."""

from dataclasses import dataclass, replace
from typing import ClassVar, NotRequired, Self, TypedDict

import jax
import jax.numpy as jnp

from reverie.agents.policy import AnyPolicy, Extras, SamplingCarry, new_rng, normal
from reverie.core.arrays import Array
from reverie.core.settings import Values
from reverie.methods.sac.networks import action_of, any_actions, value_of
from reverie.nets.normalisation import Scale, standardised
from reverie.nets.types import Layer, Observation, Tensor
from reverie.spaces.actions import ActionLayout


class SoftActor(TypedDict):
    scale: Scale
    actor: list[Layer]
    context: NotRequired[Tensor]  # inputs that follow the observation, for all rows or for each


def inputs(actor: SoftActor, obs: Tensor) -> jax.Array:
    if (context := actor.get("context")) is not None:
        obs = jnp.hstack([obs, jnp.broadcast_to(context, (len(obs), context.shape[-1]))])
    return standardised(actor["scale"], obs)


@dataclass(frozen=True)
class SoftActorPolicy:
    kind: ClassVar[str] = "soft-actor"

    actions: ActionLayout
    deterministic: bool = True

    def with_determinism(self, deterministic: bool) -> Self:
        return replace(self, deterministic=deterministic)

    def graphs(self, parameters: SoftActor) -> list[tuple[AnyPolicy, SoftActor]]:
        return [(self, parameters)]

    def sizes(self, parameters: SoftActor) -> Values:
        return {"actor.hidden": [len(layer["bias"]) for layer in parameters["actor"][:-1]]}

    def initial_carry(self, seeds: Array) -> SamplingCarry:
        return {} if self.deterministic else {"rng": new_rng(seeds)}

    def step(
        self, parameters: SoftActor, carry: SamplingCarry, observation: Observation
    ) -> tuple[jax.Array, SamplingCarry, Extras]:
        noise = None
        if not self.deterministic:
            noise, rng = normal(carry["rng"], self.actions.size)
            carry = {"rng": rng}
        states = inputs(parameters, observation["vector"])
        return action_of(parameters["actor"], states, noise), carry, {}


class Guide(SoftActor):
    """An actor that seeds a planner's plans."""

    reach: NotRequired[Array]  # how far a plan may differ from its own, after a teacher


class Behaviour(Guide):
    """That, with the critics that value where the plans end."""

    critics: list[list[Layer]]  # folded
    value_unit: Array  # the return for which an output of 1 stands
    penalty: NotRequired[Array]  # the largest, in that unit
    pessimism: Array
    discount: Array
    contexts: NotRequired[Array]  # a row for each situation


def in_situation(behaviour: Behaviour, shares: Tensor) -> Behaviour:
    """Condition it on a blend of the situations, with a share for each."""
    if "contexts" not in behaviour:
        return behaviour
    return {**behaviour, "context": shares @ behaviour["contexts"]}


def actor_action(behaviour: Behaviour, obs: Tensor, noise: Tensor | None = None) -> jax.Array:
    return action_of(behaviour["actor"], inputs(behaviour, obs), noise)


def guided_action(layout: ActionLayout, guide: Guide, obs: Tensor) -> jax.Array:
    """Its action, in which a choice has a score from -1 to 1 for each option."""
    actions = any_actions(layout, guide["actor"], inputs(guide, obs))
    parts = [part for _, part in actions.parts()]
    return jnp.hstack(
        [one.outputs if one.layout.kind == "range" else 2 * one.chances() - 1 for one in parts]
    )


def state_value(behaviour: Behaviour, obs: Tensor) -> jax.Array:
    """Return the value of following the policy from each of these observations."""
    states = inputs(behaviour, obs)
    actions = action_of(behaviour["actor"], states)
    found = value_of(
        behaviour["critics"], states, actions, behaviour["pessimism"], behaviour.get("penalty", 0)
    )
    return found * jnp.asarray(behaviour["value_unit"])
