"""A network that gives a distribution over actions, and the value of the state."""

import itertools
import math
from dataclasses import dataclass
from typing import Literal, NamedTuple, NotRequired, TypedDict, cast

import jax
import jax.numpy as jnp
import numpy as np

from reverie.core.arrays import Array
from reverie.nets.distributions import ActionDistribution
from reverie.nets.encoder import PatchEncoder
from reverie.nets.layers import ACTIVATIONS, RELU_GAIN, dense, new_orthogonal, small_product
from reverie.nets.normalisation import Scale, standardised, unscaled
from reverie.nets.recurrence import Apply, scan_layers
from reverie.nets.types import ImageShape, Layer, Observation, Tensor
from reverie.nets.user_network import UserNetwork
from reverie.spaces.actions import ActionLayout


class HiddenLayer(Layer, total=False):
    gain: Array  # of the layer norm
    shift: Array  # of the layer norm


class Trunk(TypedDict, total=False):
    encoder: list[Layer]
    layers: list[HiddenLayer]
    user: list[Array]  # in place of the others


class GRUWeights(TypedDict):
    inputs: Layer
    recurrent: Layer


class ActorCriticWeights(TypedDict):
    """`pbt` draws its noise for these in the order of their names."""

    trunks: list[Trunk]  # the actor's, and the critic's if it has its own
    actor: Layer
    critic: Layer
    log_std: Array
    core: NotRequired[GRUWeights]
    penalty: NotRequired[Layer]  # the critic's output for large penalties, once one has been met


class ActorCriticScales(TypedDict):
    vector: Scale
    value: Scale
    state: NotRequired[Scale]


class ActorCriticParameters(TypedDict):
    weights: ActorCriticWeights
    scales: ActorCriticScales


class ActorCriticOutputs(NamedTuple):
    distribution: ActionDistribution
    value: jax.Array  # (rows,), in standard units, penalties aside
    h: jax.Array  # (rows, memory), which may have no units
    penalty: jax.Array | None  # (rows,), as `nets.penalty` takes it


@dataclass(frozen=True)
class ActorCritic:
    """The actor and the critic both read the one recurrent core, and both train it."""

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
    memory: int = 0
    state: int = 0  # numbers that the critic alone is given
    activation: Literal["relu", "swish", "tanh"] = "tanh"

    @property
    def encoder(self) -> PatchEncoder:
        return PatchEncoder(self.image, self.patches, self.channels)

    @property
    def _width(self) -> int:
        """The number of features of one observation."""
        built_in = self.encoder.features + self.vector + 2 * len(self.angles)
        return self.user_network.features if self.user_network else built_in

    def init(self, random: np.random.Generator, log_std: float) -> ActorCriticParameters:
        width = self._width + self.memory if self.user_network else self.hidden[-1]
        added = [self.memory] if self.shared_trunk else [self.memory, self.memory + self.state]
        weights = ActorCriticWeights(
            trunks=[self._new_trunk(random, size) for size in added],
            actor=new_orthogonal(random, width, self.actions.size, 0.01),
            critic=new_orthogonal(random, width, 1, 1),
            log_std=np.full(self.actions.size, log_std, np.float32),
        )
        scales = ActorCriticScales(vector=unscaled(self.vector), value=unscaled(1))
        if self.memory:
            weights["core"] = _new_gru(random, self._width + self.actions.size, self.memory)
        if self.state:
            scales["state"] = unscaled(self.state)
        return {"weights": weights, "scales": scales}

    def _new_trunk(self, random: np.random.Generator, added: int) -> Trunk:
        if self.user_network:
            return {"user": self.user_network.init(random)}
        encoder = [new_orthogonal(random, *shape, RELU_GAIN) for shape in self.encoder.shapes]
        width, layers = self._width + added, []
        for inputs, units in itertools.pairwise((width, *self.hidden)):
            layer = cast(HiddenLayer, new_orthogonal(random, inputs, units, RELU_GAIN))
            if self.layer_norm:
                layer["gain"] = np.ones(units, np.float32)
                layer["shift"] = np.zeros(units, np.float32)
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
        if self.state:  # acting has none, and makes no use of the value
            blank = jnp.zeros((len(inputs["vector"]), self.state))
            inputs["state"] = standardised(scales["state"], observation.get("state", blank))
        if "mask" in observation:
            inputs["mask"] = observation["mask"][:, : self.actions.size]
        return inputs | {key: observation[key] for key in ("h", "previous") if self.memory}

    def apply(
        self, weights: ActorCriticWeights, inputs: Observation, window: int = 1
    ) -> ActorCriticOutputs:
        """With memory, the inputs hold its state `h` and the `previous` action.

        With a `window`, the rows are sequences of that length, as `_gru_along` takes them.
        """
        seen = [self._features(trunk, inputs) for trunk in weights["trunks"]]
        h = self._remembered(weights, seen[0], inputs, window)
        added = [[h] if self.memory else [] for _ in seen]
        added[-1] += [jnp.asarray(inputs["state"])] if self.state else []
        features = [
            self._layers(trunk, jnp.concatenate([observed, *more], axis=1))
            for trunk, observed, more in zip(weights["trunks"], seen, added, strict=True)
        ]
        outputs = dense(weights["actor"], features[0], small_product)
        distribution = ActionDistribution(self.actions, outputs, weights["log_std"])
        value = dense(weights["critic"], features[-1], small_product)[:, 0]
        penalty = dense(weights["penalty"], features[-1])[:, 0] if "penalty" in weights else None
        return ActorCriticOutputs(distribution.under(inputs.get("mask")), value, h, penalty)

    def _remembered(
        self, weights: ActorCriticWeights, seen: jax.Array, inputs: Observation, window: int
    ) -> jax.Array:
        if not self.memory:
            return seen[:, :0]
        rows = jnp.concatenate([seen, inputs["previous"][:, : self.actions.size]], axis=1)
        core, h = weights["core"], inputs["h"]
        if window == 1:
            return _gru_cell(dense(core["inputs"], rows), dense(core["recurrent"], h), h)
        return _gru_along(core, rows, h, inputs["begins"], window)

    def _features(self, trunk: Trunk, inputs: Observation) -> jax.Array:
        if self.user_network:
            given = {"vector": inputs["vector"]} if self.vector else {}
            given |= {"image": _centred(inputs["image"])} if self.image else {}
            return self.user_network.apply(trunk["user"], given)
        parts = [inputs["vector"]] if self.vector else []
        if self.image:
            pixels = _centred(self.encoder.nested(inputs["image"]))
            parts.append(self.encoder.apply(trunk["encoder"], pixels))
        return jnp.concatenate(parts, axis=1)

    def _layers(self, trunk: Trunk, values: jax.Array) -> jax.Array:
        for layer in trunk.get("layers", ()):
            values = ACTIVATIONS[self.activation](dense(layer, values, small_product))
            if self.layer_norm:
                values = jax.nn.standardize(values) * layer["gain"] + layer["shift"]
        return values


def _centred(pixels: Tensor) -> jax.Array:
    return jnp.asarray(pixels) / 128 - 1


def _new_gru(random: np.random.Generator, inputs: int, units: int) -> GRUWeights:
    gain = max(1, 3 * units / inputs) ** 0.5  # so that each gate's input has a variance near 1
    return GRUWeights(
        inputs=new_orthogonal(random, inputs, 3 * units, gain / 2),
        recurrent=new_orthogonal(random, units, 3 * units, 1),
    )


def _gru_cell(of_inputs: Tensor, of_state: Tensor, h: Tensor) -> jax.Array:
    """The next state of a gated recurrent unit (Cho et al., 2014), from its two layers' outputs."""
    reset_x, update_x, candidate_x = jnp.split(of_inputs, 3, axis=-1)
    reset_h, update_h, candidate_h = jnp.split(of_state, 3, axis=-1)
    candidate = jnp.tanh(candidate_x + jax.nn.sigmoid(reset_x + reset_h) * candidate_h)
    return candidate + jax.nn.sigmoid(update_x + update_h) * (h - candidate)


def _gru_along(
    weights: GRUWeights, inputs: Tensor, stored: Tensor, begins: Tensor, length: int
) -> jax.Array:
    """The states along sequences of that length, whose rows are by time and then by sequence.

    A sequence starts from the `stored` state, and does so again in each row that `begins`.
    """

    def advance(apply: Apply, h: Tensor, now: tuple[Tensor, ...]) -> tuple[jax.Array, jax.Array]:
        gates, stored_h, anew = now
        h = jnp.where(anew[:, None], stored_h, h)
        after = _gru_cell(gates, apply("recurrent", h), h)
        return after, after

    columns = dense(weights["inputs"], inputs), stored, begins
    steps = tuple(column.reshape(length, -1, *column.shape[1:]) for column in columns)
    states = scan_layers(advance, {"recurrent": weights["recurrent"]}, steps[1][0], steps)
    return states.reshape(len(inputs), -1)
