"""Standardising numbers by a mean and a spread that were measured in training."""

import functools
from collections.abc import Iterable
from typing import TypedDict

import jax
import jax.numpy as jnp
import numpy as np

from reverie.arrays import Array
from reverie.nets.types import Layer, Tensor

MAX_DEVIATIONS = 10.0  # a feature that was constant in training may not stay so


class RunningMeanStd(TypedDict):
    """Of each feature, over all the rows so far, in doubles."""

    count: float
    mean: Array
    variance: Array


class Scale(TypedDict):
    """What a network's inputs or outputs are standardised by, in singles."""

    mean: Array
    std: Array


def statistics_of(rows: Array) -> RunningMeanStd:
    mean, variance = rows.mean(axis=0, dtype=float), rows.var(axis=0, dtype=float)
    return RunningMeanStd(count=float(len(rows)), mean=mean, variance=variance)


def no_statistics(size: int) -> RunningMeanStd:
    return RunningMeanStd(count=0.0, mean=np.zeros(size), variance=np.zeros(size))


def statistics_behind(scale: Scale, count: float) -> RunningMeanStd:
    """As if the scale had been measured on this many rows."""
    mean, std = scale["mean"].astype(float), scale["std"].astype(float)
    return RunningMeanStd(count=count, mean=mean, variance=std**2)


def merged(first: RunningMeanStd, second: RunningMeanStd) -> RunningMeanStd:
    """Those of both sets of rows, after Chan, Golub and LeVeque (1979)."""
    if not first["count"]:
        return second
    count = first["count"] + second["count"]
    share, gap = second["count"] / count, second["mean"] - first["mean"]
    variance = (1 - share) * (first["variance"] + share * gap**2) + share * second["variance"]
    return RunningMeanStd(count=count, mean=first["mean"] + share * gap, variance=variance)


def scale_of(statistics: RunningMeanStd) -> Scale:
    """A feature that never changes gets a spread of 1."""
    mean, variance = statistics["mean"], statistics["variance"]
    std = np.sqrt(np.where(variance > 1e-12 * np.square(mean) + 1e-30, variance, 1))
    return Scale(mean=np.asarray(mean, np.float32), std=np.asarray(std, np.float32))


def measured(parts: Iterable[Array]) -> Scale:
    """From rows that come in any number of parts."""
    return scale_of(functools.reduce(merged, map(statistics_of, parts)))


def unscaled(size: int) -> Scale:
    return Scale(mean=np.zeros(size, np.float32), std=np.ones(size, np.float32))


def standardised(scale: Scale, values: Tensor) -> jax.Array:
    return jnp.clip((values - scale["mean"]) / scale["std"], -MAX_DEVIATIONS, MAX_DEVIATIONS)


def restored(scale: Scale, values: jax.Array) -> jax.Array:
    return values * scale["std"] + scale["mean"]


def symlog(values: Tensor) -> jax.Array:
    """Like the identity near zero, and like a logarithm far from it."""
    return jnp.sign(values) * jnp.log(1 + jnp.abs(values))


def symexp(values: Tensor) -> jax.Array:
    return jnp.sign(values) * jnp.expm1(jnp.abs(values))


def rescale_inputs(layer: Layer, start: int, old: Scale, new: Scale) -> None:
    """Change a layer in place, so that it computes the same from inputs on the new scale."""
    rows = layer["weights"][..., start : start + len(old["std"]), :]
    layer["bias"] += ((new["mean"] - old["mean"]) / old["std"]) @ rows
    rows *= (new["std"] / old["std"])[:, None]


def rescale_outputs(layer: Layer, old: Scale, new: Scale) -> None:
    """Change a layer in place, so that its first outputs mean the same on the new scale."""
    ratio, size = old["std"] / new["std"], len(old["std"])
    layer["weights"][..., :size] *= ratio
    layer["bias"][..., :size] *= ratio
    layer["bias"][..., :size] += (old["mean"] - new["mean"]) / new["std"]
