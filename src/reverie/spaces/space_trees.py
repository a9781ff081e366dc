"""Gymnasium spaces as trees, so that an agent file can hold them."""

import math
import string
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from reverie.core.arrays import AnySpace, Array, Tree
from reverie.core.errors import InputError
from reverie.spaces.parts import is_text

Wrapper = gymnasium.Wrapper[Any, Any, Any, Any]
Info = dict[str, Any]  # what `reset` and `step` return last
_MOST_BYTES = 2**26


def _compact(bound: Array) -> Array:
    return np.array(bound.flat[0]) if (bound == bound.flat[0]).all() else bound


def angles_in(space: AnySpace) -> dict[int, tuple[float, float]]:
    """The entries whose bounds span one full turn, each with its lower bound and that turn."""
    if not isinstance(space, spaces.Box):
        return {}
    return {
        int(at): (low, turn)
        for turn in (math.tau, 360.0)
        for low in (-turn / 2, 0.0)
        for at in np.flatnonzero(np.isclose(space.low, low) & np.isclose(space.high, low + turn))
    }


def describe(space: AnySpace) -> Tree:
    match space:
        case spaces.Box():
            bounds = {"low": _compact(space.low), "high": _compact(space.high)}
            return {"type": "Box", "shape": list(space.shape), **bounds}
        case spaces.Discrete():
            return {"type": "Discrete", "n": np.array(space.n), "start": np.array(space.start)}
        case spaces.MultiDiscrete():
            return {"type": "MultiDiscrete", "n": space.nvec, "start": space.start}
        case spaces.MultiBinary():
            return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
        case spaces.Tuple():
            return {"type": "Tuple", "parts": [describe(part) for part in space.spaces]}
        case spaces.Dict():
            return {"type": "Dict", "parts": [[key, describe(part)] for key, part in space.items()]}
    if is_text(space):
        return {"type": "Text"}
    raise InputError(f"A {type(space).__name__} space is not supported.")


def check_size(tree: Tree) -> None:
    """Refuse a tree whose spaces would take too much memory, before any of them is built."""
    if not 0 <= (size := _size(tree)) <= _MOST_BYTES:
        raise ValueError(f"its spaces would take {size:.3g} bytes")


def _size(tree: Tree) -> float:
    if isinstance(tree, list):
        return sum(map(_size, tree))
    if not isinstance(tree, dict):
        return 0
    match tree["type"]:
        case "Box":
            return math.prod(abs(float(side)) for side in tree["shape"]) * tree["low"].itemsize
        case "Discrete" | "MultiDiscrete":
            return float(np.abs(tree["n"].astype(float)).sum())
        case "MultiBinary":
            return float(np.prod(np.abs(np.array(tree["n"], float))))
    return _size(tree.get("parts"))


def rebuild(tree: Tree) -> AnySpace:
    match tree["type"]:
        case "Box":
            low = np.broadcast_to(tree["low"], tree["shape"]).copy()
            high = np.broadcast_to(tree["high"], tree["shape"]).copy()
            return spaces.Box(low, high, dtype=low.dtype)
        case "Discrete":
            return spaces.Discrete(int(tree["n"]), start=int(tree["start"]), dtype=tree["n"].dtype)
        case "MultiDiscrete":
            return spaces.MultiDiscrete(tree["n"], dtype=tree["n"].dtype, start=tree["start"])
        case "MultiBinary":
            return spaces.MultiBinary(tree["n"])
        case "Text":
            return spaces.Text(2**16, min_length=0, charset=string.printable)
        case "Tuple":
            return spaces.Tuple(map(rebuild, tree["parts"]))
        case "Dict":
            return spaces.Dict([(key, rebuild(part)) for key, part in tree["parts"]])
    raise ValueError(f"unknown space {tree['type']!r}")
