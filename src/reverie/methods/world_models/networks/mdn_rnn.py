"""An MDN-RNN, the M of World Models: it predicts the next latents, the reward and the ending.

Each latent has its own mixture of Gaussians, whose means are offsets from its present value.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, NotRequired, TypedDict

import jax
import jax.numpy as jnp
import numpy as np

from reverie.nets.layers import LSTMState, blank_lstm, dense, lstm_cell, new_dense
from reverie.nets.recurrence import Apply, scan_layers
from reverie.nets.types import Layer, Tensor

# A floor on the spread bounds the likelihood of a latent that is constant or exactly predictable.
_MIN_LOG_STD, _MAX_LOG_STD = -5.0, 2.0


class MDNRNNWeights(TypedDict):
    lstm: Layer
    mixture: Layer
    outcome: Layer
    head: NotRequired[Layer]


class Prediction(NamedTuple):
    log_weights: jax.Array  # (..., mixtures, latents), like the next two
    means: jax.Array
    log_stds: jax.Array
    reward: jax.Array
    end_logit: jax.Array

    def expected(self) -> jax.Array:
        return (jnp.exp(self.log_weights) * self.means).sum(axis=-2)

    def log_likelihood(self, latents: Tensor) -> jax.Array:
        """The log-likelihood of each latent separately, as (..., latents)."""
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

    def init(self, random: np.random.Generator) -> MDNRNNWeights:
        width = self.head or self.hidden
        weights: MDNRNNWeights = {
            "lstm": new_dense(random, self.latents + self.actions + self.hidden, 4 * self.hidden),
            "mixture": new_dense(random, width, 3 * self.mixtures * self.latents, 0.1),
            "outcome": new_dense(random, width, 2, 0.1),
        }
        if self.head:
            weights["head"] = new_dense(random, self.hidden + self.latents, self.head)
        return weights

    def blank(self, rows: int) -> LSTMState:
        return blank_lstm(rows, self.hidden)

    def advance(self, lstm: Layer, carry: LSTMState, latents: Tensor, actions: Tensor) -> LSTMState:
        inputs = jnp.concatenate([latents, actions, carry["h"]], axis=-1)
        return lstm_cell(dense(lstm, inputs), carry["c"])

    def unroll(self, lstm: Layer, latents: Tensor, actions: Tensor) -> LSTMState:
        """The state after each step of (time, batch, ...) sequences, from a blank one."""

        def step(apply: Apply, carry: LSTMState, given: Tensor) -> tuple[LSTMState, LSTMState]:
            carry = lstm_cell(apply("lstm", jnp.hstack([given, carry["h"]])), carry["c"])
            return carry, carry

        inputs = jnp.concatenate([latents, actions], axis=-1)
        return scan_layers(step, {"lstm": lstm}, self.blank(latents.shape[1]), inputs)

    def predict(self, weights: MDNRNNWeights, h: Tensor, latents: Tensor) -> Prediction:
        """Predict what follows, from h after the LSTM has taken in `latents` and the action."""
        shape = h.shape[:-1]
        if self.head:
            inputs = jnp.concatenate([h, latents], axis=-1)
            h = jax.nn.leaky_relu(dense(weights["head"], inputs), 0.1)
        mixture = dense(weights["mixture"], h).reshape(*shape, 3, self.mixtures, self.latents)
        logits, offsets, spreads = (mixture[..., part, :, :] for part in range(3))
        outcome = dense(weights["outcome"], h).reshape(*shape, 2)
        return Prediction(
            jax.nn.log_softmax(logits, axis=-2),
            offsets + latents[..., None, :],
            _MIN_LOG_STD + (_MAX_LOG_STD - _MIN_LOG_STD) * jax.nn.sigmoid(spreads),
            outcome[..., 0],
            outcome[..., 1],
        )
