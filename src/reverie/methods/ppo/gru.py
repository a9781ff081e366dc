"""A gated recurrent unit (Cho et al., 2014), for one step or along replayed sequences."""

from typing import TypedDict

import jax
import jax.numpy as jnp
import numpy as np

from reverie.nets.layers import dense, new_orthogonal
from reverie.nets.recurrence import Apply, scan_layers
from reverie.nets.types import Layer, Tensor


class GRUWeights(TypedDict):
    inputs: Layer
    recurrent: Layer


def new_gru(random: np.random.Generator, inputs: int, units: int) -> GRUWeights:
    gain = max(1, 3 * units / inputs) ** 0.5  # so that each gate's input has a variance near 1
    return GRUWeights(
        inputs=new_orthogonal(random, inputs, 3 * units, gain / 2),
        recurrent=new_orthogonal(random, units, 3 * units, 1),
    )


def step(weights: GRUWeights, inputs: Tensor, h: Tensor) -> jax.Array:
    return _cell(dense(weights["inputs"], inputs), dense(weights["recurrent"], h), h)


def along(
    weights: GRUWeights, inputs: Tensor, stored: Tensor, begins: Tensor, length: int
) -> jax.Array:
    """The rows are those of sequences of that length, by time and then by sequence.

    A sequence starts from the `stored` state, and does so again in each row that `begins`.
    """

    def advance(apply: Apply, h: Tensor, now: tuple[Tensor, ...]) -> tuple[jax.Array, jax.Array]:
        gates, own, anew = now
        h = jnp.where(anew[:, None], own, h)
        after = _cell(gates, apply("recurrent", h), h)
        return after, after

    rows = dense(weights["inputs"], inputs), stored, begins
    steps = tuple(own.reshape(length, -1, *own.shape[1:]) for own in rows)
    states = scan_layers(advance, {"recurrent": weights["recurrent"]}, steps[1][0], steps)
    return states.reshape(len(inputs), -1)


def _cell(of_inputs: Tensor, of_state: Tensor, h: Tensor) -> jax.Array:
    (a, b, c), (d, e, f) = (jnp.split(own, 3, axis=-1) for own in (of_inputs, of_state))
    candidate = jnp.tanh(c + jax.nn.sigmoid(a + d) * f)
    return candidate + jax.nn.sigmoid(b + e) * (h - candidate)
