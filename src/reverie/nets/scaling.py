"""Standardising numbers by a mean and a spread that were measured in training."""

import jax
import jax.numpy as jnp
import numpy as np

from reverie.arrays import Array, Tree

MAX_DEVIATIONS = 10.0  # a feature that was constant in training may not stay so


def scale_of(mean: Array | float, variance: Array | float) -> Tree:
    """A feature that never changes gets a spread of 1."""
    std = np.sqrt(np.where(variance > 1e-12 * np.square(mean) + 1e-30, variance, 1))
    return {"mean": np.asarray(mean, np.float32), "std": np.asarray(std, np.float32)}


def measured(rows: Array) -> Tree:
    return scale_of(rows.mean(axis=0, dtype=float), rows.var(axis=0, dtype=float))


def summed(rows: Array) -> Array:
    """The count, the sum and the sum of squares, stacked. Those of more rows can be added."""
    rows = rows.astype(float, copy=False)
    count = np.full(rows.shape[1:], len(rows))
    return np.stack([count, rows.sum(axis=0), np.square(rows).sum(axis=0)])


def moments(sums: Array) -> tuple[Array, Array]:
    """The mean and variance of the rows that were summed."""
    count, total, squares = sums
    return total / count, np.maximum(squares / count - np.square(total / count), 0)


def unscaled(size: int) -> Tree:
    return scale_of(np.zeros(size), np.ones(size))


def standardised(scale: Tree, values: jax.Array | Array) -> jax.Array:
    return jnp.clip((values - scale["mean"]) / scale["std"], -MAX_DEVIATIONS, MAX_DEVIATIONS)


def restored(scale: Tree, values: jax.Array) -> jax.Array:
    return scale["mean"] + scale["std"] * values


def rescale_inputs(layer: dict[str, Array], start: int, old: Tree, new: Tree) -> None:
    """Change a layer in place, so that it computes the same from inputs on the new scale."""
    rows = layer["weights"][..., start : start + len(old["std"]), :]
    layer["bias"] += ((new["mean"] - old["mean"]) / old["std"]) @ rows
    rows *= (new["std"] / old["std"])[:, None]


def rescale_outputs(layer: dict[str, Array], old: Tree, new: Tree) -> None:
    """Change a layer in place, so that its first outputs mean the same on the new scale."""
    ratio, size = old["std"] / new["std"], len(old["std"])
    layer["weights"][..., :size] *= ratio
    layer["bias"][..., :size] *= ratio
    layer["bias"][..., :size] += (old["mean"] - new["mean"]) / new["std"]
