"""A recurrent state-space model with categorical latents (Hafner et al., 2019 and 2021).

A GRU carries the memory `h`. From it, the prior predicts the latents `z`, and the posterior infers
them with the help of an observation. A row of `z` is (classes, latents) flattened, so that a CPU
works on the same class of many latents at once.
"""

from dataclasses import dataclass
from typing import NamedTuple, TypedDict, cast

import jax
import jax.numpy as jnp
import numpy as np

from reverie.nets.layers import dense, new_dense, normed_silu
from reverie.nets.recurrence import Apply, scan_layers
from reverie.nets.types import Layer, Tensor

_UNIFORM = 0.01  # the share of each distribution that is spread evenly, which bounds the KL


class RSSMWeights(TypedDict):
    input: Layer
    gates: Layer
    posterior_hidden: Layer
    posterior: Layer
    prior_hidden: Layer
    prior: Layer


class RSSMState(NamedTuple):
    h: Tensor  # (rows, memory)
    z: Tensor  # (rows, classes * latents), one-hot

    @property
    def features(self) -> jax.Array:
        return jnp.concatenate([self.h, self.z], axis=-1)


class Steps(NamedTuple):
    """The inputs along replayed sequences. Each is (time, batch, ...)."""

    embedding: Tensor
    action: Tensor  # the one that led to the observation
    first: Tensor  # 1 where the state is forgotten before the step
    noise: Tensor


@dataclass(frozen=True)
class RSSM:
    """`noise` is standard exponential, with the shape of `z`. None takes the likeliest class."""

    actions: int
    memory: int
    hidden: int
    latents: int
    classes: int

    @property
    def z_size(self) -> int:
        return self.latents * self.classes

    @property
    def features(self) -> int:
        return self.memory + self.z_size

    def init(self, random: np.random.Generator) -> RSSMWeights:
        """The first latents follow the observation, so that a decoder can begin to learn."""
        weights = RSSMWeights(
            input=new_dense(random, self.z_size + self.actions, self.hidden),
            gates=new_dense(random, self.hidden + self.memory, 3 * self.memory),
            posterior_hidden=new_dense(random, self.memory, self.hidden, 0.3),
            posterior=new_dense(random, self.hidden, self.z_size, 5),
            prior_hidden=new_dense(random, self.memory, self.hidden),
            prior=new_dense(random, self.hidden, self.z_size),
        )
        weights["input"]["weights"][self.z_size :] *= 8  # or the latents drown the action at first
        return weights

    def blank(self, rows: int) -> RSSMState:
        return RSSMState(*(np.zeros((rows, n), np.float32) for n in (self.memory, self.z_size)))

    def noise(self, keys: jax.Array) -> jax.Array:
        return jax.vmap(lambda key: jax.random.exponential(key, (self.z_size,)))(keys)

    def observe(
        self,
        weights: RSSMWeights,
        state: RSSMState,
        action: Tensor,
        embedding: Tensor,
        noise: Tensor | None,
    ) -> RSSMState:
        return self._observe(_applier(weights), state, action, embedding, noise)[0]

    def imagine(
        self, weights: RSSMWeights, state: RSSMState, action: Tensor, noise: Tensor | None
    ) -> RSSMState:
        h = self._advance(_applier(weights), state, action)
        return RSSMState(h, self._draw(self.prior(weights, h), noise))

    def prior(self, weights: RSSMWeights, h: Tensor) -> jax.Array:
        """The probability of each entry of `z`."""
        hidden = normed_silu(dense(weights["prior_hidden"], h))
        return self._probabilities(dense(weights["prior"], hidden))

    def unroll(
        self, weights: RSSMWeights, state: RSSMState, steps: Steps
    ) -> tuple[RSSMState, jax.Array]:
        """The state after each step, and the posterior's probabilities."""

        def step(
            apply: Apply, state: RSSMState, now: Steps
        ) -> tuple[RSSMState, tuple[RSSMState, jax.Array]]:
            kept = 1 - now.first[:, None]
            state = RSSMState(state.h * kept, state.z * kept)
            both = self._observe(apply, state, now.action * kept, now.embedding, now.noise)
            return both[0], both

        layers = {name: layer for name, layer in weights.items() if not name.startswith("prior")}
        return scan_layers(step, cast(dict[str, Layer], layers), state, steps)

    def _advance(self, apply: Apply, state: RSSMState, action: Tensor) -> jax.Array:
        inputs = normed_silu(apply("input", jnp.concatenate([state.z, action], axis=-1)))
        gates = apply("gates", jnp.concatenate([inputs, state.h], axis=-1))
        reset, candidate, update = jnp.split(gates, 3, axis=-1)
        candidate = jnp.tanh(jax.nn.sigmoid(reset) * candidate)
        return jax.nn.sigmoid(update - 1) * (candidate - state.h) + state.h

    def _observe(
        self,
        apply: Apply,
        state: RSSMState,
        action: Tensor,
        embedding: Tensor,
        noise: Tensor | None,
    ) -> tuple[RSSMState, jax.Array]:
        h = self._advance(apply, state, action)
        hidden = normed_silu(apply("posterior_hidden", h) + embedding)
        probabilities = self._probabilities(apply("posterior", hidden))
        return RSSMState(h, self._draw(probabilities, noise)), probabilities

    def _probabilities(self, logits: jax.Array) -> jax.Array:
        shares = jax.nn.softmax(logits.reshape(-1, self.classes, self.latents), axis=1)
        return (1 - _UNIFORM) * shares.reshape(logits.shape) + _UNIFORM / self.classes

    def _draw(self, probabilities: jax.Array, noise: Tensor | None) -> jax.Array:
        """A one-hot draw, which has the gradient of the probabilities."""
        fixed = jax.lax.stop_gradient(probabilities)
        scores = (fixed if noise is None else fixed / noise).reshape(-1, self.classes, self.latents)
        # Not `scores == scores.max()`: XLA may compute the two sides with different rounding.
        chosen = jax.nn.one_hot(scores.argmax(axis=1), self.classes, dtype=fixed.dtype, axis=1)
        return _straight_through(probabilities, chosen.reshape(fixed.shape))


@jax.custom_jvp
def _straight_through(probabilities: jax.Array, chosen: jax.Array) -> jax.Array:
    return chosen


_straight_through.defjvps(lambda tangent, *_: tangent, None)


def _applier(weights: RSSMWeights) -> Apply:
    layers = cast(dict[str, Layer], weights)
    return lambda name, inputs: dense(layers[name], inputs)
