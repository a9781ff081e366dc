"""Random play."""

import math
from dataclasses import dataclass
from typing import ClassVar, Self, TypedDict

import jax
import jax.numpy as jnp
import numpy as np

from reverie.agents.policy import RNG, Extras, new_rng, normal
from reverie.core.arrays import Array
from reverie.nets.distributions import choose
from reverie.nets.types import Observation, Tensor
from reverie.spaces.actions import ActionLayout


class RandomCarry(TypedDict):
    rng: RNG
    drift: Tensor


@dataclass(frozen=True)
class RandomPolicy:
    """Each action is uniform over its space, and may be correlated with the one before."""

    kind: ClassVar[str] = "random"

    actions: ActionLayout
    persistence: float = 0.0
    reach: float = 1.0  # the share of a Box's range that is used
    from_rest: bool = False  # the first action follows one in the middle of the range

    def with_determinism(self, deterministic: bool) -> Self:
        return self

    def initial_carry(self, seeds: Array) -> RandomCarry:
        drift = np.zeros((len(seeds), self.actions.size), np.float32)
        return {"rng": new_rng(seeds), "drift": drift}

    def step(
        self, parameters: object, carry: RandomCarry, observation: Observation
    ) -> tuple[jax.Array, RandomCarry, Extras]:
        kept = self.persistence * jnp.asarray((carry["rng"]["time"] > 0) | self.from_rest)[:, None]
        noise, rng = normal(carry["rng"], self.actions.size)
        drift = kept * carry["drift"] + (1 - kept**2) ** 0.5 * noise
        uniform = self.reach * jax.lax.erf(drift / math.sqrt(2))
        if (mask := observation.get("mask")) is not None:
            uniform = jnp.where(mask, uniform, -1)  # in a team of unlike agents, these are scores
        chosen = choose(self.actions, drift, mask=mask)
        action = jnp.where(self.actions.continuous(), uniform, chosen)
        return action, {"rng": rng, "drift": drift}, {}
