"""The policy that PPO trains: one network for all agents, or one for each."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self, TypedDict

import jax
import jax.numpy as jnp

from reverie.agents.policy import RNG, AnyPolicy, Extras, new_rng, next_keys
from reverie.arrays import Array
from reverie.nets.actor_critic import ActorCritic, ActorCriticParameters
from reverie.nets.types import Observation
from reverie.nets.user_network import UserNetwork


class Networks(TypedDict):
    networks: list[ActorCriticParameters]


class SamplingCarry(TypedDict, total=False):
    rng: RNG


@dataclass(frozen=True)
class ActorCriticPolicy:
    """Agent i takes network i modulo their number."""

    kind: ClassVar[str] = "actor-critic"

    networks: tuple[ActorCritic, ...]
    deterministic: bool

    @property
    def user_network(self) -> UserNetwork | None:
        return self.networks[0].user_network

    def with_user_network(self, network: UserNetwork) -> Self:
        return replace(
            self, networks=tuple(replace(net, user_network=network) for net in self.networks)
        )

    def with_determinism(self, deterministic: bool) -> Self:
        return replace(self, deterministic=deterministic)

    def graphs(self, parameters: Networks) -> list[tuple[AnyPolicy, Networks]]:
        return [
            (replace(self, networks=(net,)), {"networks": [own]})
            for net, own in zip(self.networks, parameters["networks"], strict=True)
        ]

    def initial_carry(self, seeds: Array) -> SamplingCarry:
        return {} if self.deterministic else {"rng": new_rng(seeds)}

    def step(
        self, parameters: Networks, carry: SamplingCarry, observation: Observation
    ) -> tuple[jax.Array, SamplingCarry, Extras]:
        """The extra `raw_action` is the action before it is clipped to its range."""
        if not self.deterministic:
            keys, rng = next_keys(carry["rng"])
            carry = {"rng": rng}
        width = max(net.actions.size for net in self.networks)
        owner = jnp.reshape(observation.get("agent", 0) % len(self.networks), (-1, 1))
        chosen = jnp.zeros(())
        for number, (net, own) in enumerate(
            zip(self.networks, parameters["networks"], strict=True)
        ):
            distribution, _ = net.apply(own["weights"], net.inputs(own["scales"], observation))
            action = distribution.mode() if self.deterministic else distribution.sample(keys)
            action = jnp.pad(action, [(0, 0), (0, width - net.actions.size)])
            chosen = jnp.where(owner == number, action, chosen) if number else action
        return jnp.clip(chosen, -1, 1), carry, {"raw_action": chosen}
