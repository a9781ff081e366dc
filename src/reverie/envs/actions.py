"""Actions of any supported space, as one vector of floats."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any, Literal, NamedTuple

import numpy as np
from gymnasium import spaces

from reverie.arrays import AnySpace, Array
from reverie.errors import InputError


class ActionLayout(NamedTuple):
    """What a policy has to know about the action vector.

    "range": a value in [-1, 1] for each entry. "choice": a one-hot group for each of `groups`.
    "switch": 0 or 1 for each entry.
    """

    kind: Literal["range", "choice", "switch"]
    size: int
    groups: tuple[int, ...] = ()


Bounds = tuple[tuple[float, ...], tuple[float, ...]]
"""The actions that -1 and 1 in the vector stand for."""


class ActionCodec:
    _OPEN_SPAN = 10.0  # how far an unbounded side of a Box is taken to reach
    _HUGE = 1e30  # some environments write the largest float for "unbounded"

    def __init__(self, space: AnySpace) -> None:
        self.space = space
        match space:
            case spaces.Box():
                self.layout = ActionLayout("range", space.low.size)
                low, high = space.low.astype(float).ravel(), space.high.astype(float).ravel()
                self._low = np.where(low > -self._HUGE, low, np.minimum(high, 0) - self._OPEN_SPAN)
                self._high = np.where(high < self._HUGE, high, np.maximum(low, 0) + self._OPEN_SPAN)
            case spaces.Discrete() | spaces.MultiDiscrete():
                sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
                self.layout = ActionLayout("choice", int(sizes.sum()), tuple(sizes.tolist()))
                # The action that each entry of the vector stands for, in its group's column.
                group = np.repeat(np.arange(len(sizes)), sizes)
                value = np.concatenate([np.arange(size) for size in sizes.tolist()])
                self._values = (
                    np.eye(len(sizes))[group] * (value + np.ravel(space.start)[group])[:, None]
                )
            case spaces.MultiBinary():
                self.layout = ActionLayout("switch", int(np.prod(space.shape)))
            case _:
                raise InputError(
                    f"The action space is a {type(space).__name__}, which Reverie cannot control. "
                    "Use Box, Discrete, MultiDiscrete or MultiBinary."
                )

    def decode(self, vectors: Array) -> Array:
        """One valid action, with the space's shape and dtype, for each row."""
        return self.values(vectors).astype(self.space.dtype)

    def values(self, vectors: Any, xp: ModuleType = np) -> Any:
        """The same as floats. With JAX as `xp` it can be traced."""
        if self.layout.kind == "choice":
            vectors = vectors @ self._values
        elif self.layout.kind == "range":
            vectors = self._low + (vectors + 1.0) * (0.5 * (self._high - self._low))
            vectors = xp.minimum(xp.maximum(vectors, self._low), self._high)
            if not np.issubdtype(self.space.dtype, np.floating):
                vectors = xp.rint(vectors)
        return vectors.reshape(len(vectors), *(self.space.shape or ()))

    def nearest(self, vector: Array) -> Array:
        """The valid vector that is most like this one."""
        if self.layout.kind != "choice":
            return vector if self.layout.kind == "range" else vector > 0.5
        groups = np.split(vector, np.cumsum(self.layout.groups)[:-1])
        return np.concatenate([np.arange(len(group)) == group.argmax() for group in groups])

    @property
    def bounds(self) -> Bounds:
        """Kinds other than a range stand for themselves."""
        if self.layout.kind != "range":
            return (-1.0,) * self.layout.size, (1.0,) * self.layout.size
        return tuple(self._low.tolist()), tuple(self._high.tolist())

    def encode(self, actions: Sequence[object], whose: str = "collect.policy's action") -> Array:
        """The vectors of actions that some other policy chose."""
        try:
            values = np.array(actions, float).reshape(len(actions), *(self.space.shape or ()))
            valid = np.isfinite(values).all() and all(
                map(self.space.contains, values.astype(self.space.dtype))
            )
        except (TypeError, ValueError):
            valid = False
        if not valid:
            raise InputError(f"{whose} must lie in {self.space}. It was {list(actions)[:3]}.")
        vectors = values.reshape(len(actions), -1)
        if self.layout.kind == "choice":
            vectors = np.repeat(vectors, self.layout.groups, axis=1) == self._values.sum(axis=1)
        elif self.layout.kind == "range":
            vectors = 2 * (vectors - self._low) / np.maximum(self._high - self._low, 1e-30) - 1
        return vectors.astype(np.float32)
