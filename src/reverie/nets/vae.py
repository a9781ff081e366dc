"""V: a variational autoencoder over patches that do not overlap.

Each layer merges a square of neighbouring cells, as a convolution whose stride equals its kernel
would. The pixels are put in nested order once, and from then on every layer is a reshape and one
matrix product, which a CPU trains far faster than a convolution.
"""

import itertools
import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from reverie.arrays import Array, Tree
from reverie.nets.layers import dense, new_dense

_RELU_GAIN = math.sqrt(2)


@dataclass(frozen=True)
class PatchVAE:
    size: int
    colours: int
    patches: tuple[int, ...]
    channels: tuple[int, ...]
    hidden: int
    latents: int

    @property
    def _cells(self) -> int:
        """Along one side, after the last merge."""
        return self.size // math.prod(self.patches)

    def new(self, random: np.random.Generator) -> Tree:
        below = (self.colours, *self.channels)
        shapes = [(patch**2 * below[at], below[at + 1]) for at, patch in enumerate(self.patches)]
        shapes.append((self._cells**2 * self.channels[-1], self.hidden))
        encoder = [new_dense(random, *shape, _RELU_GAIN) for shape in shapes]
        shapes.append((self.hidden, self.latents))
        return {
            "encoder": {
                "average": np.zeros(self.size**2 * self.colours, np.float32),
                "layers": encoder,
                "mean": new_dense(random, self.hidden, self.latents),
                "log_variance": new_dense(random, self.hidden, self.latents, 0.1),
            },
            "decoder": [
                new_dense(random, narrow, wide, _RELU_GAIN if at else 0.1)
                for at, (wide, narrow) in reversed(list(enumerate(shapes)))
            ],
        }

    def centred_on(self, weights: Tree, images: Array) -> Tree:
        """Have the networks deal in differences from these images' average."""
        average = self._nested(images.mean(axis=0, keepdims=True, dtype=np.float32))[0] / 255
        return weights | {"encoder": weights["encoder"] | {"average": np.asarray(average)}}

    def encode(self, encoder: Tree, images: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The mean and log-variance of each image's latents."""
        values = self._inputs(encoder, images)
        for layer in encoder["layers"]:
            values = jax.nn.relu(dense(layer, values))
        log_variance = jnp.clip(dense(encoder["log_variance"], values), -12, 4)
        return dense(encoder["mean"], values), log_variance

    def losses(
        self, weights: Tree, images: jax.Array, noise: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Each image's summed squared error, with pixels in [0, 1], and its KL divergence."""
        mean, log_variance = self.encode(weights["encoder"], images)
        decoded = self._decode(weights["decoder"], mean + noise * jnp.exp(log_variance / 2))
        error = jnp.square(decoded - self._inputs(weights["encoder"], images)).sum(axis=1)
        return error, 0.5 * (mean**2 + jnp.exp(log_variance) - 1 - log_variance).sum(axis=1)

    def _decode(self, decoder: Tree, latents: jax.Array) -> jax.Array:
        values = latents
        for layer in decoder[:-1]:
            values = jax.nn.relu(dense(layer, values))
        return dense(decoder[-1], values).reshape(len(latents), -1)

    def _inputs(self, encoder: Tree, images: jax.Array) -> jax.Array:
        pixels = self._nested(images).astype(jnp.float32) * (1 / 255)
        return pixels - jax.lax.stop_gradient(encoder["average"])

    def _nested(self, images: jax.Array | Array) -> jax.Array | Array:
        """Reorder pixels so that, at every level, the cells to be merged lie side by side."""
        levels = (self._cells, *reversed(self.patches))
        split = images.reshape(-1, *levels, *levels[:-1], levels[-1] * self.colours)
        pairs = ((1 + level, 1 + len(levels) + level) for level in range(len(levels)))
        return split.transpose(0, *itertools.chain(*pairs)).reshape(len(images), -1)
