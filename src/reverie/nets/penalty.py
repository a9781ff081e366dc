"""An output that predicts rare, large penalties, as a share of the largest.

It is a logarithm where penalties are unlikely. So its errors there are a small share of a small
number, and do not drown the ordinary rewards, as those of a linear output would.
"""

import math
from typing import Any, cast

import jax
import numpy as np

from reverie.core.arrays import Array
from reverie.nets.optimiser import S
from reverie.nets.soap import new_soap_state
from reverie.nets.types import Layer, Tensor

_GAIN = 8  # of the output, which must fall steeply at the edge of a penalty
_FIRST = -9  # the logarithm that a new layer gives
_LEAST = 1e-3  # a smaller prediction is learned no faster
_WEIGHT = 0.3


def new_layer(inputs: int) -> Layer:
    bias = np.full(1, _FIRST / _GAIN, np.float32)
    return Layer(weights=np.zeros((inputs, 1), np.float32), bias=bias)


def expected(outputs: Tensor) -> jax.Array:
    return jax.nn.softplus(_GAIN * outputs)


def loss(outputs: jax.Array, targets: Tensor) -> jax.Array:
    """The squared error of each row, with a gradient that does not vanish as the prediction does.

    That is the error over the deviation of a rare event of this mean. It is zero at the targets'
    mean, so the prediction has no bias.
    """
    predicted = jax.lax.stop_gradient(expected(outputs))
    error, weight = predicted - targets, _WEIGHT * jax.lax.rsqrt(predicted + _LEAST)
    return error * (error + weight * (outputs - jax.lax.stop_gradient(outputs)))


def with_layer(state: S, inputs: int, factor: float) -> S:
    """Add a layer named `penalty`, or multiply what that layer predicts by `factor`."""
    changed: dict[str, Any] = dict(state)
    if "penalty" not in changed["weights"]:
        added: Any = new_soap_state(new_layer(inputs))
        for key in changed.keys() - {"count"}:
            changed[key] = {**changed[key], "penalty": added[key]}
    elif factor:
        layer = changed["weights"]["penalty"]
        layer = {**layer, "bias": layer["bias"] + shift(factor)}
        changed["weights"] = {**changed["weights"], "penalty": layer}
    return cast(S, changed)


def shift(factor: float | Array) -> float:
    """The addend to the output that multiplies a small prediction by this factor."""
    return math.log(factor) / _GAIN
