"""A scan whose dense layers get their gradients in one matrix product each, after the loop.

`lax.scan` would add a thin product into every weight's gradient at each step, which is bound by
memory and takes as long as all the rest.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from reverie.nets.layers import dense
from reverie.nets.types import Layer, Tensor

C = TypeVar("C")
X = TypeVar("X")
Y = TypeVar("Y")

Apply = Callable[[str, Tensor], jax.Array]
"""A function that passes rows through the layer of that name."""

_Layers = dict[str, Layer]
_ByLayer = dict[str, Tensor]


def scan_layers(step: Callable[[Apply, C, X], tuple[C, Y]], layers: _Layers, carry: C, xs: X) -> Y:
    """The stacked outputs. `step` must apply each layer once. `xs` is (time, batch, ...)."""
    shape = jax.tree.leaves(xs)[0].shape[:2]

    def run(layers: _Layers, offsets: _ByLayer, carry: C, xs: X) -> tuple[Y, _ByLayer]:
        """An offset is zero, and is added to a layer's outputs in order to get their gradient."""

        def body(carry: C, now: tuple[_ByLayer, X]) -> tuple[C, tuple[Y, _ByLayer]]:
            inputs: _ByLayer = {}

            def apply(name: str, rows: Tensor) -> jax.Array:
                inputs[name] = rows
                return dense(layers[name], rows) + now[0].get(name, 0)

            carry, y = step(apply, carry, now[1])
            return carry, (y, inputs)

        return jax.lax.scan(body, carry, (offsets, xs))[1]

    @jax.custom_vjp
    def scan(layers: _Layers, carry: C, xs: X) -> Y:
        return run(layers, {}, carry, xs)[0]

    def forward(layers: _Layers, carry: C, xs: X) -> tuple[Y, Any]:
        offsets = {name: jnp.zeros((*shape, len(layers[name]["bias"]))) for name in layers}
        ys, pull_back, inputs = jax.vjp(
            lambda *rest: run(layers, *rest), offsets, carry, xs, has_aux=True
        )
        return ys, (pull_back, inputs)

    def backward(saved: Any, cotangents: Y) -> tuple[Any, C, X]:
        pull_back, inputs = saved
        of_outputs, of_carry, of_xs = pull_back(cotangents)
        slopes = jax.tree.map(_rows, of_outputs)
        gradients = {
            name: {"weights": _rows(inputs[name]).T @ slope, "bias": slope.sum(axis=0)}
            for name, slope in slopes.items()
        }
        return gradients, of_carry, of_xs

    scan.defvjp(forward, backward)
    return scan(layers, carry, xs)


def _rows(values: jax.Array) -> jax.Array:
    return values.reshape(-1, values.shape[-1])
