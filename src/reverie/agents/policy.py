"""What every policy looks like, and the random state that it carries."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, Self, TypedDict, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np

from reverie.agents.controller import Controller
from reverie.core.arrays import Array, Tree
from reverie.nets.types import Observation, Tensor
from reverie.spaces.preprocessor import Preprocessor

P_contra = TypeVar("P_contra", contravariant=True)
C = TypeVar("C")

_AGENT_STRIDE = 0x9E3779B1

Extras = dict[str, jax.Array]
"""What a learner needs to know of a step besides the action. A recording keeps these."""


class Policy(Protocol[P_contra, C]):
    """A frozen dataclass of sizes and switches. Every array has the slots on its first axis."""

    kind: ClassVar[str]

    def initial_carry(self, seeds: Array) -> C:
        """What passes from each step to the next: its memory and its random state.

        An ONNX graph's `state` holds the entries in the order of their names.
        """

    def step(
        self, parameters: P_contra, carry: C, observation: Observation
    ) -> tuple[jax.Array, C, Extras]:
        """The action vector, the next carry, and any extras.

        Parameters that differ within a population arrive with a slot axis too. The
        observation may have a `mask`, which the action must obey.
        """

    def with_determinism(self, deterministic: bool) -> Self: ...


AnyPolicy = Policy[Any, Any]


@dataclass(frozen=True)
class PolicyBundle:
    """A policy, its parameters, and its fit to an environment."""

    policy: AnyPolicy
    parameters: Tree
    preprocessor: Preprocessor
    model: Tree = None  # the weights of a world model that acting does not use
    carry: Mapping[str, object] = field(default_factory=dict)  # entries that were saved with it
    controllers: tuple[Controller, ...] = ()  # which act in the policy's place, and are never saved

    def initial_carry(self, seeds: Array) -> Tree:
        carry = self.policy.initial_carry(seeds)
        return carry | for_each_slot(dict(self.carry), len(seeds)) if self.carry else carry


@functools.partial(jax.jit, static_argnames="policy")
def compiled_step(
    policy: Policy[P_contra, C], parameters: P_contra, carry: C, observation: Observation
) -> tuple[jax.Array, C, Extras]:
    """In a turn-based game, a player's carry waits for its turn."""
    action, after, extras = policy.step(parameters, carry, observation)
    if (turn := observation.get("turn")) is None:
        return action, after, extras
    after = jax.tree.map(lambda new, old: jnp.where(turn, new.T, old.T).T, after, carry)
    return action, after, extras | {"turn": jnp.asarray(turn)}


def with_last_action(carry: C, actions: Array) -> C:
    """Tell a policy that remembers its last action which one was executed."""
    if not isinstance(carry, dict):
        return carry
    return cast(C, carry | {key: actions for key in ("action", "previous") if key in carry})


def for_each_slot(carry: C, slots: int) -> C:
    return jax.tree.map(lambda leaf: np.repeat(leaf[None], slots, 0), carry)


class RNG(TypedDict):
    """Random state for each slot: its episode's seed, and how many decisions it has made."""

    seed: Tensor
    time: Tensor


class SamplingCarry(TypedDict, total=False):
    rng: RNG


def new_rng(seeds: Array) -> RNG:
    seeds = seeds.astype("uint32")
    return {"seed": seeds, "time": 0 * seeds}


def agent_seeds(seeds: Array, agents: Array) -> Array:
    """A seed for each agent of a team, from its episode's."""
    return (seeds + agents * _AGENT_STRIDE) % 2**32


def episode_seeds(seeds: Tensor, agents: Tensor) -> jax.Array:
    """The inverse of `agent_seeds`."""
    return jnp.asarray(seeds) - jnp.asarray(agents, np.uint32) * np.uint32(_AGENT_STRIDE)


def next_keys(rng: RNG) -> tuple[jax.Array, RNG]:
    """A key that depends on a slot's own state alone, and the state after it."""
    words = jnp.stack([rng["seed"], rng["time"]], axis=-1)
    return jax.random.wrap_key_data(words, impl="threefry2x32"), {**rng, "time": rng["time"] + 1}


def normal(rng: RNG, size: int) -> tuple[jax.Array, RNG]:
    keys, rng = next_keys(rng)
    return jax.vmap(lambda key: jax.random.normal(key, (size,), jnp.float32))(keys), rng
