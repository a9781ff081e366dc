"""The pieces from which every network here is built."""

import itertools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from reverie.arrays import Array, Tree
from reverie.limits import require_memory

RELU_GAIN = 2**0.5
LEAK = 0.1  # so that no unit dies and leaves its weights without effect
ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "relu": jax.nn.relu,
    "swish": jax.nn.swish,
    "tanh": jnp.tanh,
}


def require_room(inputs: int, outputs: int) -> None:
    """For a layer's weights, their gradients and moments, and the copies that travel."""
    layer = f"Training a layer of {inputs:,} by {outputs:,}"
    require_memory(48.0 * inputs * outputs, layer, "Make the network or the image smaller.")


def new_dense(random: np.random.Generator, inputs: int, outputs: int, gain: float = 1.0) -> Tree:
    require_room(inputs, outputs)
    weights = random.normal(0, gain / np.sqrt(inputs), (inputs, outputs))
    return {"weights": weights.astype(np.float32), "bias": np.zeros(outputs, np.float32)}


def dense(layer: Tree, inputs: jax.Array) -> jax.Array:
    """Cuts `inputs` into rows of the layer's width: XLA on a CPU is fastest with plain matrices."""
    return inputs.reshape(-1, layer["weights"].shape[0]) @ layer["weights"] + layer["bias"]


def new_layers(random: np.random.Generator, sizes: Sequence[int], last_gain: float) -> list[Tree]:
    gains = [RELU_GAIN] * (len(sizes) - 2) + [last_gain]
    return [
        new_dense(random, *shape, gain)
        for shape, gain in zip(itertools.pairwise(sizes), gains, strict=True)
    ]


def through(layers: Sequence[Tree], inputs: jax.Array, activation: str) -> jax.Array:
    """A layered network, whose last layer is linear."""
    for layer in layers[:-1]:
        inputs = ACTIVATIONS[activation](dense(layer, inputs))
    return dense(layers[-1], inputs)


def lstm_cell(gates: jax.Array, c: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The output h and the next cell, from the four gates side by side."""
    write, candidate, forget, read = jnp.split(gates, 4, axis=-1)
    c = jax.nn.sigmoid(forget + 1) * c + jax.nn.sigmoid(write) * jnp.tanh(candidate)
    return jax.nn.sigmoid(read) * jnp.tanh(c), c


def patch_shapes(
    image: tuple[int, int, int] | None, patches: tuple[int, ...], channels: tuple[int, ...]
) -> tuple[list[tuple[int, int]], int]:
    """The inputs and outputs of each patch layer, and how many numbers an image becomes."""
    if image is None:
        return [], 0
    depths = image[2], *channels
    shapes = [(side**2 * depths[at], depths[at + 1]) for at, side in enumerate(patches)]
    return shapes, image[0] * image[1] // math.prod(patches) ** 2 * depths[-1]


def nested(images: jax.Array | Array, patches: tuple[int, ...]) -> jax.Array | Array:
    """A row for each image, in which the cells that each patch layer merges lie side by side."""
    count, *sides, colours = images.shape
    levels, across = ((side // math.prod(patches), *reversed(patches)) for side in sides)
    split = images.reshape(count, *levels, *across[:-1], across[-1] * colours)
    pairs = ((1 + level, 1 + len(levels) + level) for level in range(len(levels)))
    return split.transpose(0, *itertools.chain(*pairs)).reshape(count, -1)
