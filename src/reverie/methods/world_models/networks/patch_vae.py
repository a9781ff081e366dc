"""The default VAE: the patch encoder, and its mirror image."""

import math
from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np

from reverie.core.arrays import Array
from reverie.methods.world_models.networks.vae import VAE, VAEEncoderWeights, VAEWeights
from reverie.nets.encoder import PatchEncoder
from reverie.nets.layers import RELU_GAIN, new_dense
from reverie.nets.types import Layer, Tensor


@dataclass(frozen=True)
class PatchVAE(VAE):
    patches: tuple[int, ...]
    channels: tuple[int, ...]
    hidden: int
    leak: float = 0.0
    kind: Literal["patches"] = "patches"

    @property
    def _patches(self) -> PatchEncoder:
        return PatchEncoder(self.shape, self.patches, self.channels, self.leak)

    def init(self, random: np.random.Generator) -> VAEWeights:
        shapes = [*self._patches.shapes, (self._patches.features, self.hidden)]
        layers = [new_dense(random, *shape, RELU_GAIN) for shape in shapes]
        shapes.append((self.hidden, self.latents))
        return {
            "encoder": {
                "average": np.zeros(math.prod(self.shape), np.float32),
                "layers": layers,
                "mean": new_dense(random, self.hidden, self.latents),
                "log_variance": new_dense(random, self.hidden, self.latents, 0.1),
            },
            "decoder": [
                new_dense(random, narrow, wide, RELU_GAIN if at else 0.1)
                for at, (wide, narrow) in reversed(list(enumerate(shapes)))
            ],
        }

    def fitted_to(self, weights: VAEWeights, images: Array) -> VAEWeights:
        """Store these images' average, so that the networks see only differences from it."""
        if weights["encoder"]["average"].any():
            return weights
        mean = images.mean(axis=0, keepdims=True, dtype=np.float32)
        average = self._patches.nested(mean)[0] / 255
        return {**weights, "encoder": {**weights["encoder"], "average": np.asarray(average)}}

    def decode(self, weights: VAEWeights, latents: jax.Array) -> jax.Array:
        rows = self._decode(weights["decoder"], latents) + weights["encoder"]["average"]
        return self._patches.unnested(rows)

    def _features(self, encoder: VAEEncoderWeights, inputs: jax.Array) -> jax.Array:
        return self._patches.apply(encoder["layers"], inputs)

    def _decode(self, decoder: list[Layer], latents: jax.Array) -> jax.Array:
        return self._patches.mirrored(decoder, latents)

    def _inputs(self, encoder: VAEEncoderWeights, images: Tensor) -> jax.Array:
        pixels = jnp.asarray(self._patches.nested(images), jnp.float32) * (1 / 255)
        return pixels - jax.lax.stop_gradient(encoder["average"])
