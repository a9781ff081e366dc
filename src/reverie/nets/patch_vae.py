"""The default V, over patches that do not overlap.

Each layer merges a square of neighbouring cells, as a convolution whose stride equals its kernel
would. The pixels are put in nested order once, and from then on every layer is a reshape and one
matrix product, which a CPU trains far faster than a convolution.
"""

import math
from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np

from reverie.arrays import Array, Tree
from reverie.nets.layers import RELU_GAIN, dense, nested, new_dense, patch_shapes
from reverie.nets.vae import VAE


@dataclass(frozen=True)
class PatchVAE(VAE):
    patches: tuple[int, ...]
    channels: tuple[int, ...]
    hidden: int
    leak: float = 0.0  # the activation's slope below zero
    kind: Literal["patches"] = "patches"

    def new(self, random: np.random.Generator) -> Tree:
        shapes, width = patch_shapes(self.shape, self.patches, self.channels)
        shapes.append((width, self.hidden))
        encoder = [new_dense(random, *shape, RELU_GAIN) for shape in shapes]
        shapes.append((self.hidden, self.latents))
        return {
            "encoder": {
                "average": np.zeros(math.prod(self.shape), np.float32),
                "layers": encoder,
                "mean": new_dense(random, self.hidden, self.latents),
                "log_variance": new_dense(random, self.hidden, self.latents, 0.1),
            },
            "decoder": [
                new_dense(random, narrow, wide, RELU_GAIN if at else 0.1)
                for at, (wide, narrow) in reversed(list(enumerate(shapes)))
            ],
        }

    def fitted_to(self, weights: Tree, images: Array) -> Tree:
        """Have the networks deal in differences from these images' average."""
        if weights["encoder"]["average"].any():
            return weights
        average = (
            nested(images.mean(axis=0, keepdims=True, dtype=np.float32), self.patches)[0] / 255
        )
        return weights | {"encoder": weights["encoder"] | {"average": np.asarray(average)}}

    def pictures(self, weights: Tree, latents: jax.Array) -> jax.Array:
        rows = self._decode(weights["decoder"], latents) + weights["encoder"]["average"]
        places = nested(np.arange(rows.shape[1]).reshape(1, *self.shape), self.patches)[0]
        return rows[:, np.argsort(places)].reshape(-1, *self.shape)

    def _activate(self, values: jax.Array) -> jax.Array:
        return jax.nn.leaky_relu(values, self.leak) if self.leak else jax.nn.relu(values)

    def _summarise(self, encoder: Tree, inputs: jax.Array) -> jax.Array:
        for layer in encoder["layers"]:
            inputs = self._activate(dense(layer, inputs))
        return inputs

    def _decode(self, decoder: Tree, latents: jax.Array) -> jax.Array:
        values = latents
        for layer in decoder[:-1]:
            values = self._activate(dense(layer, values))
        return dense(decoder[-1], values).reshape(len(latents), -1)

    def _inputs(self, encoder: Tree, images: jax.Array) -> jax.Array:
        pixels = nested(images, self.patches).astype(jnp.float32) * (1 / 255)
        return pixels - jax.lax.stop_gradient(encoder["average"])
