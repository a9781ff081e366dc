"""PopArt (van Hasselt et al., 2016): outputs in standard units, on a scale that moves.

A prediction is `std * output + mean`. The scale follows the targets, and the last layer changes
with it, so that no prediction does.
"""

import jax
import numpy as np

from reverie.core.arrays import Array
from reverie.nets.normalisation import Scale, merged, moments_of, scale_of, statistics_behind
from reverie.nets.types import Layer


def adapted(scale: Scale, targets: Array, kept: float) -> Scale:
    """The scale of a mixture of the old one, which has the weight `kept`, and the targets."""
    recent = moments_of(targets)
    recent["count"] = 1 - kept
    return jax.tree.map(np.atleast_1d, scale_of(merged(statistics_behind(scale, kept), recent)))


def preserved(output: Layer, old: Scale, new: Scale) -> Layer:
    """A last layer that predicts on the new scale what `output` did on the old. NumPy or JAX."""
    ratio, shift = old["std"] / new["std"], (old["mean"] - new["mean"]) / new["std"]
    return Layer(weights=output["weights"] * ratio, bias=output["bias"] * ratio + shift)


def rescale_outputs(layer: Layer, old: Scale, new: Scale) -> None:
    """Apply `preserved` in place, to as many of the layer's first outputs as the scales have."""
    size = len(old["std"])
    first = Layer(weights=layer["weights"][..., :size], bias=layer["bias"][..., :size])
    moved = preserved(first, old, new)
    first["weights"][:], first["bias"][:] = moved["weights"], moved["bias"]
