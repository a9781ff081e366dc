"""A network that gives a distribution over actions, and the value of the state."""

import itertools
import math
from dataclasses import dataclass
from typing import TypedDict, cast

import jax
import jax.numpy as jnp
import numpy as np

from reverie.arrays import Array
from reverie.envs.actions import ActionLayout
from reverie.nets.distributions import ActionDistribution
from reverie.nets.encoder import PatchEncoder
from reverie.nets.layers import RELU_GAIN, dense, new_orthogonal
from reverie.nets.normalisation import Scale, standardised, unscaled
from reverie.nets.types import ImageShape, Layer, Observation, Tensor
from reverie.nets.user_network import UserNetwork


class HiddenLayer(Layer, total=False):
    gain: Array  # of the layer norm, like the next
    shift: Array


class Trunk(TypedDict, total=False):
    encoder: list[Layer]
    layers: list[HiddenLayer]
    user: list[Array]  # in place of the others


class ActorCriticWeights(TypedDict):
    """`pbt` draws its noise for these in the order of their names."""

    trunks: list[Trunk]  # the actor's, and the critic's if it has its own
    actor: Layer
    critic: Layer
    log_std: Array


class ActorCriticScales(TypedDict):
    vector: Scale
    value: Scale


class ActorCriticParameters(TypedDict):
    weights: ActorCriticWeights
    scales: ActorCriticScales


@dataclass(frozen=True)
class ActorCritic:
    actions: ActionLayout
    vector: int
    image: ImageShape | None
    patches: tuple[int, ...]
    channels: tuple[int, ...]
    hidden: tuple[int, ...]
    shared_trunk: bool
    layer_norm: bool
    angles: tuple[int, ...] = ()
    heading: int | None = None
    half_turn: float = math.pi
    user_network: UserNetwork | None = None

    @property
    def encoder(self) -> PatchEncoder:
        return PatchEncoder(self.image, self.patches, self.channels)

    def init(self, random: np.random.Generator, log_std: float) -> ActorCriticParameters:
        width = self.user_network.features if self.user_network else self.hidden[-1]
        weights = ActorCriticWeights(
            trunks=[self._new_trunk(random) for _ in range(2 - self.shared_trunk)],
            actor=new_orthogonal(random, width, self.actions.size, 0.01),
            critic=new_orthogonal(random, width, 1, 1),
            log_std=np.full(self.actions.size, log_std, np.float32),
        )
        return {
            "weights": weights,
            "scales": {"vector": unscaled(self.vector), "value": unscaled(1)},
        }

    def _new_trunk(self, random: np.random.Generator) -> Trunk:
        if self.user_network:
            return {"user": self.user_network.init(random)}
        encoder = [new_orthogonal(random, *shape, RELU_GAIN) for shape in self.encoder.shapes]
        width, layers = self.encoder.features + self.vector + 2 * len(self.angles), []
        for inputs, units in itertools.pairwise((width, *self.hidden)):
            layer = cast(HiddenLayer, new_orthogonal(random, inputs, units, RELU_GAIN))
            if self.layer_norm:
                layer["gain"], layer["shift"] = (
                    np.ones(units, np.float32),
                    np.zeros(units, np.float32),
                )
            layers.append(layer)
        return {"encoder": encoder, "layers": layers}

    def inputs(self, scales: ActorCriticScales, observation: Observation) -> Observation:
        """What the first layers take. An angle adds its sine and cosine, taken from the heading."""
        inputs = {"image": observation["image"]} if self.image else {}
        if self.vector:
            vector = observation["vector"]
            parts = [standardised(scales["vector"], vector)]
            if self.angles:
                origin = 0 if self.heading is None else vector[:, self.heading, None]
                radians = (vector[:, np.array(self.angles)] - origin) * (math.pi / self.half_turn)
                parts += [jnp.sin(radians), jnp.cos(radians)]
            inputs["vector"] = jnp.concatenate(parts, axis=1)
        return inputs

    def apply(
        self, weights: ActorCriticWeights, inputs: Observation
    ) -> tuple[ActionDistribution, jax.Array]:
        """The value is in standard units."""
        features = [self._features(trunk, inputs) for trunk in weights["trunks"]]
        outputs, value = (
            dense(weights["actor"], features[0]),
            dense(weights["critic"], features[-1]),
        )
        return ActionDistribution(self.actions, outputs, weights["log_std"]), value[:, 0]

    def _features(self, trunk: Trunk, inputs: Observation) -> jax.Array:
        if self.user_network:
            centred = {"image": _centred(inputs["image"])} if self.image else {}
            return self.user_network.apply(trunk["user"], {**inputs, **centred})
        parts = [inputs["vector"]] if self.vector else []
        if self.image:
            pixels = _centred(self.encoder.nested(inputs["image"]))
            parts.append(self.encoder.apply(trunk["encoder"], pixels))
        values = jnp.concatenate(parts, axis=1)
        for layer in trunk["layers"]:
            values = jnp.tanh(dense(layer, values))
            if self.layer_norm:
                values = jax.nn.standardize(values) * layer["gain"] + layer["shift"]
        return values


def _centred(pixels: Tensor) -> jax.Array:
    return jnp.asarray(pixels) / 128 - 1
