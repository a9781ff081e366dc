"""Training a critic whose outputs are in standard units."""

import jax
import jax.numpy as jnp
import numpy as np

from reverie.core.arrays import Array
from reverie.nets import normalisation
from reverie.nets.normalisation import (
    RunningMeanStd,
    Scale,
    moments_of,
    rescale_outputs,
    scale_of,
    statistics_behind,
)
from reverie.nets.types import Layer, Tensor


def rescaled(output: Layer, scale: Scale, targets: Array, kept: float) -> tuple[Layer, Scale]:
    """Move the scale towards the targets', and keep the predictions (van Hasselt et al., 2016).

    `kept` is the weight of the old scale.
    """
    recent: RunningMeanStd = {**moments_of(targets), "count": 1 - kept}
    moved = scale_of(normalisation.merged(statistics_behind(scale, kept), recent))
    moved = jax.tree.map(np.atleast_1d, moved)
    output = jax.tree.map(np.array, output)
    rescale_outputs(output, scale, moved)
    return output, moved


def value_loss(
    values: jax.Array, targets: Tensor, before: Tensor, clip: float | jax.Array | None
) -> jax.Array:
    """Half the mean squared error. With `clip`, moving further from `before` gains nothing."""
    errors = jnp.square(values - targets)
    if clip is not None:
        clipped = jnp.clip(values - before, -clip, clip) + before
        errors = jnp.maximum(errors, jnp.square(clipped - targets))
    return errors.mean() / 2
