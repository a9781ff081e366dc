"""The World Models agent: V sees, C acts on what V sees and M remembers, and M takes both in."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np

from reverie.agents.policy import choose, new_clock, normal
from reverie.arrays import Array, Tree
from reverie.envs.actions import ActionLayout
from reverie.nets.conv_vae import ConvVAE
from reverie.nets.mdn_rnn import MDNRNN
from reverie.nets.patch_vae import PatchVAE
from reverie.nets.scaling import standardised

Inputs = Literal["z", "z+h", "z+h+c"]


@dataclass(frozen=True)
class WorldModelPolicy:
    """Its parameters are `senses` (V's encoder, the vector's scaling), `lstm`, and C's layers."""

    kind: ClassVar[str] = "world-model"

    vision: PatchVAE | ConvVAE | None  # None when the observation has no image
    memory: MDNRNN
    actions: ActionLayout
    sample_latents: bool = False
    noise: float = 0.0  # the spread of exploration noise on the controller's outputs
    noise_persistence: float = 0.0  # its correlation between one decision and the next
    inputs: Inputs = "z+h"
    hidden: int = 0  # units between `controller` and `readout`; 0 for a linear controller
    bins: tuple[int, ...] = ()  # if given, one output is cut into equal bins for these choices

    @property
    def features(self) -> int:
        return self.memory.latents + self.inputs.count("+") * self.memory.hidden

    @property
    def outputs(self) -> int:
        return 1 if self.bins else self.actions.size

    @property
    def controller_shapes(self) -> dict[str, tuple[int, int]]:
        """Each layer's last column is its bias."""
        shapes = {"controller": (self.hidden or self.outputs, self.features + 1)}
        return shapes | ({"readout": (self.outputs, self.hidden + 1)} if self.hidden else {})

    def with_determinism(self, deterministic: bool) -> Self:
        return replace(self, sample_latents=not deterministic)

    def start(self, seeds: Array) -> Tree:
        blank = np.zeros((len(seeds), self.memory.hidden), np.float32)
        memory: Tree = {"h": blank, "c": blank}
        if self.noise or self.sample_latents:
            memory["clock"] = new_clock(seeds)
            memory["drift"] = np.zeros((len(seeds), self.outputs), np.float32)
        return memory

    def perceive(self, senses: Tree, observation: Tree) -> tuple[jax.Array, jax.Array]:
        """The mean and spread of the latents: V's, followed by the standardised vector."""
        means, spreads = [], []
        if self.vision:
            mean, log_variance = self.vision.encode(senses["encoder"], observation["image"])
            means.append(mean)
            spreads.append(jnp.exp(log_variance / 2))
        if "vector" in observation:
            means.append(standardised(senses["vector"], observation["vector"]))
            spreads.append(jnp.zeros_like(means[-1]))
        return jnp.concatenate(means, axis=-1), jnp.concatenate(spreads, axis=-1)

    def step(
        self, parameters: Tree, memory: Tree, observation: Tree
    ) -> tuple[jax.Array, Tree, Tree]:
        latents, spread = self.perceive(parameters["senses"], observation)
        drift = jnp.zeros(())
        if "clock" in memory:
            noise, clock = normal(memory["clock"], self.memory.latents + self.outputs)
            if self.sample_latents:
                latents += spread * noise[:, : self.memory.latents]
            kept = self.noise_persistence
            drift = (
                kept * memory["drift"] + math.sqrt(1 - kept**2) * noise[:, self.memory.latents :]
            )
            memory = memory | {"clock": clock, "drift": drift}

        return self.decide(parameters, memory, latents, self.noise * drift)

    def decide(
        self, parameters: Tree, memory: Tree, latents: jax.Array, nudge: jax.Array | float = 0.0
    ) -> tuple[jax.Array, Tree, Tree]:
        """The step from the latents on, which is all that a dream needs."""
        first = _layer(parameters["controller"], self.gather(latents, memory["h"], memory["c"]))
        outputs = (_layer(parameters["readout"], jnp.tanh(first)) if self.hidden else first) + nudge
        action = choose(self.actions, outputs, self.bins)
        h, c = self.memory.advance(parameters["lstm"], (memory["h"], memory["c"]), latents, action)
        return action, memory | {"h": h, "c": c}, {"outputs": first}

    def gather(self, latents: jax.Array, h: jax.Array, c: jax.Array) -> jax.Array:
        """The controller's features. The cell is squashed, as it can grow without bound."""
        return jnp.concatenate([latents, h, jnp.tanh(c)][: 1 + self.inputs.count("+")], axis=-1)

    def imitation(self, actions: Array) -> Array:
        """Outputs of C's first layer that would give these action vectors, where that is known."""
        if self.hidden:
            return np.zeros((len(actions), self.hidden), np.float32)
        if self.bins:
            middles = (2 * np.arange(len(self.bins)) + 1) / len(self.bins) - 1
            actions = actions[:, self.bins] @ middles[:, None]
        elif self.actions.kind != "range":
            actions = 2 * actions - 1
        return np.arctanh(np.clip(actions, -0.9, 0.9), dtype=np.float32)


def _layer(weights: jax.Array, inputs: jax.Array) -> jax.Array:
    """`weights` is (outputs, inputs + 1), or has one such matrix for each lane."""
    inputs = jnp.concatenate([inputs, jnp.ones((len(inputs), 1))], axis=-1)
    return (weights * inputs[:, None, :]).sum(axis=-1)
