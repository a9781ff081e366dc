"""The one encoder of images: patches that do not overlap.

Each layer merges a square of neighbouring cells, as a convolution whose stride equals its kernel
would. The pixels are put in nested order once, and from then on every layer is a reshape and one
matrix product, which a CPU trains far faster than a convolution.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from reverie.nets.layers import dense
from reverie.nets.types import ImageShape, Layer, Tensor

LEAK = 0.1  # so that no unit dies and leaves its weights without effect
LEAST_VARIANCE = 0.1  # of all the pixels together: one pixel that flickers has 0.25


class PatchEncoder(NamedTuple):
    image: ImageShape | None  # None has no layers and no features
    patches: tuple[int, ...]
    channels: tuple[int, ...]
    leak: float = LEAK  # the activation's slope below zero

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """The inputs and outputs of each layer."""
        if self.image is None:
            return []
        depths = self.image[2], *self.channels
        return [(side**2 * depths[at], depths[at + 1]) for at, side in enumerate(self.patches)]

    @property
    def features(self) -> int:
        if self.image is None:
            return 0
        height, width, colours = self.image
        return height * width // math.prod(self.patches) ** 2 * (colours, *self.channels)[-1]

    def nested(self, images: Tensor) -> Tensor:
        """A row for each image, in which the cells that each layer merges lie side by side."""
        (count, *sides, colours), patches = images.shape, self.patches
        levels, across = ((side // math.prod(patches), *reversed(patches)) for side in sides)
        split = images.reshape(count, *levels, *across[:-1], across[-1] * colours)
        pairs = ((1 + level, 1 + len(levels) + level) for level in range(len(levels)))
        return split.transpose(0, *itertools.chain(*pairs)).reshape(count, -1)

    def activate(self, values: jax.Array) -> jax.Array:
        return jax.nn.leaky_relu(values, self.leak) if self.leak else jax.nn.relu(values)

    def apply(self, layers: Sequence[Layer], pixels: Tensor) -> jax.Array:
        """The features of each row of nested and scaled pixels."""
        values = jnp.asarray(pixels)
        for layer in layers:
            values = self.activate(dense(layer, values))
        return values.reshape(len(pixels), -1)

    def mirrored(self, layers: Sequence[Layer], rows: jax.Array) -> jax.Array:
        """Decode each row into nested pixels, through layers in the opposite order."""
        values = rows
        for layer in layers[:-1]:
            values = self.activate(dense(layer, values))
        return dense(layers[-1], values).reshape(len(rows), -1)

    def unnested(self, rows: jax.Array) -> jax.Array:
        assert self.image is not None
        places = self.nested(np.arange(rows.shape[1]).reshape(1, *self.image))[0]
        return rows[:, np.argsort(places)].reshape(-1, *self.image)
