"""The model of World Models: a VAE gives the latents, and an MDN-RNN predicts the next ones."""

from dataclasses import dataclass
from typing import NamedTuple, NotRequired, TypedDict

import jax
import jax.numpy as jnp

from reverie.agents.model.world_model import Imagined, ModelState
from reverie.core.arrays import Array
from reverie.methods.world_models.networks.mdn_rnn import MDNRNN, MDNRNNWeights
from reverie.methods.world_models.networks.vae import VAE, VAEEncoderWeights, VAEWeights
from reverie.nets.layers import LSTMState
from reverie.nets.normalisation import Scale, restored, standardised
from reverie.nets.types import Observation, Tensor

_LATENT_LIMIT = 10.0  # latents are about standard normal; this keeps a runaway dream finite


class BoundedScale(Scale):
    low: Array  # the range of the rewards that were recorded
    high: Array


class LatentScales(TypedDict, total=False):
    vector: Scale
    reward: BoundedScale
    ends: bool  # whether any episode has terminated. The RNN never quite rules an ending out.


class LatentWeights(LatentScales):
    vae: VAEWeights | None
    rnn: MDNRNNWeights
    temperature: NotRequired[float]


class Encoder(TypedDict, total=False):
    """The part of the weights that turns an observation into latents."""

    image: VAEEncoderWeights
    vector: Scale


class Noise(NamedTuple):
    """The random numbers of one step, with a row for each episode."""

    gumbel: jax.Array  # (rows, mixtures, latents): picks each latent's component
    normal: jax.Array  # (rows, latents)
    uniform: jax.Array  # (rows,): decides a sampled ending


def encoder_of(weights: LatentWeights) -> Encoder:
    encoder: Encoder = {"image": weights["vae"]["encoder"]} if weights["vae"] else {}
    return {**encoder, "vector": weights["vector"]} if "vector" in weights else encoder


@dataclass(frozen=True)
class LatentModel:
    """A `WorldModel`. Its latents are the VAE's, followed by the standardised vector."""

    vae: VAE | None  # None when the observation has no image
    rnn: MDNRNN

    def encode(self, encoder: Encoder, observation: Observation) -> tuple[jax.Array, jax.Array]:
        """The mean and spread of the latents, each (batch, latents)."""
        means, spreads = [], []
        if self.vae:
            mean, log_variance = self.vae.encode(encoder["image"], observation["image"])
            means.append(mean)
            spreads.append(jnp.exp(log_variance / 2))
        if "vector" in observation:
            means.append(standardised(encoder["vector"], observation["vector"]))
            spreads.append(jnp.zeros_like(means[-1]))
        return jnp.concatenate(means, axis=-1), jnp.concatenate(spreads, axis=-1)

    def observe(
        self,
        weights: LatentWeights,
        observation: Observation,
        state: ModelState | None = None,
        action: Tensor | None = None,
    ) -> ModelState:
        latents, _ = self.encode(encoder_of(weights), observation)
        if state is None or action is None:
            return {"latents": latents, "carry": self.rnn.blank(len(latents))}
        return {"latents": latents, "carry": self._advance(weights, state, action)}

    def imagine(
        self,
        weights: LatentWeights,
        state: ModelState,
        action: Tensor,
        keys: jax.Array | None = None,
        temperature: Tensor | float | None = None,
    ) -> Imagined:
        carry = self._advance(weights, state, action)
        noise = None if keys is None else self.noise(keys)
        temperature = weights.get("temperature", 1.0) if temperature is None else temperature
        latents, reward, ending = self.outcome(weights, carry, state["latents"], noise, temperature)
        return Imagined({"latents": latents, "carry": carry}, reward, 1 - ending)

    def decode(self, weights: LatentWeights, state: ModelState) -> Observation:
        image, vector = jnp.split(state["latents"], [self.vae.latents if self.vae else 0], axis=-1)
        observation = {"vector": restored(weights["vector"], vector)} if vector.size else {}
        if self.vae and weights["vae"]:
            pixels = self.vae.decode(weights["vae"], image)
            observation["image"] = (jnp.clip(pixels, 0, 1) * 255).astype(jnp.uint8)
        return observation

    def vector_scale(self, weights: LatentWeights) -> Scale:
        return weights["vector"]

    def noise(self, keys: jax.Array) -> Noise:
        def draw(key: jax.Array) -> Noise:
            first, second, third = jax.random.split(key, 3)
            return Noise(
                jax.random.gumbel(first, (self.rnn.mixtures, self.rnn.latents)),
                jax.random.normal(second, (self.rnn.latents,)),
                jax.random.uniform(third),
            )

        return jax.vmap(draw)(keys)

    def outcome(
        self,
        weights: LatentWeights,
        carry: LSTMState,
        latents: Tensor,
        noise: Noise | None,
        temperature: Tensor | float,
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The next latents, the reward and the chance of ending, once the LSTM has advanced."""
        prediction = self.rnn.predict(weights["rnn"], carry["h"], latents)
        if noise is None:
            next_latents = prediction.expected()
        else:
            scores = prediction.log_weights + temperature * noise.gumbel
            chosen = jax.nn.one_hot(scores.argmax(axis=-2), self.rnn.mixtures, axis=-2)
            mean, log_std = (
                (chosen * part).sum(axis=-2) for part in (prediction.means, prediction.log_stds)
            )
            next_latents = mean + jnp.exp(log_std) * jnp.sqrt(temperature) * noise.normal
        scale = weights["reward"]
        # A reward beyond any that was seen would be an invention, and a search would chase it.
        return (
            jnp.clip(next_latents, -_LATENT_LIMIT, _LATENT_LIMIT),
            jnp.clip(restored(scale, prediction.reward), scale["low"], scale["high"]),
            weights["ends"] * jax.nn.sigmoid(prediction.end_logit),
        )

    def _advance(self, weights: LatentWeights, state: ModelState, action: Tensor) -> LSTMState:
        return self.rnn.advance(weights["rnn"]["lstm"], state["carry"], state["latents"], action)
