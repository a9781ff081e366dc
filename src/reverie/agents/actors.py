"""The policy that PPO trains: one network for all agents, or one for each."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import jax
import jax.numpy as jnp

from reverie.agents.policy import choose, new_clock, tick
from reverie.arrays import Array, Tree
from reverie.nets.actor_critic import ActorCritic


@dataclass(frozen=True)
class Actors:
    """Its parameters are those of its `networks`. Seat i takes network i modulo their number."""

    kind: ClassVar[str] = "actor-critic"

    networks: tuple[ActorCritic, ...]
    deterministic: bool

    def with_determinism(self, deterministic: bool) -> Self:
        return replace(self, deterministic=deterministic)

    def start(self, seeds: Array) -> Tree:
        return {} if self.deterministic else {"clock": new_clock(seeds)}

    def step(
        self, parameters: Tree, memory: Tree, observation: Tree
    ) -> tuple[jax.Array, Tree, Tree]:
        """The extra `drawn` is the action before it is clipped to its range."""
        if not self.deterministic:
            keys, clock = tick(memory["clock"])
            memory = {"clock": clock}
        width = max(net.actions.size for net in self.networks)
        turn = jnp.reshape(observation.get("seat", 0) % len(self.networks), (-1, 1))
        chosen = jnp.zeros(())
        for number, (net, own) in enumerate(
            zip(self.networks, parameters["networks"], strict=True)
        ):
            drawn, _ = net.outputs(own["weights"], net.inputs(own["scales"], observation))
            if not self.deterministic:
                drawn = net.perturbed(own["weights"], drawn, jax.vmap(net.noise)(keys))
            drawn = drawn if net.actions.kind == "range" else choose(net.actions, drawn)
            drawn = jnp.pad(drawn, [(0, 0), (0, width - net.actions.size)])
            chosen = jnp.where(turn == number, drawn, chosen) if number else drawn
        return jnp.clip(chosen, -1, 1), memory, {"drawn": chosen}
