"""Cropping, resizing and scaling images, with matrix products that JAX can trace too."""

import math
from types import ModuleType

import numpy as np

from reverie.core.arrays import Array
from reverie.core.errors import InputError
from reverie.spaces.observation_settings import ObservationSettings

_BLOCK = 8  # rows or columns that one matrix product resizes to
_HALF = 0.502  # so that an exact half rounds up in any runtime, whatever its order of adding
_LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)
_LONGEST_SIDE, _MOST_ENTRIES = 8192, 2**26


class ImageCodec:
    """Turns (batch, height, width, planes) into bytes of the size that the settings give.

    `low` and `high` stand for black and white: one number, or one for each plane.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        low: tuple[float, ...],
        high: tuple[float, ...],
        settings: ObservationSettings,
        colour: bool,
        clip_first: bool,
    ) -> None:
        (height, width, planes), grey = shape, settings.grey and colour
        self.channels = planes // 3 if grey else planes
        self._shape = *settings.size, self.channels
        entries = max(width, settings.size[1]) * planes * _BLOCK * self.channels
        entries = max(entries, 4 * math.prod(self._shape))
        if max(height, width) > _LONGEST_SIDE or entries > _MOST_ENTRIES:
            raise InputError(
                f"An image of {height} x {width} x {planes} is too large to resize to "
                f"{list(settings.size)}. If it is no picture, set observation.kind=table."
            )
        self._low = np.array(low, np.float32)
        self._gain = (255 / (np.array(high) - self._low.astype(float))).astype(np.float32)
        # Clipping before resizing keeps a value far out of range from colouring its neighbours.
        self._clip_first = clip_first

        top, left, bottom, right = settings.crop
        self._rows = _bands(height, top, bottom, settings.size[0])
        # These act on a row's interleaved channels, as transposing would cost more than all else.
        mixing = np.kron(np.eye(self.channels, dtype=np.float32), _LUMA if grey else np.float32(1))
        self._columns = [
            (slice(band.start * planes, band.stop * planes), np.kron(block.T, mixing))
            for band, block in _bands(width, left, right, settings.size[1])
        ]
        self._ready = (shape, low, high, settings.crop) == (self._shape, (0,), (255,), (0, 0, 1, 1))

    def __call__(self, images: Array, xp: ModuleType) -> Array:
        if self._ready and images.dtype == np.uint8:
            return images
        if self._clip_first:
            images = xp.clip((images.astype(np.float32) - self._low) * self._gain, 0, 255)
        images = images.reshape(*images.shape[:2], -1)
        rows = xp.concatenate(
            [xp.matmul(block, images[:, band].astype(np.float32)) for band, block in self._rows], 1
        )
        pixels = xp.concatenate([rows[..., band] @ block for band, block in self._columns], axis=2)
        if not self._clip_first:
            pixels = (pixels - self._low[0]) * self._gain[0]
        return xp.clip(pixels + _HALF, 0, 255).astype(np.uint8).reshape(-1, *self._shape)


def _bands(pixels: int, start: float, stop: float, size: int) -> list[tuple[slice, Array]]:
    """The matrix that resizes by area, from the part between two fractions to `size` pixels.

    It is mostly zeros, so it is returned in blocks, each with the slice of pixels that it reads.
    """
    edges = np.linspace(start * pixels, stop * pixels, size + 1)[:, None]
    overlap = np.diff(np.clip(edges - np.arange(pixels), 0, 1), axis=0)
    matrix, bands = (overlap / overlap.sum(axis=1, keepdims=True)).astype(np.float32), []
    for block in np.split(matrix, range(_BLOCK, size, _BLOCK)):
        used = np.flatnonzero(block.any(axis=0))
        band = slice(used[0], used[-1] + 1)
        bands.append((band, block[:, band].copy()))
    return bands
