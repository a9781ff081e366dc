"""Random play."""

import math
from dataclasses import dataclass
from typing import ClassVar, Self

import jax
import numpy as np

from reverie.agents.policy import choose, new_clock, normal
from reverie.arrays import Array, Tree
from reverie.envs.actions import ActionLayout


@dataclass(frozen=True)
class Wandering:
    """Each action is uniform over its space, and may be correlated with the one before."""

    kind: ClassVar[str] = "wandering"

    actions: ActionLayout
    persistence: float = 0.0
    reach: float = 1.0  # the share of a Box's range that is used

    def with_determinism(self, deterministic: bool) -> Self:
        return self

    def start(self, seeds: Array) -> Tree:
        drift = np.zeros((len(seeds), self.actions.size), np.float32)
        return {"clock": new_clock(seeds), "drift": drift}

    def step(
        self, parameters: Tree, memory: Tree, observation: Tree
    ) -> tuple[jax.Array, Tree, Tree]:
        kept = self.persistence * (memory["clock"]["time"] > 0)[:, None]
        noise, clock = normal(memory["clock"], self.actions.size)
        drift = kept * memory["drift"] + (1 - kept**2) ** 0.5 * noise
        if self.actions.kind == "range":
            action = self.reach * jax.lax.erf(drift / math.sqrt(2))
        else:
            action = choose(self.actions, drift)
        return action, {"clock": clock, "drift": drift}, {}
