"""The policy that PPO trains: one network for all agents, or one for each."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self, TypedDict

import jax
import jax.numpy as jnp
import numpy as np

from reverie.agents.policy import AnyPolicy, Extras, SamplingCarry, new_rng, next_keys
from reverie.core.arrays import Array
from reverie.core.settings import Values
from reverie.methods.ppo.networks import ActorCritic, ActorCriticParameters
from reverie.nets.types import Observation, Tensor
from reverie.nets.user_network import UserNetwork


class TeamParameters(TypedDict):
    networks: list[ActorCriticParameters]


class ActorCriticCarry(SamplingCarry, total=False):
    h: Tensor
    previous: Tensor  # the action
    noise: Tensor


@dataclass(frozen=True)
class ActorCriticPolicy:
    """Agent i takes network i modulo their number."""

    kind: ClassVar[str] = "actor-critic"

    networks: tuple[ActorCritic, ...]
    deterministic: bool
    persistence: float = 0  # of the noise in continuous actions, from each decision to the next

    @property
    def user_network(self) -> UserNetwork | None:
        return self.networks[0].user_network

    def with_user_network(self, network: UserNetwork) -> Self:
        return replace(
            self, networks=tuple(replace(net, user_network=network) for net in self.networks)
        )

    def with_determinism(self, deterministic: bool) -> Self:
        return replace(self, deterministic=deterministic)

    def graphs(self, parameters: TeamParameters) -> list[tuple[AnyPolicy, TeamParameters]]:
        return [
            (replace(self, networks=(net,)), {"networks": [learned]})
            for net, learned in zip(self.networks, parameters["networks"], strict=True)
        ]

    def sizes(self, parameters: TeamParameters) -> Values:
        net = self.networks[0]
        names = ["hidden", "activation", "memory", "shared_trunk", "layer_norm"]
        names += ["patches", "channels"] if net.patches else []
        names += ["angles", "heading", "half_turn"] if net.angles else []
        return {f"policy.{name}": getattr(net, name) for name in names}

    @property
    def _width(self) -> int:
        return max(net.actions.size for net in self.networks)

    def initial_carry(self, seeds: Array) -> ActorCriticCarry:
        carry: ActorCriticCarry = {} if self.deterministic else {"rng": new_rng(seeds)}
        if self.persistence:
            carry["noise"] = np.zeros((len(seeds), self._width), np.float32)
        if units := self.networks[0].memory:
            carry["h"] = np.zeros((len(seeds), units), np.float32)
            carry["previous"] = np.zeros((len(seeds), self._width), np.float32)
        return carry

    def step(
        self, parameters: TeamParameters, carry: ActorCriticCarry, observation: Observation
    ) -> tuple[jax.Array, ActorCriticCarry, Extras]:
        """The extras are what an update needs in order to repeat the step: the action before it is
        clipped to its range, the mask, and the memory before and after."""
        memory = {"h": carry["h"], "previous": carry["previous"]} if "h" in carry else {}
        if not self.deterministic:
            keys, rng = next_keys(carry["rng"])
            carry = {**carry, "rng": rng}
        owner = jnp.reshape(observation.get("agent", 0) % len(self.networks), (-1, 1))
        raw = h = jnp.zeros(())
        pairs = zip(self.networks, parameters["networks"], strict=True)
        for number, (net, learned) in enumerate(pairs):
            inputs = net.inputs(learned["scales"], {**observation, **memory})
            distribution, _, next_h, _ = net.apply(learned["weights"], inputs)
            action = distribution.mode() if self.deterministic else distribution.sample(keys)
            if kept := self.persistence:
                drawn = jax.vmap(lambda key: jax.random.normal(key, (self._width,)))(keys)
                carry = {**carry, "noise": kept * carry["noise"] + (1 - kept**2) ** 0.5 * drawn}
                action = distribution.perturbed(carry["noise"])
            action = jnp.pad(action, [(0, 0), (0, self._width - net.actions.size)])
            raw = jnp.where(owner == number, action, raw) if number else action
            h = jnp.where(owner == number, next_h, h) if number else next_h
        action, extras = jnp.clip(raw, -1, 1), {"raw_action": raw}
        if not all(net.actions.continuous().all() for net in self.networks):
            extras["mask"] = jnp.asarray(observation.get("mask", np.ones(raw.shape, bool)))
        if memory:
            carry = {**carry, "h": h, "previous": action}
            extras |= {key: jnp.asarray(value) for key, value in memory.items()} | {"next_h": h}
        return action, carry, extras
