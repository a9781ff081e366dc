"""A variational autoencoder of images, the V of World Models, with two kinds of layers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, NotRequired, TypedDict

import jax
import jax.numpy as jnp
import numpy as np

from reverie.core.arrays import Array
from reverie.nets.encoder import LEAST_VARIANCE, PatchEncoder
from reverie.nets.layers import RELU_GAIN, dense, new_dense
from reverie.nets.types import ImageShape, Layer, Tensor

_UP_KERNELS = (5, 5, 6, 6)
_PIXELS_AT_ONCE = 1000


class VAEEncoderWeights(TypedDict):
    layers: list[Layer]
    mean: Layer
    log_variance: Layer
    average: NotRequired[Array]  # of the images, if the networks deal in differences from it


class VAEWeights(TypedDict):
    encoder: VAEEncoderWeights
    decoder: list[Layer]


@dataclass(frozen=True)
class VAE(ABC):
    size: tuple[int, int]
    colours: int
    latents: int

    @property
    def shape(self) -> ImageShape:
        return *self.size, self.colours

    def encode(self, encoder: VAEEncoderWeights, images: Tensor) -> tuple[jax.Array, jax.Array]:
        """The mean and log-variance of each image's latents, each (batch, latents)."""
        values = self._features(encoder, self._inputs(encoder, images))
        log_variance = jnp.clip(dense(encoder["log_variance"], values), -12, 4)
        return dense(encoder["mean"], values), log_variance

    def losses(
        self,
        weights: VAEWeights,
        images: Tensor,
        noise: Tensor,
        emphasis: float = 0,
        nats: float | None = None,
    ) -> tuple[jax.Array, jax.Array]:
        """Each image's summed squared error, with pixels in [0, 1], and its KL divergence.

        `emphasis` adds weight to a pixel by its squared distance from the batch's average there.
        With `nats`, that is the error of the average itself, so a small ball counts as a road does.
        """
        mean, log_variance = self.encode(weights["encoder"], images)
        decoded = self._decode(weights["decoder"], mean + noise * jnp.exp(log_variance / 2))
        wanted = self._inputs(weights["encoder"], images)
        errors, unusual = jnp.square(decoded - wanted), jnp.square(wanted - wanted.mean(axis=0))
        if emphasis:
            errors, unusual = (part * (1 + emphasis * unusual) for part in (errors, unusual))
        error = errors.sum(axis=1)
        if nats:
            error *= nats / jnp.maximum(unusual.sum(axis=1).mean(), LEAST_VARIANCE)
        return error, 0.5 * (mean**2 + jnp.exp(log_variance) - 1 - log_variance).sum(axis=1)

    @abstractmethod
    def init(self, random: np.random.Generator) -> VAEWeights: ...

    def fitted_to(self, weights: VAEWeights, images: Array) -> VAEWeights:
        """Set whatever is taken from the data before the first gradient step."""
        return weights

    @abstractmethod
    def decode(self, weights: VAEWeights, latents: jax.Array) -> jax.Array:
        """Images of (batch, height, width, channels), with pixels in about [0, 1]."""

    @abstractmethod
    def _inputs(self, encoder: VAEEncoderWeights, images: Tensor) -> jax.Array:
        """A row for each image, in the form that `_features` takes and `_decode` gives."""

    @abstractmethod
    def _features(self, encoder: VAEEncoderWeights, inputs: jax.Array) -> jax.Array: ...

    @abstractmethod
    def _decode(self, decoder: list[Layer], latents: jax.Array) -> jax.Array: ...


@dataclass(frozen=True)
class PatchVAE(VAE):
    """The default VAE: the patch encoder, and its mirror image."""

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


def _in_chunks(apply: Callable[[jax.Array], jax.Array], images: jax.Array) -> jax.Array:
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
    """The paper's VAE: four convolutions of stride 2 down from 64 x 64, and four transposed back.

    They are written as slices and matrix products, because XLA's own convolution gradients are very
    slow on a CPU.
    """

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

    def decode(self, weights: VAEWeights, latents: jax.Array) -> jax.Array:
        return self._decode(weights["decoder"], latents).reshape(-1, *self.shape)

    def _inputs(self, encoder: VAEEncoderWeights, images: Tensor) -> jax.Array:
        return jnp.asarray(images.reshape(len(images), -1), jnp.float32) * (1 / 255)

    def _features(self, encoder: VAEEncoderWeights, inputs: jax.Array) -> jax.Array:
        values = inputs.reshape(-1, *self.shape)
        for layer in encoder["layers"]:
            values = jax.nn.relu(_in_chunks(partial(convolve, layer), values))
        return values

    def _decode(self, decoder: list[Layer], latents: jax.Array) -> jax.Array:
        values = dense(decoder[0], latents)[:, None, None]
        for layer, kernel in zip(decoder[1:], _UP_KERNELS, strict=True):
            values = _in_chunks(partial(deconvolve, layer, kernel=kernel), values)
            values = jax.nn.sigmoid(values) if layer is decoder[-1] else jax.nn.relu(values)
        return values.reshape(len(latents), -1)
