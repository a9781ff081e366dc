"""The World Models agent: V sees, C acts on what V sees and M remembers, and M takes both in."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from reverie.agents.policy import choose, new_clock, normal
from reverie.arrays import Array, Tree
from reverie.envs.actions import ActionLayout
from reverie.nets.mdn_rnn import MDNRNN
from reverie.nets.vae import PatchVAE

_MAX_DEVIATIONS = 10.0  # a feature that was constant in training may not stay so


@dataclass(frozen=True)
class WorldModelPolicy:
    """Its parameters are `senses` (V's encoder, the vector's scaling), `lstm` and `controller`."""

    kind: ClassVar[str] = "world-model"

    vision: PatchVAE | None  # None when the observation has no image
    memory: MDNRNN
    actions: ActionLayout
    sample_latents: bool = False
    noise: float = 0.0  # the spread of exploration noise on the controller's outputs
    noise_persistence: float = 0.0  # its correlation between one decision and the next

    def with_determinism(self, deterministic: bool) -> Self:
        return replace(self, sample_latents=not deterministic)

    def start(self, seeds: Array) -> Tree:
        blank = np.zeros((len(seeds), self.memory.hidden), np.float32)
        memory: Tree = {"h": blank, "c": blank}
        if self.noise or self.sample_latents:
            memory["clock"] = new_clock(seeds)
            memory["drift"] = np.zeros((len(seeds), self.actions.size), np.float32)
        return memory

    def perceive(self, senses: Tree, observation: Tree) -> tuple[jax.Array, jax.Array]:
        """The mean and spread of the latents: V's, followed by the standardised vector."""
        means, spreads = [], []
        if self.vision:
            mean, log_variance = self.vision.encode(senses["encoder"], observation["image"])
            means.append(mean)
            spreads.append(jnp.exp(log_variance / 2))
        if "vector" in observation:
            standard = (observation["vector"] - senses["vector"]["mean"]) / senses["vector"]["std"]
            means.append(jnp.clip(standard, -_MAX_DEVIATIONS, _MAX_DEVIATIONS))
            spreads.append(jnp.zeros_like(standard))
        return jnp.concatenate(means, axis=-1), jnp.concatenate(spreads, axis=-1)

    def step(
        self, parameters: Tree, memory: Tree, observation: Tree
    ) -> tuple[jax.Array, Tree, Tree]:
        latents, spread = self.perceive(parameters["senses"], observation)
        drift = jnp.zeros(())
        if "clock" in memory:
            noise, clock = normal(memory["clock"], self.memory.latents + self.actions.size)
            if self.sample_latents:
                latents += spread * noise[:, : self.memory.latents]
            kept = self.noise_persistence
            drift = (
                kept * memory["drift"] + math.sqrt(1 - kept**2) * noise[:, self.memory.latents :]
            )
            memory = memory | {"clock": clock, "drift": drift}

        features = jnp.concatenate([latents, memory["h"], jnp.ones((len(latents), 1))], axis=-1)
        outputs = (parameters["controller"] * features[:, None, :]).sum(axis=-1)
        action = choose(self.actions, outputs + self.noise * drift)
        h, c = self.memory.advance(parameters["lstm"], (memory["h"], memory["c"]), latents, action)
        return action, memory | {"h": h, "c": c}, {"outputs": outputs}
