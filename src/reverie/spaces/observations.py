"""Observations of any supported space, as at most one image and one vector."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from types import ModuleType
from typing import Any

import numpy as np
from gymnasium import spaces

from reverie.core.arrays import AnySpace, Array, Columns
from reverie.core.errors import InputError, plural
from reverie.spaces.images import ImageCodec
from reverie.spaces.observation_settings import ObservationSettings
from reverie.spaces.parts import (
    CHOICES,
    NUMERIC,
    KeyPath,
    Observations,
    as_planes,
    channel_axes,
    gather,
    is_text,
    label,
    parts_of,
    planes_shape,
    sizes,
)
from reverie.spaces.readings import Reading, declared

_Encode = Callable[[Array, ModuleType], Array]
_MOST_NUMBERS = 2**24


class ObservationCodec:
    """Images are resized and stacked as channels of `image`. The rest is joined in `vector`.

    There is a reading for each part of the space. With none, the space alone decides. The vector
    ends in `history_size` zeros, where an `ActionHistory` puts the agent's last actions.
    """

    def __init__(
        self,
        space: AnySpace,
        settings: ObservationSettings,
        readings: Sequence[Reading] | None = None,
        history_size: int = 0,
    ) -> None:
        self.space, self.history_size = space, history_size
        self.readings = declared(space) if readings is None else tuple(readings)
        self._images: list[tuple[KeyPath, AnySpace, _Encode]] = []
        self._vectors: list[tuple[KeyPath, AnySpace, _Encode]] = []
        self.channels = self.vector_size = 0
        self.places: dict[KeyPath, tuple[str, slice, Reading]] = {}  # in which column, and where
        parts = dict(parts_of(space))
        fitting = map(_reading_fits, self.readings, parts.values())
        if len(parts) != len(self.readings) or not all(fitting):
            kinds = ", ".join(reading.kind for reading in self.readings)
            raise InputError(
                f"The agent reads its observation as {kinds}, which {space} cannot be."
            )
        self.settings = settings = _fit_image_size(settings, parts.values(), self.readings)
        for (path, part), reading in zip(parts.items(), self.readings, strict=True):
            self._add(path, part, reading)
        texts = [path for path, part in parts.items() if is_text(part)]
        if texts and not (self.channels or self.vector_size):
            raise InputError(
                f"{label(texts[0])} is a Text space, and there is nothing else to learn from. Turn "
                "it into numbers in a wrapper."
            )
        if not 0 < self.channels * math.prod(settings.size) + self.vector_size <= _MOST_NUMBERS:
            amount = "too large" if self.channels or self.vector_size else "empty"
            raise InputError(f"The observation space {space} is {amount}. Change it in a wrapper.")
        self.vector_size += history_size
        self._unmasked = np.ones((*settings.size, self.channels), np.uint8)
        for region in settings.masks:
            top, left, bottom, right = np.multiply(region, 2 * settings.size)
            self._unmasked[int(top) : math.ceil(bottom), int(left) : math.ceil(right)] = 0

    def _add(self, path: KeyPath, part: AnySpace, reading: Reading) -> None:
        channels, numbers = self.channels, self.vector_size
        if reading.kind in ("numbers", "table"):
            offset = np.array(reading.offset)

            def numbers_of(values: Array, xp: ModuleType) -> Array:
                rows = flat(values, part, xp)
                return rows - offset if offset.size and xp is np else rows

            self._vectors.append((path, part, numbers_of))
            self.vector_size += spaces.flatdim(part)
        elif reading.kind == "image":
            shape, axes = part.shape or (), channel_axes(part.shape or ())
            low, high = reading.pixel_range(part)
            colour = bool(axes) and shape[axes[-1]] == 3
            image = ImageCodec(
                planes_shape(part), low, high, self.settings, colour, bool(reading.low)
            )
            self._images.append((path, part, lambda values, xp: image(as_planes(values), xp)))
            self.channels += image.channels
        elif reading.kind == "codes":
            codes = _OneHot(reading.codes)
            shape = *planes_shape(part)[:2], codes.planes
            if reading.drawn:
                image = ImageCodec(shape, (0,), (1,), self.settings, colour=False, clip_first=False)
                self._images.append((path, part, lambda values, xp: image(codes(values, xp), xp)))
                self.channels += image.channels
            else:
                self._vectors.append(
                    (path, part, lambda values, xp: codes(values, xp).reshape(len(values), -1))
                )
                self.vector_size += math.prod(shape)
        if self.channels > channels:
            self.places[path] = "image", slice(channels, self.channels), reading
        elif self.vector_size > numbers:
            self.places[path] = "vector", slice(numbers, self.vector_size), reading

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle only the arguments, as the resizing matrices are many times their size."""
        return ObservationCodec, (self.space, self.settings, self.readings, self.history_size)

    @property
    def image_shape(self) -> tuple[int, int, int] | None:
        return (*self.settings.size, self.channels) if self.channels else None

    @property
    def observed_size(self) -> int:
        """The numbers of `vector` that come from the environment."""
        return self.vector_size - self.history_size

    @property
    def offset(self) -> Array:
        """What is subtracted from the environment's numbers before they go into `vector`."""
        offset = np.zeros(self.vector_size)
        for _, place, reading in self.places.values():
            if reading.offset:
                offset[place] = reading.offset
        return offset

    def with_offset(self, offset: Array) -> "ObservationCodec":
        readings = []
        for (path, _), reading in zip(parts_of(self.space), self.readings, strict=True):
            if reading.kind in ("numbers", "table"):
                values = offset[self.places[path][1]] if path in self.places else offset[:0]
                kept = tuple(values.tolist()) if values.any() else ()
                reading = reading.model_copy(update={"offset": kept})
            readings.append(reading)
        return ObservationCodec(self.space, self.settings, readings, self.history_size)

    @property
    def used_parts(self) -> dict[KeyPath, AnySpace]:
        used = {path for path, *_ in self._images + self._vectors}
        return {path: part for path, part in parts_of(self.space) if path in used}

    def __str__(self) -> str:
        height, width = self.settings.size
        image = f"a {height} x {width} x {self.channels} image" if self.channels else ""
        vector = plural(self.observed_size, "number") if self.observed_size else ""
        last = plural(self.settings.last_actions, "last action") if self.history_size else ""
        return " and ".join(filter(None, [image, vector, last]))

    def explained(self) -> list[str]:
        """A sentence for each part, which says how it is read."""
        return [
            f"{label(path)} is read as {reading.describe(part)}."
            for (path, part), reading in zip(parts_of(self.space), self.readings, strict=True)
        ]

    def blank(self) -> Columns:
        """One encoded observation, all zeros."""
        image = np.zeros((1, *self.settings.size, self.channels), np.uint8)
        vector = np.zeros((1, self.vector_size), np.float32)
        parts: Columns = {"image": image, "vector": vector}
        return {name: part for name, part in parts.items() if part.size}

    def encode(self, observations: Observations) -> Columns:
        return self.joined(functools.partial(gather, observations))

    def joined(self, part: Callable[[KeyPath, AnySpace], Any], xp: ModuleType = np) -> Columns:
        """Encode the batches that `part` gives, unchecked.

        With JAX as `xp` it can be traced. JAX has no doubles, so the caller subtracts any offsets.
        """
        encoded = {}
        if self._images:
            parts = [encode(part(path, space), xp) for path, space, encode in self._images]
            frames = xp.concatenate(parts, axis=-1) if len(parts) > 1 else parts[0]
            encoded["image"] = frames * self._unmasked  # a copy, as a game may reuse its buffer
        if self.vector_size:
            parts = [encode(part(path, space), xp) for path, space, encode in self._vectors]
            if self.history_size:
                rows = len(parts[0] if parts else encoded["image"])
                parts.append(xp.zeros((rows, self.history_size), np.float32))
            encoded["vector"] = xp.concatenate(parts, axis=-1, dtype=np.float32)
        return encoded


def _fit_image_size(
    settings: ObservationSettings, parts: Iterable[AnySpace], readings: Sequence[Reading]
) -> ObservationSettings:
    """Settle the image size, so that an agent keeps it in an environment with other images."""
    sides = [
        planes_shape(part)[:2]
        for part, reading in zip(parts, readings, strict=True)
        if reading.kind == "image" or reading.drawn
    ]
    if settings.enlarge or not sides:
        return settings
    cropped = np.max(sides, axis=0) * np.subtract(settings.crop[2:], settings.crop[:2])
    size = np.clip(np.rint(cropped), 1, settings.size).astype(int)
    return settings.model_copy(update={"size": tuple(size.tolist()), "enlarge": True})


def _reading_fits(reading: Reading, part: AnySpace) -> bool:
    if reading.offset and not (
        reading.kind in ("numbers", "table")
        and len(reading.offset) == spaces.flatdim(part)
        and np.isfinite(reading.offset).all()
    ):
        return False
    if reading.kind not in ("image", "codes"):
        return reading.kind in ("text", "ignore") or isinstance(part, NUMERIC)
    if not isinstance(part, spaces.Box) or not part.low.size:
        return False
    planes = planes_shape(part)[2]
    if reading.kind == "codes":
        entries = planes * sum(map(len, reading.codes))
        return len(reading.codes) == planes and entries <= _MOST_NUMBERS
    low, high = reading.pixel_range(part)
    fits = len(part.shape) in (2, 3, 4) and len(low) == len(high) == (planes if reading.low else 1)
    return fits and all(0 < b - a < math.inf for a, b in zip(low, high, strict=True))


def flat(values: Array, space: AnySpace, xp: ModuleType) -> Array:
    values = values.reshape(len(values), -1)
    if not isinstance(space, CHOICES):
        return values
    groups = enumerate(zip(np.ravel(space.start), np.ravel(sizes(space)), strict=True))
    bits = [values[:, at : at + 1] == start + np.arange(size) for at, (start, size) in groups]
    return xp.concatenate(bits, axis=1)


class _OneHot:
    """Encodes a grid of codes with a plane for each known code.

    Each input plane gets one more for unknown codes. Its value grows with the code, so that those
    stay apart too.
    """

    def __init__(self, codes: tuple[tuple[int, ...], ...]) -> None:
        self._codes = np.concatenate(codes).astype(np.float32)
        self._sources = np.repeat(np.arange(len(codes)), [len(plane) for plane in codes])
        self._owners = (self._sources[:, None] == np.arange(len(codes))).astype(np.float32)
        self.planes = len(self._codes) + len(codes)

    def __call__(self, grids: Array, xp: ModuleType) -> Array:
        values = as_planes(grids).astype(np.float32)
        known = (values[..., self._sources] == self._codes).astype(np.float32)
        others = (1 - known @ self._owners) * (0.5 + 0.5 * values / (xp.abs(values) + 16))
        return xp.concatenate([known, others], axis=-1)
