"""Predicting a number of unknown size as a distribution over bins (Hafner et al., 2023)."""

import jax
import jax.numpy as jnp
import numpy as np

from reverie.core.arrays import Array
from reverie.nets.types import Tensor

BINS = 47
_GRID = np.linspace(-7, 7, BINS)
VALUES = (np.sign(_GRID) * np.expm1(np.abs(_GRID))).astype(np.float32)
"""The bins' values, which are evenly spaced after symlog."""


def _stretched(low: float, high: float) -> Array:
    """The bins' values, with the outermost moved out as far as this range needs."""
    return np.array([min(VALUES[0], low), *VALUES[1:-1], max(VALUES[-1], high)], np.float32)


def encode(values: Array, low: float = 0, high: float = 0) -> Array:
    """Each value is shared between the bins beside it, so that their mean is the value."""
    places = np.interp(values, _stretched(low, high), np.arange(BINS)).astype(np.float32)
    return np.maximum(1 - np.abs(places[..., None] - np.arange(BINS, dtype=np.float32)), 0)


def values_within(low: float, high: float) -> Array:
    """The bins' values, held to those that this range needs. The others would only add noise."""
    values = _stretched(low, high)
    used = values[encode(np.array([low, high]), low, high).any(axis=0)]
    return values.clip(used[0], used[-1])


def mean(logits: jax.Array, values: Tensor) -> jax.Array:
    return jax.nn.softmax(logits) @ jnp.asarray(values)
