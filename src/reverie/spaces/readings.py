"""The one place that decides what each part of an observation is, from its space and values."""

import math
from collections.abc import Mapping
from typing import Literal

import numpy as np
from gymnasium import spaces
from pydantic import TypeAdapter

from reverie.core.arrays import AnySpace, Array
from reverie.core.errors import InputError, plural, suggestion
from reverie.core.settings import Settings
from reverie.spaces.parts import (
    CHOICES,
    NUMERIC,
    KeyPath,
    Observations,
    as_planes,
    gather,
    is_text,
    label,
    parts_of,
    planes_shape,
)

Kind = Literal["image", "table", "codes", "numbers", "ignore"]

_SMALLEST_IMAGE, _SMALLEST_UNBOUNDED, _SMALLEST_GRID = 8, 16, 3  # the shorter side, in cells
_SMALL_GRID = 1024  # cells. A larger grid with several planes is taken for a picture.
_MOST_CODES, _LARGEST_CODE = 16, 31  # in each plane
_MOST_FORCED_CODES = 256
_MOST_ONE_HOT = 4096  # numbers. A larger grid of codes is drawn as an image.
_FEWEST_LEVELS = 32  # of a byte's 256, that the real values must cover under an image's scaling
_LARGE_MEAN, _LARGE_CONSTANT = 10_000, 100  # in deviations; and of a number that has not yet moved
_USUAL_RANGES = (0.0, 1.0), (-1.0, 1.0), (0.0, 255.0)


class Reading(Settings):
    """How one part of an observation is read. An agent stores those that it was trained with."""

    kind: Kind | Literal["text"]
    low: tuple[float, ...] = ()  # the values that black and white stand for in each plane of an
    high: tuple[float, ...] = ()  # image. Empty: the space's bounds.
    codes: tuple[tuple[int, ...], ...] = ()  # those of each plane that have a one-hot entry
    drawn: bool = False  # whether those entries are the channels of an image, and not numbers
    offset: tuple[float, ...] = ()  # taken from each number before it becomes a float32

    def pixel_range(self, space: AnySpace) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """The values that black and white stand for in an image."""
        assert isinstance(space, spaces.Box)
        if self.low:
            return self.low, self.high
        return (float(space.low.min()),), (float(space.high.max()),)

    def describe(self, space: AnySpace) -> str:
        shape = " x ".join(map(str, space.shape or ()))
        match self.kind:
            case "image":
                pairs = zip(*self.pixel_range(space), strict=True)
                ranges = dict.fromkeys(f"{low:.5g} to {high:.5g}" for low, high in pairs)
                source = "measured or set" if self.low else "its bounds"
                return f"a {shape} image, from {', '.join([*ranges][:4])} ({source})"
            case "codes":
                counts = ", ".join(str(len(plane)) for plane in self.codes[:8])
                form = "one-hot as an image" if self.drawn else "one-hot"
                return f"a {shape} grid of codes ({counts} by plane), {form}"
            case "table":
                return f"a {shape} table of numbers, each standardised"
            case "numbers":
                noun = "one-hot number" if isinstance(space, CHOICES) else "number"
                centred = ", centred as float32 is too coarse" if self.offset else ""
                return plural(spaces.flatdim(space), noun) + centred
            case "text":
                return "text, which is left out"
        return "left out, as observation.kind says"


READINGS: TypeAdapter[tuple[Reading, ...] | None] = TypeAdapter(tuple[Reading, ...] | None)
"""The stored form of an agent's readings. None stands for `declared`."""


def declared(space: AnySpace) -> tuple[Reading, ...]:
    """The readings that the space alone suggests. Agents of format 1 use these."""
    return tuple(_declared(path, part) for path, part in parts_of(space))


def _declared(path: KeyPath, part: AnySpace) -> Reading:
    if is_text(part):
        return Reading(kind="text")
    if not isinstance(part, NUMERIC):
        raise InputError(
            f"{label(path)} is a {type(part).__name__} space, which Reverie cannot learn from. Use "
            "Box, Discrete, MultiDiscrete or MultiBinary, or a Tuple or Dict of them."
        )
    if not isinstance(part, spaces.Box) or len(part.shape) < 2:
        return Reading(kind="numbers")
    scalable = part.is_bounded() and part.low.size and part.low.min() < part.high.max()
    return Reading(
        kind="image" if scalable and min(planes_shape(part)[:2]) >= _SMALLEST_IMAGE else "table"
    )


def decide(
    space: AnySpace,
    sample: Observations,
    kinds: Kind | Mapping[str, Kind] | None = None,
    given_range: tuple[float, float] | None = None,
    draw_codes: bool = False,
) -> tuple[Reading, ...]:
    """Choose each part's reading from a sample of real observations.

    `kinds` overrides the choice: for every Box with two or more axes, or for parts by their names.
    """
    parts, readings = dict(parts_of(space)), []
    names = {"/".join(map(str, path)): path for path in parts}
    if isinstance(kinds, Mapping):
        for name in kinds.keys() - names.keys():
            raise InputError(
                f"observation.kind.{name} names no part of {space}. {suggestion(name, names)}"
            )
        forced = {names[name]: kind for name, kind in kinds.items()}
    else:
        boxes = {path: part for path, part in parts.items() if isinstance(part, spaces.Box)}
        grids = [path for path, box in boxes.items() if len(box.shape) > 1]
        forced = dict.fromkeys(grids or parts, kinds) if kinds else {}

    for (path, part), plain in zip(parts.items(), declared(space), strict=True):
        kind = forced.get(path)
        if plain.kind == "text" or kind == "ignore":
            readings.append(plain if plain.kind == "text" else Reading(kind="ignore"))
        elif not isinstance(part, spaces.Box) or not part.low.size:
            if kind in ("image", "table"):
                raise InputError(f"observation.kind: {part} cannot be read as {kind}.")
            readings.append(plain)
        else:
            values = as_planes(gather(sample, path, part))
            match kind or _kind(part, values):
                case "image":
                    readings.append(_image(path, part, values, given_range))
                case "codes":
                    readings.append(_codes(path, part, values, draw_codes))
                case _:
                    offset = offset_for(gather(sample, path, part))
                    table = len(part.shape) > 1
                    readings.append(Reading(kind="table" if table else "numbers", offset=offset))
    return tuple(readings)


def offset_for(values: Array) -> tuple[float, ...]:
    """Centre numbers such as a longitude or a clock, whose changes a float32 would round away."""
    if np.can_cast(values.dtype, np.float32):
        return ()
    rows = values.reshape(len(values), -1).astype(float)
    low, middle, high = np.quantile(rows, [0.1, 0.5, 0.9], axis=0)
    least = np.where(low < high, np.maximum(_LARGE_MEAN * (high - low) / 3, 1), _LARGE_CONSTANT)
    offset = np.where(np.abs(middle) >= least, middle, 0)
    return tuple(offset.tolist()) if offset.any() else ()


def _kind(space: spaces.Box, values: Array) -> Kind:
    _, height, width, planes = values.shape
    side, low, high = min(height, width), float(values.min()), float(values.max())
    bounds = as_planes(np.stack([space.low, space.high]))
    cells_differ = (bounds != bounds[:, :1, :1]).any()
    if side < _SMALLEST_GRID or cells_differ:
        return "table"
    small = 1 < max(-low, high) <= _LARGEST_CODE or (low, high) == (-1, 1)
    few_cells = height * width <= _SMALL_GRID or planes == 1
    if small and few_cells and (values == np.rint(values)).all():
        counts = [len(np.unique(values[..., plane])) for plane in range(planes)]
        if 1 < max(counts) <= _MOST_CODES:
            return "codes"
    bounded = space.is_bounded() and space.low.min() < space.high.max()
    if side < (_SMALLEST_IMAGE if bounded else _SMALLEST_UNBOUNDED) or not (bounded or low < high):
        return "table"
    return "table" if space.dtype.itemsize > 1 and _looks_tabular(values) else "image"


def _looks_tabular(values: Array) -> bool:
    """Whether its columns or rows differ in their units, or neighbouring cells are unrelated."""
    _, height, width, planes = values.shape
    if height * width >= (4 * _SMALL_GRID if planes == 1 and height != width else _SMALL_GRID):
        return False
    values = values.astype(float)
    for others in (0, 1), (0, 2):
        sizes = np.abs(values).max(axis=others)
        varies = np.ptp(values, axis=0).max(axis=others[1] - 1) > 0
        if (varies & (sizes < sizes.max(axis=0) / _FEWEST_LEVELS)).any():
            return True
    spread = 2 * values.var(axis=(1, 2)).mean()
    roughness = max(np.square(np.diff(values, axis=axis)).mean() for axis in (1, 2))
    return roughness > 0.75 * spread and len(np.unique(values)) > 2 * _FEWEST_LEVELS


def _codes(path: KeyPath, space: spaces.Box, values: Array, draw: bool) -> Reading:
    low, high = float(space.low.min()), float(space.high.max())
    possible = [*range(math.ceil(low), math.floor(high) + 1)] if high - low < _MOST_CODES else []
    codes = [np.union1d(values[..., plane], possible) for plane in range(values.shape[-1])]
    if any(len(plane) > _MOST_FORCED_CODES or (plane != np.rint(plane)).any() for plane in codes):
        raise InputError(
            f"observation.kind: {label(path)} cannot be read as codes, which are whole numbers, "
            f"with at most {_MOST_FORCED_CODES} different ones in a plane."
        )
    entries = math.prod(values.shape[1:3]) * sum(len(plane) + 1 for plane in codes)
    drawn = values.shape[1] > 1 and (draw or entries > _MOST_ONE_HOT)
    return Reading(
        kind="codes", codes=tuple(tuple(map(int, plane)) for plane in codes), drawn=drawn
    )


def _image(
    path: KeyPath, space: spaces.Box, values: Array, given: tuple[float, float] | None
) -> Reading:
    if len(space.shape) not in (2, 3, 4):
        raise InputError(
            f"observation.kind: {label(path)} is no image, which has two to four axes."
        )
    planes, bounds = values.shape[-1], (float(space.low.min()), float(space.high.max()))
    ranges = [given or _range(values, bounds)] * planes
    if not given and space.dtype.itemsize > 1:  # a plane of depths may lie beside colours
        by_plane = [_range(values[..., plane], ranges[0]) for plane in range(planes)]
        spans = [high - low for low, high in by_plane]
        ranges = by_plane if min(spans) < max(spans) / _FEWEST_LEVELS else ranges
    if not all(0 < high - low < math.inf for low, high in ranges):
        raise InputError(f"{label(path)} has no bounds and no contrast. Set observation.range.")
    if set(ranges) == {bounds}:
        return Reading(kind="image")
    return Reading(
        kind="image", low=tuple(low for low, _ in ranges), high=tuple(high for _, high in ranges)
    )


def _range(values: Array, bounds: tuple[float, float]) -> tuple[float, float]:
    """The bounds, unless they would clip the real values or leave them too few levels."""
    low, high = float(values.min()), float(values.max())
    if values.dtype.kind in "iu" and values.itemsize > 1:
        # Depth cameras mark a missing value with 0 or with the largest number.
        valid = values[(values != 0) & (values != bounds[0]) & (values != bounds[1])]
        if valid.size and valid.min() < valid.max():
            low, high = float(valid.min()), float(valid.max())
    if low == high:
        return bounds
    for start, stop in bounds, *_USUAL_RANGES:
        slack = (stop - start) / 20
        holds = start - slack <= low and high <= stop + slack
        if holds and 255 * (high - low) >= _FEWEST_LEVELS * (stop - start):
            return start, stop
    margin = (high - low) / 2  # for values that random play did not reach
    return max(low - margin, 0) if low >= 0 else low - margin, high + margin
