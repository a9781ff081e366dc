"""The pieces from which every network here is built."""

import itertools
from collections.abc import Callable, Sequence
from typing import TypedDict

import jax
import jax.numpy as jnp
import numpy as np

from reverie.nets.types import Layer, Tensor
from reverie.runtime.limits import require_memory

_NARROW, _CACHED = 4, 2**16  # outputs, and numbers
RELU_GAIN = 2**0.5


def normed_silu(values: jax.Array) -> jax.Array:
    """SiLU, after an RMS norm that has no weights."""
    return jax.nn.silu(
        values * jax.lax.rsqrt(jnp.square(values).mean(axis=-1, keepdims=True) + 1e-4)
    )


ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "normed_silu": normed_silu,
    "relu": jax.nn.relu,
    "swish": jax.nn.swish,
    "tanh": jnp.tanh,
}


def require_room(inputs: int, outputs: int) -> None:
    """Refuse a layer whose weights, gradients, moments and copies would not fit in memory."""
    layer = f"Training a layer of {inputs:,} by {outputs:,}"
    require_memory(48.0 * inputs * outputs, layer, "Make the network or the image smaller.")


def new_dense(random: np.random.Generator, inputs: int, outputs: int, gain: float = 1.0) -> Layer:
    require_room(inputs, outputs)
    weights = random.normal(0, gain / np.sqrt(inputs), (inputs, outputs))
    return {"weights": weights.astype(np.float32), "bias": np.zeros(outputs, np.float32)}


def new_orthogonal(random: np.random.Generator, inputs: int, outputs: int, gain: float) -> Layer:
    require_room(inputs, outputs)
    q, r = np.linalg.qr(random.standard_normal((max(inputs, outputs), min(inputs, outputs))))
    q = gain * q * np.sign(np.diag(r))
    weights = np.ascontiguousarray(q if inputs >= outputs else q.T, np.float32)
    return {"weights": weights, "bias": np.zeros(outputs, np.float32)}


def dense(
    layer: Layer, inputs: Tensor, product: Callable[..., jax.Array] = jnp.matmul
) -> jax.Array:
    """Apply a layer to `inputs`, cut into rows of its width: a CPU is fastest with matrices.

    In a population the layer has a slot axis, and each slot's outputs are one row.
    """
    weights, inputs = layer["weights"], jnp.asarray(inputs)
    if weights.ndim == 2:
        return product(inputs.reshape(-1, weights.shape[0]), weights) + layer["bias"]
    outputs = inputs.reshape(len(weights), -1, weights.shape[1]) @ weights
    return (outputs + layer["bias"][:, None]).reshape(len(weights), -1)


@jax.custom_vjp
def small_product(rows: jax.Array, weights: Tensor) -> jax.Array:
    """A matrix product whose gradient is quicker on a CPU, while its rows fit the cache."""
    return rows @ weights


def _gradients(given: tuple[jax.Array, Tensor], slopes: jax.Array) -> tuple[jax.Array, jax.Array]:
    rows, weights = given
    if slopes.shape[1] <= _NARROW:
        return slopes @ weights.T, jnp.stack([column @ rows for column in slopes.T], axis=1)
    # XLA's quickest kernel takes no transposed operand, so this makes it a copy.
    columns = jax.lax.optimization_barrier(rows.T) if rows.size <= _CACHED else rows.T
    return slopes @ weights.T, columns @ slopes


small_product.defvjp(lambda *given: (small_product(*given), given), _gradients)


def new_layers(random: np.random.Generator, sizes: Sequence[int], last_gain: float) -> list[Layer]:
    gains = [RELU_GAIN] * (len(sizes) - 2) + [last_gain]
    return [
        new_dense(random, *shape, gain)
        for shape, gain in zip(itertools.pairwise(sizes), gains, strict=True)
    ]


def mlp(layers: Sequence[Layer], inputs: Tensor, activation: str) -> jax.Array:
    """A layered network, whose last layer is linear."""
    for layer in layers[:-1]:
        inputs = ACTIVATIONS[activation](dense(layer, inputs))
    return dense(layers[-1], inputs)


class LSTMState(TypedDict):
    h: Tensor  # the output
    c: Tensor  # the cell


def blank_lstm(rows: int, units: int) -> LSTMState:
    zeros = np.zeros((rows, units), np.float32)
    return {"h": zeros, "c": zeros}


def lstm_cell(gates: jax.Array, c: Tensor) -> LSTMState:
    """The next state, from the four gates side by side."""
    write, candidate, forget, read = jnp.split(gates, 4, axis=-1)
    c = jax.nn.sigmoid(forget + 1) * c + jax.nn.sigmoid(write) * jnp.tanh(candidate)
    return {"h": jax.nn.sigmoid(read) * jnp.tanh(c), "c": c}
