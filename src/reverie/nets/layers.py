"""The dense layer from which every network here is built."""

import jax
import numpy as np

from reverie.arrays import Tree

RELU_GAIN = 2**0.5


def new_dense(random: np.random.Generator, inputs: int, outputs: int, gain: float = 1.0) -> Tree:
    weights = random.normal(0, gain / np.sqrt(inputs), (inputs, outputs))
    return {"weights": weights.astype(np.float32), "bias": np.zeros(outputs, np.float32)}


def dense(layer: Tree, inputs: jax.Array) -> jax.Array:
    """Cuts `inputs` into rows of the layer's width: XLA on a CPU is fastest with plain matrices."""
    return inputs.reshape(-1, layer["weights"].shape[0]) @ layer["weights"] + layer["bias"]
