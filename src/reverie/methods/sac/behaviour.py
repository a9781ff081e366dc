"""A learned policy that seeds a planner's plans, and a learned value that closes them."""

from typing import NotRequired

import jax
import jax.numpy as jnp

from reverie.core.arrays import Array
from reverie.methods.sac import networks as nets
from reverie.methods.sac.policy import SoftActor, inputs
from reverie.nets.types import Layer, Tensor


class Behaviour(SoftActor):
    critics: list[list[Layer]]  # folded
    value_unit: Array  # the return for which an output of 1 stands
    penalty: NotRequired[Array]  # the largest, in that unit
    pessimism: Array
    discount: Array
    contexts: NotRequired[Array]  # a row for each situation


def in_situation(behaviour: Behaviour, shares: Tensor) -> Behaviour:
    """In a blend of the situations, with a share for each."""
    if "contexts" not in behaviour:
        return behaviour
    return {**behaviour, "context": shares @ behaviour["contexts"]}


def action(behaviour: Behaviour, obs: Tensor, noise: Tensor | None = None) -> jax.Array:
    return nets.action_of(behaviour["actor"], inputs(behaviour, obs), noise)


def value(behaviour: Behaviour, obs: Tensor) -> jax.Array:
    """Of following the policy from each of these observations."""
    states = inputs(behaviour, obs)
    actions = nets.action_of(behaviour["actor"], states)
    found = nets.value_of(
        behaviour["critics"], states, actions, behaviour["pessimism"], behaviour.get("penalty", 0)
    )
    return found * jnp.asarray(behaviour["value_unit"])
