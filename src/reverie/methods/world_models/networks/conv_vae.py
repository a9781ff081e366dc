"""The paper's VAE: four convolutions of stride 2 down from 64 x 64, and four transposed ones back.

They are written as slices and matrix products, because XLA's own convolution gradients are very
slow on a CPU.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np

from reverie.core.arrays import Array
from reverie.methods.world_models.networks.vae import VAE, VAEEncoderWeights, VAEWeights
from reverie.nets.layers import RELU_GAIN, dense, new_dense
from reverie.nets.types import Layer, Tensor

_UP_KERNELS = (5, 5, 6, 6)
_PIXELS_AT_ONCE = 1000


def convolve(layer: Layer, images: jax.Array) -> jax.Array:
    """Convolve (batch, side, side, channels) with kernel 4, stride 2 and no padding.

    The weights' rows are ordered (dy, dx, y, x, channel), for kernel entry (2 dy + y, 2 dx + x).
    """
    count, half = len(images), images.shape[1] // 2
    cells = images[:, : 2 * half, : 2 * half].reshape(count, half, 2, half, -1)
    cells = cells.transpose(0, 1, 3, 2, 4).reshape(count, half, half, -1)
    shifted = [cells[:, y : y + half - 1, x : x + half - 1] for y in (0, 1) for x in (0, 1)]
    return dense(layer, jnp.concatenate(shifted, axis=-1)).reshape(count, half - 1, half - 1, -1)


def deconvolve(layer: Layer, images: jax.Array, kernel: int) -> jax.Array:
    """Convolve transposed, with stride 2 and kernel 5 or 6. Weight columns are (y, x, channel)."""
    count, side, _, depth = images.shape
    if side == 1:
        pixels = images.reshape(count, depth) @ layer["weights"]
        return pixels.reshape(count, kernel, kernel, -1) + layer["bias"]
    # Seen in cells of 2 x 2 output pixels, this is a 3 x 3 convolution with stride 1.
    weights = jnp.asarray(layer["weights"]).reshape(depth, kernel, kernel, -1)
    weights = jnp.pad(weights, ((0, 0), (0, 6 - kernel), (0, 6 - kernel), (0, 0)))
    weights = weights.reshape(depth, 3, 2, 3, 2, -1).swapaxes(2, 3).reshape(depth, -1)
    products = (images.reshape(-1, depth) @ weights).reshape(count, side, side, -1)
    cells = sum(
        jnp.pad(part, ((0, 0), (y, 2 - y), (x, 2 - x), (0, 0)))
        for (y, x), part in zip(np.ndindex(3, 3), jnp.split(products, 9, axis=-1), strict=True)
    )
    pixels = jnp.reshape(cells, (count, side + 2, side + 2, 2, -1)).transpose(0, 1, 3, 2, 4)
    size = 2 * (side - 1) + kernel
    return pixels.reshape(count, 2 * side + 4, 2 * side + 4, -1)[:, :size, :size] + layer["bias"]


def _few_at_a_time(apply: Callable[[jax.Array], jax.Array], images: jax.Array) -> jax.Array:
    """Apply a layer in chunks, as a batch of large images would overflow a CPU's cache."""
    most = max(_PIXELS_AT_ONCE // images.shape[1] ** 2, 2)
    if len(images) <= most or jax.default_backend() != "cpu":
        return apply(images)
    count = max(size for size in range(1, most + 1) if len(images) % size == 0)
    groups = images.reshape(-1, count, *images.shape[1:])
    outputs = jax.lax.map(jax.checkpoint(apply, prevent_cse=False), groups)
    return outputs.reshape(-1, *outputs.shape[2:])


@dataclass(frozen=True)
class ConvVAE(VAE):
    channels: tuple[int, ...]
    kind: Literal["convolutions"] = "convolutions"

    def init(self, random: np.random.Generator) -> VAEWeights:
        down, flat = (self.colours, *self.channels), 4 * self.channels[-1]
        up = (flat, *reversed(down[:-1]))
        decoder = [new_dense(random, self.latents, flat)]
        for at, kernel in enumerate(_UP_KERNELS):
            overlap = kernel / 2 if at else 1  # this many inputs a side reach each output pixel
            layer = new_dense(random, up[at], kernel**2 * up[at + 1], math.sqrt(2) / overlap)
            decoder.append(layer | {"bias": layer["bias"][: up[at + 1]]})
        encoder: VAEEncoderWeights = {
            "layers": [
                new_dense(random, 16 * down[at], down[at + 1], RELU_GAIN) for at in range(4)
            ],
            "mean": new_dense(random, flat, self.latents),
            "log_variance": new_dense(random, flat, self.latents, 0.1),
        }
        return {"encoder": encoder, "decoder": decoder}

    def fitted_to(self, weights: VAEWeights, images: Array) -> VAEWeights:
        return weights

    def decode(self, weights: VAEWeights, latents: jax.Array) -> jax.Array:
        return self._decode(weights["decoder"], latents).reshape(-1, *self.shape)

    def _inputs(self, encoder: VAEEncoderWeights, images: Tensor) -> jax.Array:
        return jnp.asarray(images.reshape(len(images), -1), jnp.float32) * (1 / 255)

    def _features(self, encoder: VAEEncoderWeights, inputs: jax.Array) -> jax.Array:
        values = inputs.reshape(-1, *self.shape)
        for layer in encoder["layers"]:
            values = jax.nn.relu(_few_at_a_time(partial(convolve, layer), values))
        return values

    def _decode(self, decoder: list[Layer], latents: jax.Array) -> jax.Array:
        values = dense(decoder[0], latents)[:, None, None]
        for layer, kernel in zip(decoder[1:], _UP_KERNELS, strict=True):
            values = _few_at_a_time(partial(deconvolve, layer, kernel=kernel), values)
            values = jax.nn.sigmoid(values) if layer is decoder[-1] else jax.nn.relu(values)
        return values.reshape(len(latents), -1)
