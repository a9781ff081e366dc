"""Observations of any supported space, as at most one image and one vector."""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Annotated, Any, Self

import numpy as np
from gymnasium import spaces
from pydantic import BeforeValidator, Field, model_validator

from reverie.arrays import AnySpace, Array, Columns
from reverie.errors import InputError
from reverie.settings import Count, Settings, Share

Observations = Sequence[Any] | Array
KeyPath = tuple[str | int, ...]  # where a part lies inside Dict and Tuple spaces
Side = Annotated[Count, Field(le=1024)]
Region = tuple[Share, Share, Share, Share]

_SMALLEST_IMAGE = 8  # a grid with a shorter side than this is treated as a vector
_BLOCK = 8  # rows or columns that one matrix product resizes to
_CHOICES = spaces.Discrete, spaces.MultiDiscrete
_HALF = 0.502  # so that an exact half rounds up in any runtime, whatever its order of adding
_LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)


def _square(size: object) -> object:
    return size if isinstance(size, list | tuple) else (size, size)


class ObservationSettings(Settings):
    """What is done to images before the agent sees them."""

    size: Annotated[tuple[Side, Side], BeforeValidator(_square)] = (64, 64)
    """Images are resized to [height, width], or to a square with this side."""
    crop: Region = (0, 0, 1, 1)
    """The part of an image that is kept: [top, left, bottom, right], as fractions."""
    grey: bool = False
    """Turn colour images grey."""
    masks: tuple[Region, ...] = ()
    """Parts of the resized image to black out, each [top, left, bottom, right] as fractions."""

    @model_validator(mode="after")
    def _regions_have_area(self) -> Self:
        for top, left, bottom, right in (self.crop, *self.masks):
            if top >= bottom or left >= right:
                raise ValueError(
                    "observation.crop and observation.masks are [top, left, bottom, right] with "
                    f"top < bottom and left < right, not {[top, left, bottom, right]}."
                )
        return self


class ObservationCodec:
    """Images are resized and stacked as channels of `image`. The rest is joined in `vector`."""

    def __init__(self, space: AnySpace, settings: ObservationSettings) -> None:
        self.space, self.settings = space, settings
        self._images: list[tuple[KeyPath, _Image]] = []
        self._vectors: list[tuple[KeyPath, AnySpace]] = []
        for path, part in parts_of(space):
            if isinstance(part, spaces.Box) and _channel_axes(part) is not None:
                self._images.append((path, _Image(part, settings)))
            else:
                self._vectors.append((path, part))
        self.channels = sum(image.channels for _, image in self._images)
        self._unmasked = np.ones((*settings.size, self.channels), np.uint8)
        for region in settings.masks:
            top, left, bottom, right = np.multiply(region, 2 * settings.size)
            self._unmasked[int(top) : math.ceil(bottom), int(left) : math.ceil(right)] = 0
        self.vector_size = sum(spaces.flatdim(part) for _, part in self._vectors)
        if not self.channels and not self.vector_size:
            raise InputError(f"The observation space {space} is empty.")

    @property
    def image_shape(self) -> tuple[int, int, int] | None:
        return (*self.settings.size, self.channels) if self.channels else None

    def __str__(self) -> str:
        height, width = self.settings.size
        image = [f"a {height} x {width} x {self.channels} image"] * bool(self.channels)
        return " and ".join(image + [f"{self.vector_size} numbers"] * bool(self.vector_size))

    def blank(self) -> Columns:
        """One encoded observation, all zeros."""
        image = np.zeros((1, *self.settings.size, self.channels), np.uint8)
        vector = np.zeros((1, self.vector_size), np.float32)
        parts: Columns = {"image": image, "vector": vector}
        return {name: part for name, part in parts.items() if part.size}

    def encode(self, observations: Observations) -> Columns:
        return self.joined(functools.partial(_gather, observations))

    def joined(self, part: Callable[[KeyPath, AnySpace], Any], xp: ModuleType = np) -> Columns:
        """Encode the batches that `part` gives, unchecked. With JAX as `xp` it can be traced."""
        encoded = {}
        if self._images:
            parts = [image(part(path, image.space), xp) for path, image in self._images]
            frames = xp.concatenate(parts, axis=-1) if len(parts) > 1 else parts[0]
            encoded["image"] = frames * self._unmasked  # a copy, as a game may reuse its buffer
        if self._vectors:
            parts = [flat(part(path, space), space, xp) for path, space in self._vectors]
            encoded["vector"] = xp.concatenate(parts, axis=-1, dtype=np.float32)
        return encoded


class BadObservation(InputError):
    """An observation that does not fit its space, or is not finite."""


def parts_of(space: AnySpace, path: KeyPath = ()) -> Iterator[tuple[KeyPath, AnySpace]]:
    match space:
        case spaces.Dict():
            for key, part in space.items():
                yield from parts_of(part, (*path, key))
        case spaces.Tuple():
            for index, part in enumerate(space.spaces):
                yield from parts_of(part, (*path, index))
        case spaces.Box() | spaces.Discrete() | spaces.MultiDiscrete() | spaces.MultiBinary():
            yield path, space
        case _:
            raise InputError(
                f"{_label(path)} is a {type(space).__name__} space, which Reverie cannot learn "
                "from. Use Box, Discrete, MultiDiscrete or MultiBinary, or a Tuple or Dict of them."
            )


def _label(path: KeyPath) -> str:
    return "The observation" + "".join(f"[{key!r}]" for key in path)


def _gather(observations: Observations, path: KeyPath, space: AnySpace) -> Array:
    try:
        if path:
            observations = [functools.reduce(operator.getitem, path, one) for one in observations]
        values = np.asarray(observations)
    except (LookupError, TypeError, ValueError):
        raise BadObservation(
            f"{_label(path)} is missing or ragged; it should be {space}."
        ) from None
    if values.shape[1:] != space.shape or values.dtype.kind not in "biuf":
        raise BadObservation(
            f"{_label(path)} is {values.dtype} with shape {values.shape[1:]}; it should be {space}."
        )
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise BadObservation(f"{_label(path)} contains NaN or infinity.")
    if isinstance(space, _CHOICES):
        choices = values - space.start
        if (choices < 0).any() or (choices >= _sizes(space)).any():
            raise BadObservation(f"An observation lies outside {space}.")
    return values


def _sizes(space: spaces.Discrete[Any] | spaces.MultiDiscrete[Any]) -> Any:
    return space.n if isinstance(space, spaces.Discrete) else space.nvec


def flat(values: Any, space: AnySpace, xp: ModuleType) -> Any:
    values = values.reshape(len(values), -1)
    if not isinstance(space, _CHOICES):
        return values
    groups = enumerate(zip(np.ravel(space.start), np.ravel(_sizes(space)), strict=True))
    bits = [values[:, at : at + 1] == start + np.arange(size) for at, (start, size) in groups]
    return xp.concatenate(bits, axis=1)


def _channel_axes(space: spaces.Box) -> tuple[int, ...] | None:
    """The axes that are not height and width, or None if the space is not an image."""
    shape, rank = space.shape, len(space.shape)
    if rank not in (2, 3, 4) or not space.is_bounded() or space.low.min() == space.high.max():
        return None
    channels_last = rank > 2 and shape[-1] <= shape[-3] and shape[-1] < shape[-2]
    sides = (rank - 3, rank - 2) if channels_last else (rank - 2, rank - 1)
    if min(shape[axis] for axis in sides) < _SMALLEST_IMAGE:
        return None
    return tuple(axis for axis in range(rank) if axis not in sides)


def _bands(pixels: int, start: float, stop: float, size: int) -> list[tuple[slice, Array]]:
    """Averaging by area, of the part between two fractions, into `size` pixels.

    As one matrix that would be mostly zeros, so it comes in blocks, each with the pixels it reads.
    """
    edges = np.linspace(start * pixels, stop * pixels, size + 1)[:, None]
    overlap = np.diff(np.clip(edges - np.arange(pixels), 0, 1), axis=0)
    matrix, bands = (overlap / overlap.sum(axis=1, keepdims=True)).astype(np.float32), []
    for block in np.split(matrix, range(_BLOCK, size, _BLOCK)):
        used = np.flatnonzero(block.any(axis=0))
        band = slice(used[0], used[-1] + 1)
        bands.append((band, block[:, band].copy()))
    return bands


class _Image:
    """Turns images of one space into bytes of shape (height, width, channels)."""

    def __init__(self, space: spaces.Box, settings: ObservationSettings) -> None:
        self.space = space
        axes = _channel_axes(space) or ()
        sides = [axis for axis in range(len(space.shape)) if axis not in axes]
        height, width = (space.shape[axis] for axis in sides)
        self._channels_last = [0, *(axis + 1 for axis in (*sides, *axes))]
        self._low = np.float32(space.low.min())
        self._gain = np.float32(255 / (float(space.high.max()) - float(self._low)))
        planes = math.prod(space.shape[axis] for axis in axes)
        grey = settings.grey and bool(axes) and space.shape[axes[-1]] == 3
        self.channels = planes // 3 if grey else planes
        self._shape = *settings.size, self.channels
        top, left, bottom, right = settings.crop
        self._rows = _bands(height, top, bottom, settings.size[0])
        # These act on a row's interleaved channels, as transposing would cost more than all else.
        mixing = np.kron(np.eye(self.channels, dtype=np.float32), _LUMA if grey else np.float32(1))
        self._columns = [
            (slice(band.start * planes, band.stop * planes), np.kron(block.T, mixing))
            for band, block in _bands(width, left, right, settings.size[1])
        ]
        self._ready = (
            space == spaces.Box(0, 255, self._shape, np.uint8)
            and settings.crop == (0, 0, 1, 1)
            and axes == (2,)
        )

    def __call__(self, images: Array, xp: ModuleType) -> Array:
        if self._ready and images.dtype == np.uint8:
            return images
        images = images.transpose(self._channels_last)
        images = images.reshape(*images.shape[:2], -1)
        rows = xp.concatenate(
            [xp.matmul(block, images[:, band].astype(np.float32)) for band, block in self._rows], 1
        )
        pixels = xp.concatenate([rows[..., band] @ block for band, block in self._columns], axis=2)
        pixels = xp.clip((pixels - self._low) * self._gain + _HALF, 0, 255)
        return pixels.astype(np.uint8).reshape(-1, *self._shape)
