"""A plain network, all of whose weights can be evolved: linear, layered, recurrent, or all three.

Its modules are those of World Models without their predictions. `vision` turns the observation
into z, `memory` is an LSTM on z and the action, and `controller` maps z and h to the action.
"""

from dataclasses import dataclass
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from reverie.agents.policy import choose
from reverie.arrays import Array, Tree
from reverie.envs.actions import ActionLayout
from reverie.nets.layers import LEAK, dense, lstm_cell, nested, patch_shapes
from reverie.nets.scaling import standardised


@dataclass(frozen=True)
class NetworkPolicy:
    """Its parameters are `scales` for the observation, and a list of layers for each module."""

    kind: ClassVar[str] = "network"

    image: tuple[int, int, int] | None
    vector: int
    actions: ActionLayout
    patches: tuple[int, ...] = ()  # the layers on the image, with `channels`
    channels: tuple[int, ...] = ()
    hidden: tuple[int, ...] = ()
    memory: int = 0
    binary: bool = False  # z is cut into bits
    bins: tuple[int, ...] = ()

    @property
    def outputs(self) -> int:
        return 1 if self.bins else self.actions.size

    @property
    def shapes(self) -> dict[str, list[tuple[int, int]]]:
        """The inputs and outputs of each module's layers."""
        vision, width = patch_shapes(self.image, self.patches, self.channels)
        width += self.vector
        for units in self.hidden:
            vision.append((width, units))
            width = units
        memory = [(width + self.actions.size + self.memory, 4 * self.memory)] * bool(self.memory)
        controller = [(width + self.memory, self.outputs)]
        return {"vision": vision, "memory": memory, "controller": controller}

    def with_determinism(self, deterministic: bool) -> Self:
        return self

    def start(self, seeds: Array) -> Tree:
        blank = np.zeros((len(seeds), self.memory), np.float32)
        return {"h": blank, "c": blank} if self.memory else {}

    def step(
        self, parameters: Tree, memory: Tree, observation: Tree
    ) -> tuple[jax.Array, Tree, Tree]:
        scales, layers, parts = parameters["scales"], parameters["vision"], []
        if self.image:
            pixels = nested(observation["image"], self.patches)
            average = nested(scales["image"]["mean"][None], self.patches)
            values = (pixels - average) * (1 / scales["image"]["std"])
            for layer in layers[: len(self.patches)]:
                values = jax.nn.leaky_relu(_affine(layer, values), LEAK)
            parts.append(values)
        if self.vector:
            parts.append(standardised(scales["vector"], observation["vector"]))
        z = jnp.concatenate(parts, axis=-1)
        for layer in layers[len(self.patches) :]:
            z = jnp.tanh(_affine(layer, z))
        if self.binary:
            z = (z > 0).astype(z.dtype)

        features = jnp.concatenate([z, memory["h"]], axis=-1) if self.memory else z
        action = choose(self.actions, _affine(parameters["controller"][0], features), self.bins)
        if self.memory:
            gates = _affine(parameters["memory"][0], jnp.concatenate([features, action], axis=-1))
            memory = dict(zip("hc", lstm_cell(gates, memory["c"]), strict=True))
        return action, memory, {}


def _affine(layer: Tree, inputs: jax.Array) -> jax.Array:
    """The layer on each stretch of each lane's row. Each lane may have weights of its own."""
    weights, lanes = layer["weights"], len(inputs)
    if weights.ndim == 2:
        return dense(layer, inputs).reshape(lanes, -1)
    outputs = inputs.reshape(lanes, -1, weights.shape[1]) @ weights
    return (outputs + layer["bias"][:, None]).reshape(lanes, -1)
