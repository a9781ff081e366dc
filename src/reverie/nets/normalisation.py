"""Standardising numbers by a mean and a spread that were measured in training."""

import functools
from collections.abc import Iterable
from typing import NotRequired, TypedDict

import jax
import jax.numpy as jnp
import numpy as np

from reverie.core.arrays import Array
from reverie.nets.types import Layer, Tensor

MAX_DEVIATIONS = 10.0  # a feature that was constant in training may not stay so

_OUTLYING = 20  # deviations from the mean, which is 12 times the 90th percentile of that distance
_RARE = 0.1  # the largest share of a feature's values that may be outliers
_RECENT = 5000  # rows, over about which that share is taken
_NOISE = 1e-5  # a feature that strays less is at rest, and its rare movements are what matters


class RunningMeanStd(TypedDict):
    """Each feature's moments over all the rows so far, in doubles. Outliers count as the mean."""

    count: float
    mean: Array
    variance: Array
    outlying: NotRequired[Array]  # the share of the recent values that lay far from the mean


class Scale(TypedDict):
    """What a network's inputs or outputs are standardised by, in singles."""

    mean: Array
    std: Array


def moments_of(rows: Array) -> RunningMeanStd:
    """The moments of the rows as they are, with any outliers."""
    deviations = rows.astype(float)
    mean = np.einsum("i...->...", deviations) / len(rows)  # quicker than `mean` along a first axis
    deviations -= mean
    variance = np.einsum("i...,i...->...", deviations, deviations) / len(rows)
    return RunningMeanStd(count=float(len(rows)), mean=mean, variance=variance)


def statistics_of(rows: Array) -> RunningMeanStd:
    return updated(no_statistics(rows.shape[1]), rows)


def no_statistics(size: int) -> RunningMeanStd:
    return RunningMeanStd(count=0.0, mean=np.zeros(size), variance=np.zeros(size))


def statistics_behind(scale: Scale, count: float) -> RunningMeanStd:
    """The moments that `count` rows with this scale would have."""
    mean, std = scale["mean"].astype(float), scale["std"].astype(float)
    return RunningMeanStd(count=count, mean=mean, variance=std**2)


def merged(first: RunningMeanStd, second: RunningMeanStd) -> RunningMeanStd:
    """The moments of both sets of rows, after Chan, Golub and LeVeque (1979)."""
    if not first["count"]:
        return second
    count = first["count"] + second["count"]
    share, gap = second["count"] / count, second["mean"] - first["mean"]
    variance = (1 - share) * (first["variance"] + share * gap**2) + share * second["variance"]
    return RunningMeanStd(count=count, mean=first["mean"] + share * gap, variance=variance)


def updated(before: RunningMeanStd, rows: Array) -> RunningMeanStd:
    """Add rows to the moments. A few wild readings do not hide the variation of the sound ones."""
    return with_inliers(before, rows)[0]


def with_inliers(before: RunningMeanStd, rows: Array) -> tuple[RunningMeanStd, Array]:
    """The `updated` moments, and the rows with their outliers replaced.

    An outlier lies far from the earlier values. Where there are none to go by, or such values have
    become common, it lies far from the other rows.
    """
    if rows.dtype.kind != "f":  # pixels
        return merged(before, moments_of(rows)), rows
    mean, std = before["mean"], np.sqrt(before["variance"])
    far = np.abs(rows - mean.astype(rows.dtype)) > (_OUTLYING * std).astype(rows.dtype)
    far &= std > _NOISE
    rate = len(rows) / (len(rows) + min(before["count"], _RECENT))
    shares = far.mean(axis=0) if far.any() else np.zeros(len(std))
    outlying = (1 - rate) * before.get("outlying", 0) + rate * shares
    if (unknown := (std <= _NOISE) | (outlying > _RARE)).any():
        far[:, unknown] = False
        unknown &= (rows != rows[0]).any(axis=0)  # A constant has no outliers.
    if unknown.any():
        mean = mean.copy()
        mean[unknown], far[:, unknown] = _outliers_among(rows[:, unknown])
    if far.any():
        rows = np.where(far, mean, rows)
    return {**merged(before, moments_of(rows)), "outlying": outlying}, rows


def _outliers_among(rows: Array) -> tuple[Array, Array]:
    """Each feature's median, and which values are outliers. Only those that differ from the median
    are compared, so a feature that is mostly still keeps its rare events."""
    median = np.median(rows, axis=0)
    distances = np.abs(rows - median)
    places = len(rows) - 1 - (_RARE * np.count_nonzero(distances, axis=0)).astype(int)
    usual = np.take_along_axis(np.sort(distances, axis=0), places[None], axis=0)
    return median, (distances > 0.6 * _OUTLYING * usual) & (usual > _NOISE)


def scale_of(statistics: RunningMeanStd) -> Scale:
    """A feature that changes by no more than a float32's rounding gets a spread of 1."""
    mean, variance = statistics["mean"], statistics["variance"]
    std = np.sqrt(np.where(variance > 1e-14 * np.square(mean) + 1e-30, variance, 1))
    return Scale(mean=np.asarray(mean, np.float32), std=np.asarray(std, np.float32))


def measured(parts: Iterable[Array]) -> Scale:
    """The scale of rows that come in any number of parts."""
    first = next(parts := iter(parts))
    return scale_of(functools.reduce(updated, parts, statistics_of(first)))


def unscaled(size: int) -> Scale:
    return Scale(mean=np.zeros(size, np.float32), std=np.ones(size, np.float32))


def standardised(scale: Scale, values: Tensor) -> jax.Array:
    return jnp.clip((values - scale["mean"]) / scale["std"], -MAX_DEVIATIONS, MAX_DEVIATIONS)


def restored(scale: Scale, values: jax.Array) -> jax.Array:
    return values * scale["std"] + scale["mean"]


def symlog(values: Tensor) -> jax.Array:
    """A function that is like the identity near zero, and like a logarithm far from it."""
    return jnp.sign(values) * jnp.log(1 + jnp.abs(values))


def symexp(values: Tensor) -> jax.Array:
    return jnp.sign(values) * jnp.expm1(jnp.abs(values))


def rescale_inputs(layer: Layer, start: int, old: Scale, new: Scale) -> None:
    """Change a layer in place, so that it computes the same from inputs on the new scale."""
    rows = layer["weights"][..., start : start + len(old["std"]), :]
    layer["bias"] += ((new["mean"] - old["mean"]) / old["std"]) @ rows
    rows *= (new["std"] / old["std"])[:, None]
