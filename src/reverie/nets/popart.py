"""PopArt (van Hasselt et al., 2016): outputs in standard units, on a scale that moves.

A prediction is `std * output + mean`. The scale follows the targets, and the last layer changes
with it, so that no prediction does.
"""

from typing import TypeVar, cast

import jax.numpy as jnp

from reverie.nets.normalisation import Scale
from reverie.nets.types import Layer, Tensor

T = TypeVar("T", bound=Tensor)


def adapted(scale: Scale, mean: Tensor, variance: Tensor, kept: Tensor) -> Scale:
    """The scale of a mixture of the old one, which has the weight `kept`, and some targets.

    Their `mean` and `variance` are in the old one's standard units.
    """
    centre = scale["mean"] + scale["std"] * (1 - kept) * mean
    std = scale["std"] * jnp.sqrt(kept * (1 + (1 - kept) * mean**2) + (1 - kept) * variance)
    varies = std > 1e-7 * jnp.abs(centre) + 1e-15
    return cast(Scale, {"mean": centre, "std": jnp.where(varies, std, 1)})


def converted(outputs: T, old: Scale, new: Scale) -> T:
    ratio, shift = old["std"] / new["std"], (old["mean"] - new["mean"]) / new["std"]
    return cast(T, outputs * ratio + shift)


def preserved(output: Layer, old: Scale, new: Scale) -> Layer:
    """A last layer that predicts on the new scale what `output` did on the old. NumPy or JAX."""
    weights = output["weights"] * (old["std"] / new["std"])
    return Layer(weights=weights, bias=converted(output["bias"], old, new))


def rescale_outputs(layer: Layer, old: Scale, new: Scale) -> None:
    """Apply `preserved` in place, to as many of the layer's first outputs as the scales have."""
    size = len(old["std"])
    first = Layer(weights=layer["weights"][..., :size], bias=layer["bias"][..., :size])
    moved = preserved(first, old, new)
    first["weights"][:], first["bias"][:] = moved["weights"], moved["bias"]
