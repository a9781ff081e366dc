"""What every policy looks like, and the pieces that they share."""

import functools
import itertools
from dataclasses import dataclass
from typing import ClassVar, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np

from reverie.arrays import Array, Tree
from reverie.envs.actions import ActionLayout
from reverie.envs.interface import Interface


class Policy(Protocol):
    """A frozen dataclass of sizes and switches. Every array has the lanes on its first axis."""

    kind: ClassVar[str]

    def start(self, seeds: Array) -> Tree:
        """Blank memory, which includes the policy's random state."""

    def step(
        self, parameters: Tree, memory: Tree, observation: Tree
    ) -> tuple[jax.Array, Tree, Tree]:
        """Returns the action vector, the next memory, and extras that a recording keeps.

        Parameters that differ within a population arrive with a lane axis too.
        """

    def with_determinism(self, deterministic: bool) -> Self: ...


@dataclass(frozen=True)
class Brain:
    """A policy, its weights, and its fit to an environment."""

    policy: Policy
    parameters: Tree
    interface: Interface
    model: Tree = None  # whatever else it has learned about its world, which acting does not use
    learned: Tree = None  # what an adapting agent had learned in deployment when it was saved

    def start(self, seeds: Array) -> Tree:
        """The memory with which each lane begins an episode."""
        memory = self.policy.start(seeds)
        if self.learned is None:
            return memory
        copies = jax.tree.map(lambda leaf: np.repeat(leaf[None], len(seeds), 0), self.learned)
        return memory | {"learned": copies}


@functools.partial(jax.jit, static_argnames="policy")
def compiled_step(
    policy: Policy, parameters: Tree, memory: Tree, observation: Tree
) -> tuple[jax.Array, Tree, Tree]:
    return policy.step(parameters, memory, observation)


def choose(layout: ActionLayout, outputs: jax.Array, bins: tuple[int, ...] = ()) -> jax.Array:
    """Turn a network's unbounded outputs into an action vector.

    With `bins`, there is one output, which is cut into equal bins for those choices.
    """
    if bins:
        chosen = ((jnp.tanh(outputs[:, 0]) + 1) / 2 * len(bins)).astype(int)
        choices = np.eye(layout.size, dtype=np.float32)[list(bins)]
        return jax.nn.one_hot(chosen.clip(max=len(bins) - 1), len(bins)) @ choices
    if layout.kind == "range":
        return jnp.tanh(outputs)
    if layout.kind == "switch":
        return (outputs > 0).astype(outputs.dtype)
    groups = jnp.split(outputs, list(itertools.accumulate(layout.groups[:-1])), axis=-1)
    picks = [jax.nn.one_hot(group.argmax(axis=-1), group.shape[-1]) for group in groups]
    return jnp.concatenate(picks, axis=-1)


def new_clock(seeds: Array) -> Tree:
    """Random state for each lane: its episode's seed, and how many decisions it has made."""
    seeds = seeds.astype("uint32")
    return {"seed": seeds, "time": 0 * seeds}


def seat_seeds(seeds: Array, seats: Array) -> Array:
    """A seed for each agent, from its episode's."""
    return (seeds + seats * 0x9E3779B1) % 2**32


def tick(clock: Tree) -> tuple[jax.Array, Tree]:
    """A random key that depends on a lane's own clock alone, and the clock's next state."""
    words = jnp.stack([clock["seed"], clock["time"]], axis=-1)
    return jax.random.wrap_key_data(words, impl="threefry2x32"), clock | {"time": clock["time"] + 1}


def normal(clock: Tree, size: int) -> tuple[jax.Array, Tree]:
    keys, clock = tick(clock)
    return jax.vmap(lambda key: jax.random.normal(key, (size,), jnp.float32))(keys), clock
