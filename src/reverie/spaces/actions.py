"""Actions of any supported space, as one vector of floats."""

import contextlib
import itertools
import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any, Literal, NamedTuple

import numpy as np
from gymnasium import spaces

from reverie.core.arrays import AnySpace, Array
from reverie.core.errors import InputError
from reverie.spaces.parts import KeyPath, assemble, part_of, parts_of, sizes

_Simple = Literal["range", "choice", "switch"]
_MOST_ENTRIES = 2**24
EXECUTED = "executed_action"  # the key of `info` with which an environment reports an override
_EXECUTED = f'info["{EXECUTED}"]'
OPEN_SPAN = 10.0  # how far an unbounded side of a Box is taken to reach
UNBOUNDED = 1e30  # some environments write the largest float for that


class ActionLayout(NamedTuple):
    """What a policy has to know about the action vector.

    "range": a value in [-1, 1] for each entry. "choice": a one-hot group for each of `groups`.
    "switch": 0 or 1 for each entry. "mixed": several of those, end to end.
    """

    kind: _Simple | Literal["mixed"]
    size: int
    groups: tuple[int, ...] = ()
    parts: tuple[tuple[_Simple, int, tuple[int, ...]], ...] = ()

    def split(self) -> list[tuple[slice, "ActionLayout"]]:
        """Each part of a single kind, with its slice of the action vector."""
        parts = [ActionLayout(*part) for part in self.parts] or [self]
        edges = itertools.pairwise(itertools.accumulate((part.size for part in parts), initial=0))
        return [(slice(*ends), part) for ends, part in zip(edges, parts, strict=True)]

    def continuous(self) -> Array:
        """Whether each entry is a range."""
        return np.concatenate(
            [np.full(part.size, part.kind == "range") for _, part in self.split()]
        )


Bounds = tuple[tuple[float, ...], tuple[float, ...]]
"""The actions that -1 and 1 in the vector stand for. They are -1 and 1 for discrete entries."""


class _PartCodec:
    """Converts between one simple space's flattened values and its entries of the action vector."""

    def __init__(self, space: AnySpace) -> None:
        self.space, self.count = space, math.prod(space.shape or ())
        self.kind: _Simple
        size, groups = self.count, list[int]()
        match space:
            case spaces.Box():
                self.kind = "range"
                low, high = space.low.astype(float).ravel(), space.high.astype(float).ravel()
                self.low = np.where(low > -UNBOUNDED, low, np.minimum(high, 0) - OPEN_SPAN)
                self.high = np.where(high < UNBOUNDED, high, np.maximum(low, 0) + OPEN_SPAN)
            case spaces.Discrete() | spaces.MultiDiscrete():
                self.kind, groups = "choice", sizes(space).ravel().tolist()
                if (size := sum(groups)) * len(groups) > _MOST_ENTRIES:
                    raise InputError(f"The action space has {size:,} choices, which is too many.")
                # The action that each entry of the vector stands for, in its group's column.
                group = np.repeat(np.arange(len(groups)), groups)
                choice = np.concatenate([np.arange(choices) for choices in groups])
                value = choice + np.ravel(space.start)[group]
                self._values = np.eye(len(groups))[group] * value[:, None]
            case spaces.MultiBinary():
                self.kind = "switch"
            case _:
                raise InputError(
                    f"The action space is a {type(space).__name__} or has one, which Reverie "
                    "cannot control. Use Box, Discrete, MultiDiscrete or MultiBinary, or a Tuple "
                    "or Dict of them."
                )
        if self.kind != "range":
            self.low, self.high = np.full(size, -1.0), np.ones(size)
        self.layout = ActionLayout(self.kind, size, tuple(groups))

    def values(self, vectors: Array, xp: ModuleType) -> Array:
        if self.kind == "choice":
            return vectors @ self._values
        if self.kind == "range":
            vectors = self.low + (vectors + 1.0) * (0.5 * (self.high - self.low))
            vectors = xp.minimum(xp.maximum(vectors, self.low), self.high)
            if not np.issubdtype(self.space.dtype, np.floating):
                vectors = xp.rint(vectors)
        return vectors

    def contains(self, values: Array) -> Array:
        """Whether each row lies in the space, when compared in the space's dtype."""
        space: Any = self.space
        with np.errstate(invalid="ignore", over="ignore"):
            cast = values.astype(space.dtype)
        if self.kind == "range":
            inside = (space.low.ravel() <= cast) & (cast <= space.high.ravel())
        else:
            first, count = (0, 2) if self.kind == "switch" else (space.start, sizes(space))
            choices = values - np.ravel(first)
            inside = (values == np.rint(values)) & (choices >= 0) & (choices < np.ravel(count))
        return (inside & np.isfinite(values)).all(axis=1)

    def vectors(self, values: Array) -> Array:
        if self.kind == "choice":
            owners = np.repeat(np.arange(self.count), self.layout.groups)
            return values[:, owners] == self._values.sum(axis=1)
        if self.kind == "range":
            return 2 * (values - self.low) / np.maximum(self.high - self.low, 1e-30) - 1
        return values

    def nearest(self, vector: Array) -> Array:
        if self.kind != "choice":
            return vector if self.kind == "range" else vector > 0.5
        groups = np.split(vector, np.cumsum(self.layout.groups)[:-1])
        return np.concatenate([np.arange(len(group)) == group.argmax() for group in groups])

    def shaped(self, values: Array) -> Array:
        return values.reshape(len(values), *(self.space.shape or ()))


class ActionCodec:
    """Converts between a policy's action vectors and batches of the environment's actions.

    A batch of actions is always an array. For a Tuple or a Dict, its rows are the flattened parts
    end to end, and `native` makes one row into what the environment takes.
    """

    def __init__(self, space: AnySpace) -> None:
        self.space, self.nested = space, isinstance(space, spaces.Dict | spaces.Tuple)
        self._parts = {path: _PartCodec(part) for path, part in parts_of(space)}
        parts = list(self._parts.values())
        if not (size := sum(part.layout.size for part in parts)):
            raise InputError(f"The action space {space} is empty.")
        layouts = tuple((part.kind, part.layout.size, part.layout.groups) for part in parts)
        mixed = ActionLayout("mixed", size, (), layouts)
        self._places, self._first = [place for place, _ in mixed.split()], parts[0]
        groups = tuple(group for part in parts for group in part.layout.groups)
        alike = all(part.kind == parts[0].kind for part in parts)
        self.layout = ActionLayout(parts[0].kind, size, groups) if alike else mixed

    @property
    def bounds(self) -> Bounds:
        parts = self._parts.values()
        low, high = np.hstack([[part.low, part.high] for part in parts]).tolist()
        return tuple(low), tuple(high)

    def decode(self, vectors: Array) -> Array:
        """One valid action for each row."""
        if not self.nested:
            return self._first.shaped(self._first.values(vectors, np)).astype(self.space.dtype)
        parts = [part.reshape(len(vectors), -1) for part in self.values(vectors)]
        return np.hstack(parts, dtype=float)

    def values(self, vectors: Array, xp: ModuleType = np) -> list[Array]:
        """Each part of the decoded actions, as floats. With JAX as `xp` it can be traced."""
        pairs = zip(self._parts.values(), self._places, strict=True)
        return [part.shaped(part.values(vectors[:, place], xp)) for part, place in pairs]

    def native(self, row: Array) -> Any:
        """An action as its space has it, with the right dtypes. It is a copy."""
        if not self.nested:
            return row.copy()
        ends = itertools.accumulate(part.count for part in self._parts.values())
        leaves = (
            part.shaped(row[None, end - part.count : end]).astype(part.space.dtype)[0]
            for part, end in zip(self._parts.values(), ends, strict=True)
        )
        return assemble(self.space, lambda *_: next(leaves))

    def rows(self, actions: Sequence[object]) -> Array:
        """The inverse of `native`."""
        if not self.nested:
            return np.array(actions)
        return np.hstack([self._flat(actions, path) for path in self._parts])

    def sample(self, count: int) -> Array:
        """A batch of `count` random actions."""
        return self.rows([self.space.sample() for _ in range(max(count, 1))])[:count]

    def nearest(self, vector: Array) -> Array:
        """The valid vector that is most like this one."""
        pairs = zip(self._parts.values(), self._places, strict=True)
        return np.concatenate([part.nearest(vector[place]) for part, place in pairs])

    def contains(self, rows: Array) -> Array:
        """Whether each row is an action of a space that is no Tuple or Dict."""
        return self._first.contains(self._flat(rows, ()))

    def clipped(self, action: object) -> tuple[Array, bool]:
        """An action as a row of a batch, within the bounds of any Box, and whether that changed it.

        Raises ValueError if it is no action of the space even then.
        """
        parts, changed = [], False
        for path, part in self._parts.items():
            given = values = self._flat([action], path)
            if isinstance(space := part.space, spaces.Box):
                values = given.clip(space.low.ravel(), space.high.ravel())
            if not (part.contains(values) & np.isfinite(given).all()):
                raise ValueError(action)
            parts.append(values)
            changed |= not np.allclose(given, values)
        row = np.hstack(parts)
        return (row if self.nested else self._first.shaped(row).astype(space.dtype))[0], changed

    def encode(self, actions: Sequence[object] | Array, whose: str = "An action") -> Array:
        """The vectors of actions that some other policy chose."""
        try:
            pairs = [(part, self._flat(actions, path)) for path, part in self._parts.items()]
            valid = all(part.contains(values).all() for part, values in pairs)
        except (LookupError, TypeError, ValueError):
            valid = False
        if not valid:
            raise InputError(f"{whose} must lie in {self.space}. It was {list(actions)[:3]}.")
        return self.vectors([values for _, values in pairs])

    def executed(self, action: object) -> Array:
        """The vector of an `executed_action`. A continuous one may lie beyond the bounds."""
        if self.layout.kind != "range":
            return self.encode([action], _EXECUTED)[0]
        with contextlib.suppress(LookupError, TypeError, ValueError):
            vector = self.vectors([self._flat([action], path) for path in self._parts])[0]
            if np.isfinite(vector).all():
                return vector
        raise InputError(f"{_EXECUTED} must be finite numbers like {self.space}, not {action!r}.")

    def vectors(self, parts: Sequence[Array], xp: ModuleType = np) -> Array:
        """The inverse of `values`. It does not check that the actions lie in the space."""
        pairs = zip(self._parts.values(), parts, strict=True)
        encoded = [part.vectors(values.reshape(len(values), -1)) for part, values in pairs]
        return xp.concatenate([entries.astype(np.float32) for entries in encoded], axis=1)

    def _flat(self, actions: Sequence[object] | Array, path: KeyPath) -> Array:
        values = np.array([part_of(action, path) for action in actions] if path else actions, float)
        return values.reshape(len(actions), self._parts[path].count)
