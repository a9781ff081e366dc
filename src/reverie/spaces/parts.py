"""The parts of a space: what lies at the ends of its Dicts and Tuples."""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from reverie.core.arrays import AnySpace, Array
from reverie.core.errors import InputError

Observations = Sequence[Any] | Array
KeyPath = tuple[str | int, ...]  # where a part lies inside Dict and Tuple spaces

CHOICES = spaces.Discrete, spaces.MultiDiscrete
NUMERIC = spaces.Box, spaces.MultiBinary, *CHOICES
_LARGEST = float(np.finfo(np.float32).max)


class BadObservation(InputError):
    """An observation that does not fit its space, or is not finite."""


def children(space: "spaces.Dict | spaces.Tuple[Any]") -> Iterable[tuple[Any, AnySpace]]:
    return space.items() if isinstance(space, spaces.Dict) else enumerate(space)


def assemble(space: AnySpace, leaf: Callable[[KeyPath, AnySpace], Any], path: KeyPath = ()) -> Any:
    """Nested dicts and tuples like the space's, with `leaf(path, part)` for each of its parts."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return leaf(path, space)
    values = {key: assemble(part, leaf, (*path, key)) for key, part in children(space)}
    return values if isinstance(space, spaces.Dict) else tuple(values.values())


def clip_to(box: spaces.Box, values: Array) -> Array:
    """The nearest values that the Box contains."""
    values = values if np.issubdtype(box.dtype, np.floating) else np.rint(values)
    return np.asarray(np.clip(values, box.low, box.high), box.dtype)


def parts_of(space: AnySpace, path: KeyPath = ()) -> Iterator[tuple[KeyPath, AnySpace]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in children(space):
            yield from parts_of(part, (*path, key))
    else:
        yield path, space


def part_of(value: Any, path: KeyPath) -> Any:
    return functools.reduce(operator.getitem, path, value)


def is_text(space: AnySpace) -> bool:
    """This goes by dtype, as some packages, such as MiniGrid, have their own class for text."""
    return space.dtype is not None and np.dtype(space.dtype).kind == "U"


def label(path: KeyPath) -> str:
    return "The observation" + "".join(f"[{key!r}]" for key in path)


def sizes(space: "spaces.Discrete[Any] | spaces.MultiDiscrete[Any]") -> Array:
    return np.asarray(space.n if isinstance(space, spaces.Discrete) else space.nvec)


def gather(observations: Observations, path: KeyPath, space: AnySpace) -> Array:
    """Stack one part of each observation, and check it against its space."""
    try:
        values = np.asarray([part_of(one, path) for one in observations] if path else observations)
    except (LookupError, TypeError, ValueError):
        raise BadObservation(f"{label(path)} is missing or ragged; it should be {space}.") from None
    if values.shape[1:] != space.shape or values.dtype.kind not in "biuf":
        raise BadObservation(
            f"{label(path)} is {values.dtype} with shape {values.shape[1:]}; it should be {space}."
        )
    if values.dtype.kind == "f":
        finite = np.abs(values) <= _LARGEST if values.itemsize > 4 else np.isfinite(values)
        if not finite.all():
            raise BadObservation(f"{label(path)} contains NaN or infinity, or overflows a float32.")
    if isinstance(space, CHOICES):
        choices = values - space.start
        if (choices < 0).any() or (choices >= sizes(space)).any():
            raise BadObservation(f"An observation lies outside {space}.")
    return values


def channel_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The axes of a grid with two to four axes, other than its height and width."""
    rank = len(shape)
    channels_last = rank > 2 and shape[-1] <= shape[-3] and shape[-1] < shape[-2]
    sides = (rank - 3, rank - 2) if channels_last else (rank - 2, rank - 1)
    return tuple(axis for axis in range(rank) if axis not in sides)


def as_planes(grids: Array) -> Array:
    """A batch of grids as (batch, height, width, planes). Any other shape is one row."""
    shape = grids.shape[1:]
    if len(shape) not in (2, 3, 4):
        return grids.reshape(len(grids), 1, -1, 1)
    axes = channel_axes(shape)
    sides = [axis for axis in range(len(shape)) if axis not in axes]
    turned = grids.transpose(0, *(axis + 1 for axis in (*sides, *axes)))
    return turned.reshape(*turned.shape[:3], -1)


def planes_shape(space: AnySpace) -> tuple[int, ...]:
    return as_planes(np.broadcast_to(False, (1, *(space.shape or ())))).shape[1:]
