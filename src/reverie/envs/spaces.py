"""Gymnasium spaces as trees, so that an agent file can hold them."""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from reverie.arrays import AnySpace, Array, Tree
from reverie.errors import InputError

Wrapper = gymnasium.Wrapper[Any, Any, Any, Any]
Info = dict[str, Any]  # what `reset` and `step` return last


def _compact(bound: Array) -> Array:
    return np.array(bound.flat[0]) if (bound == bound.flat[0]).all() else bound


def angles_in(space: AnySpace) -> dict[int, tuple[float, float]]:
    """The numbers whose bounds are one full turn, each with its lowest value and that turn."""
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
    raise InputError(f"A {type(space).__name__} space is not supported.")


def rebuild(tree: Tree) -> AnySpace:
    match tree["type"]:
        case "Box":
            low, high = (
                np.broadcast_to(tree[end], tree["shape"]).copy() for end in ("low", "high")
            )
            return spaces.Box(low, high, dtype=low.dtype)
        case "Discrete":
            return spaces.Discrete(int(tree["n"]), start=int(tree["start"]), dtype=tree["n"].dtype)
        case "MultiDiscrete":
            return spaces.MultiDiscrete(tree["n"], dtype=tree["n"].dtype, start=tree["start"])
        case "MultiBinary":
            return spaces.MultiBinary(tree["n"])
        case "Tuple":
            return spaces.Tuple(map(rebuild, tree["parts"]))
        case "Dict":
            return spaces.Dict([(key, rebuild(part)) for key, part in tree["parts"]])
    raise ValueError(f"unknown space {tree['type']!r}")
