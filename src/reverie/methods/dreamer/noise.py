"""Random numbers for drawing latents."""

import math

import numpy as np

from reverie.core.arrays import Array


class ExponentialNoise:
    """A draw is a random stretch of one pool, as fresh numbers cost a tenth of an update."""

    def __init__(self, random: np.random.Generator, shape: tuple[int, ...]) -> None:
        self._random, self._shape, self._size = random, shape, math.prod(shape)
        self._pool = random.standard_exponential(2 * self._size, np.float32) + np.float32(1e-20)

    def draw(self) -> Array:
        start = self._random.integers(self._size)
        return self._pool[start : start + self._size].reshape(self._shape)
