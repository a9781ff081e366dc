"""M: an LSTM that predicts the next latents, the reward and the end of the episode.

Each latent has its own mixture of Gaussians, whose means are offsets from its present value.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from reverie.arrays import Tree
from reverie.nets.layers import dense, lstm_cell, new_dense

Carry = tuple[jax.Array, jax.Array]  # the LSTM's output h and its cell c

# A floor on the spread bounds the likelihood of a latent that is constant or exactly predictable.
_MIN_LOG_STD, _MAX_LOG_STD = -5.0, 2.0


class Prediction(NamedTuple):
    log_weights: jax.Array  # (..., mixtures, latents), like the next two
    means: jax.Array
    log_stds: jax.Array
    reward: jax.Array
    end_logit: jax.Array

    def expected(self) -> jax.Array:
        return (jnp.exp(self.log_weights) * self.means).sum(axis=-2)

    def log_likelihood(self, latents: jax.Array) -> jax.Array:
        """Of each latent separately."""
        deviations = (latents[..., None, :] - self.means) * jnp.exp(-self.log_stds)
        components = self.log_weights - 0.5 * deviations**2 - self.log_stds
        return jax.nn.logsumexp(components, axis=-2) - 0.5 * math.log(math.tau)


@dataclass(frozen=True)
class MDNRNN:
    latents: int
    actions: int
    hidden: int
    mixtures: int
    head: int = 0  # width of a layer on h and the latents, from which the predictions are read

    def new(self, random: np.random.Generator) -> Tree:
        width = self.head or self.hidden
        weights = {
            "lstm": new_dense(random, self.latents + self.actions + self.hidden, 4 * self.hidden),
            "mixture": new_dense(random, width, 3 * self.mixtures * self.latents, 0.1),
            "outcome": new_dense(random, width, 2, 0.1),
        }
        if self.head:
            weights["head"] = new_dense(random, self.hidden + self.latents, self.head)
        return weights

    def advance(self, lstm: Tree, carry: Carry, latents: jax.Array, actions: jax.Array) -> Carry:
        h, c = carry
        return lstm_cell(dense(lstm, jnp.concatenate([latents, actions, h], axis=-1)), c)

    def unroll(self, lstm: Tree, latents: jax.Array, actions: jax.Array) -> Carry:
        """The carry after each step of (time, batch, ...) sequences, from a blank memory."""

        def step(carry: Carry, inputs: tuple[jax.Array, jax.Array]) -> tuple[Carry, Carry]:
            carry = self.advance(lstm, carry, *inputs)
            return carry, carry

        blank = jnp.zeros((latents.shape[1], self.hidden))
        return jax.lax.scan(step, (blank, blank), (latents, actions))[1]

    def predict(self, weights: Tree, h: jax.Array, latents: jax.Array) -> Prediction:
        """What follows, given h after the LSTM has taken in `latents` and the action."""
        shape = h.shape[:-1]
        if self.head:
            h = jax.nn.leaky_relu(
                dense(weights["head"], jnp.concatenate([h, latents], axis=-1)), 0.1
            )
        mixture = dense(weights["mixture"], h).reshape(*shape, 3, self.mixtures, self.latents)
        logits, offsets, spreads = (mixture[..., part, :, :] for part in range(3))
        outcome = dense(weights["outcome"], h).reshape(*shape, 2)
        return Prediction(
            jax.nn.log_softmax(logits, axis=-2),
            latents[..., None, :] + offsets,
            _MIN_LOG_STD + (_MAX_LOG_STD - _MIN_LOG_STD) * jax.nn.sigmoid(spreads),
            outcome[..., 0],
            outcome[..., 1],
        )
