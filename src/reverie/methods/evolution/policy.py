"""A plain network, all of whose weights can be evolved: linear, layered, recurrent, or all three.

Its modules are those of World Models without their predictions. `vision` turns the observation
into z, `memory` is an LSTM on z and the action, and `controller` maps z and h to the action.
"""

import itertools
from dataclasses import dataclass, replace
from typing import ClassVar, NotRequired, Self, TypedDict

import jax
import jax.numpy as jnp
import numpy as np

from reverie.agents.policy import AnyPolicy, Extras
from reverie.core.arrays import Array, Columns
from reverie.core.settings import Values
from reverie.nets.distributions import ActionDistribution, choose
from reverie.nets.encoder import PatchEncoder
from reverie.nets.imitation import cloning_loss
from reverie.nets.layers import LSTMState, blank_lstm, dense, lstm_cell
from reverie.nets.normalisation import Scale, standardised
from reverie.nets.types import ImageShape, Layer, Observation, Tensor, Terms
from reverie.nets.user_network import UserNetwork
from reverie.spaces.actions import ActionLayout


class NetworkWeights(TypedDict):
    vision: list[Layer]
    memory: list[Layer]
    controller: list[Layer]
    user: NotRequired[list[Array]]  # in place of the layers of `vision`


class NetworkParameters(NetworkWeights):
    scales: dict[str, Scale]  # for each part of the observation


@dataclass(frozen=True)
class NetworkPolicy:
    kind: ClassVar[str] = "network"

    image: ImageShape | None
    vector: int
    actions: ActionLayout
    patches: tuple[int, ...] = ()  # the layers on the image, with `channels`
    channels: tuple[int, ...] = ()
    hidden: tuple[int, ...] = ()
    memory: int = 0
    binary: bool = False  # z is cut into bits
    bins: tuple[int, ...] = ()
    user_network: UserNetwork | None = None

    @property
    def encoder(self) -> PatchEncoder:
        return PatchEncoder(self.image, self.patches, self.channels)

    @property
    def outputs(self) -> int:
        return 1 if self.bins else self.actions.size

    @property
    def shapes(self) -> dict[str, list[tuple[int, int]]]:
        """The inputs and outputs of each module's layers."""
        widths = self.encoder.features + self.vector, *self.hidden
        vision, width = [*self.encoder.shapes, *itertools.pairwise(widths)], widths[-1]
        if self.user_network:
            vision, width = [], self.user_network.features
        lstm = width + self.actions.size + self.memory, 4 * self.memory
        memory, controller = [lstm] if self.memory else [], [(width + self.memory, self.outputs)]
        return {"vision": vision, "memory": memory, "controller": controller}

    def with_user_network(self, network: UserNetwork) -> Self:
        return replace(self, user_network=network)

    def with_determinism(self, deterministic: bool) -> Self:
        return self

    def graphs(self, parameters: NetworkParameters) -> list[tuple[AnyPolicy, NetworkParameters]]:
        return [(self, parameters)]

    def sizes(self, parameters: NetworkParameters) -> Values:
        names = ["hidden", "memory", "bins", *(["patches", "channels"] if self.patches else [])]
        sizes = {f"network.{name}": getattr(self, name) for name in names}
        return sizes | {"network.binary_latents": self.binary}

    def initial_carry(self, seeds: Array) -> LSTMState | None:
        return blank_lstm(len(seeds), self.memory) if self.memory else None

    def step(
        self, parameters: NetworkParameters, carry: LSTMState | None, observation: Observation
    ) -> tuple[jax.Array, LSTMState | None, Extras]:
        features, outputs = self._outputs(parameters, carry, observation)
        action = choose(self.actions, outputs, self.bins, observation.get("mask"))
        if carry:
            gates = dense(parameters["memory"][0], jnp.concatenate([features, action], axis=-1))
            carry = lstm_cell(gates, carry["c"])
        return action, carry, {}

    def cloning_loss(
        self, weights: NetworkWeights, given: tuple[dict[str, Scale], Columns]
    ) -> tuple[jax.Array, Terms]:
        """With a blank memory, so that a clone leaves that to evolution."""
        scales, batch = given
        layout, actions = self.actions, batch["action"]
        blank = self.initial_carry(np.zeros(len(actions)))
        _, outputs = self._outputs(NetworkParameters(**weights, scales=scales), blank, batch)
        if self.bins:
            centres = np.linspace(-1, 1, 2 * len(self.bins) + 1)[1::2, None]
            layout, actions = ActionLayout("range", 1), actions[:, np.array(self.bins)] @ centres
        outputs = jnp.where(layout.continuous(), jnp.tanh(outputs), outputs)
        return cloning_loss(ActionDistribution(layout, outputs, np.zeros(layout.size)), actions)

    def _outputs(
        self, parameters: NetworkParameters, carry: LSTMState | None, observation: Observation
    ) -> tuple[jax.Array, jax.Array]:
        """The controller's inputs, and its outputs."""
        z = self._vision(parameters, observation)
        if self.binary:
            z = (z > 0).astype(z.dtype)
        features = jnp.concatenate([z, carry["h"]], axis=-1) if carry else z
        return features, dense(parameters["controller"][0], features)

    def _vision(self, parameters: NetworkParameters, observation: Observation) -> jax.Array:
        scales, layers, inputs = parameters["scales"], parameters["vision"], dict[str, Tensor]()
        if self.image:
            pixels: Tensor = observation["image"]
            average: Tensor = scales["image"]["mean"][None]
            if not self.user_network:
                pixels, average = self.encoder.nested(pixels), self.encoder.nested(average)
            inputs["image"] = (pixels - average) * (1 / scales["image"]["std"])
        if self.vector:
            inputs["vector"] = standardised(scales["vector"], observation["vector"])
        if self.user_network:
            return self.user_network.apply(parameters["user"], inputs)
        if self.image:
            inputs["image"] = self.encoder.apply(layers[: len(self.patches)], inputs["image"])
        z = jnp.concatenate(list(inputs.values()), axis=-1)
        for layer in layers[len(self.patches) :]:
            z = jnp.tanh(dense(layer, z))
        return z
