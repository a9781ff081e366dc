"""Decoding an `image` and a `vector` into an observation with the environment's structure."""

import math
from types import ModuleType
from typing import Any

import numpy as np
from gymnasium import spaces

from reverie.core.arrays import AnySpace, Array, Columns
from reverie.spaces.observations import ObservationCodec
from reverie.spaces.parts import KeyPath, as_planes, children, clip_to, planes_shape, sizes
from reverie.spaces.readings import Reading


class ObservationDecoder:
    """The inverse of an `ObservationCodec`, as far as it has one.

    Numbers are in the environment's units, and a choice or a code is the likeliest one.
    Images stay bytes of (height, width, channels), at the agent's size. What the agent does not
    read is left out.
    """

    def __init__(self, codec: ObservationCodec) -> None:
        self._codec, self._parts = codec, codec.used_parts
        self.spaces: dict[KeyPath, Any] = {
            path: spaces.Box(0, 255, (*codec.settings.size, place.stop - place.start), np.uint8)
            if self._stays_image(path)
            else self._parts[path]
            for path, (_, place, _) in codec.places.items()
        }
        self.space: AnySpace = _assemble_used(codec.space, self.spaces, as_space=True)

    def decode(self, columns: Columns) -> Any:
        """Decode columns with any leading axes. Each part of the result has the same ones."""
        return _assemble_used(self._codec.space, self.parts(columns))

    def decode_within_space(self, row: Columns) -> Any:
        """One observation that `space` contains."""
        leaves = {
            path: _into_space(self.spaces[path], values) for path, values in self.parts(row).items()
        }
        return _assemble_used(self._codec.space, leaves)

    def _stays_image(self, path: KeyPath) -> bool:
        """Whether a part decodes to an image. A grid of codes that kept all its cells does not."""
        (column, _, reading), settings = self._codec.places[path], self._codec.settings
        return column == "image" and not (
            reading.drawn
            and planes_shape(self._parts[path])[:2] == settings.size
            and settings.crop == (0, 0, 1, 1)
        )

    def is_exact(self, path: KeyPath) -> bool:
        """Whether that part is decoded into its space's dtype. Numbers are never rounded."""
        column, _, reading = self._codec.places[path]
        is_box = isinstance(self._parts[path], spaces.Box)
        return column == "image" or reading.kind == "codes" or not is_box

    def parts(self, columns: Columns, xp: ModuleType = np) -> dict[KeyPath, Any]:
        """The decoded parts. With JAX as `xp` it can be traced, and the caller adds any offsets."""
        found = {}
        for path, (column, place, reading) in self._codec.places.items():
            values, part = xp.array(columns[column][..., place]), self._parts[path]
            if not self._stays_image(path):
                leading = values.shape[: -3 if column == "image" else -1]
                rows = _decode_numbers(values.reshape(math.prod(leading), -1), part, reading, xp)
                rows = rows + np.array(reading.offset) if reading.offset and xp is np else rows
                values = rows.reshape((*leading, *(part.shape or ())))
            found[path] = values
        return found


def _decode_numbers(rows: Array, space: AnySpace, reading: Reading, xp: ModuleType) -> Array:
    if reading.kind == "codes":
        cells, first = rows.reshape(len(rows), math.prod(planes_shape(space)[:2]), -1), 0
        planes = []
        for codes in reading.codes:
            likeliest = cells[..., first : first + len(codes)].argmax(axis=-1)
            chosen = likeliest[..., None] == np.arange(len(codes))
            planes.append((chosen * np.array(codes)).sum(axis=-1))
            first += len(codes)
        places = as_planes(np.arange(spaces.flatdim(space)).reshape(1, *(space.shape or ())))
        return xp.stack(planes, axis=-1).reshape(len(rows), -1)[:, np.argsort(places.ravel())]
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        groups = xp.split(rows, np.cumsum(np.ravel(sizes(space)))[:-1], axis=1)
        return xp.stack([group.argmax(axis=1) for group in groups], axis=1) + np.ravel(space.start)
    return (rows > 0.5).astype(space.dtype) if isinstance(space, spaces.MultiBinary) else rows


def _into_space(space: AnySpace, values: Array) -> Any:
    if isinstance(space, spaces.Box):
        return clip_to(space, values)
    values = np.asarray(values, space.dtype)
    return values[()] if isinstance(space, spaces.Discrete) else values


def _assemble_used(
    space: AnySpace, leaves: dict[KeyPath, Any], path: KeyPath = (), as_space: bool = False
) -> Any:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return leaves[path]
    parts = {
        key: _assemble_used(part, leaves, (*path, key), as_space)
        for key, part in children(space)
        if any(leaf[: len(path) + 1] == (*path, key) for leaf in leaves)
    }
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(str(key), part) for key, part in parts.items()]) if as_space else parts
    return spaces.Tuple(parts.values()) if as_space else tuple(parts.values())
