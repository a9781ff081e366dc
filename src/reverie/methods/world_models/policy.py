"""The World Models agent: a VAE encodes, a controller acts, and an MDN-RNN takes both in."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, NotRequired, Self, TypedDict, cast

import jax
import jax.numpy as jnp
import numpy as np

from reverie.agents.model.world_model import ModelState
from reverie.agents.policy import RNG, AnyPolicy, Extras, PolicyBundle, new_rng, normal
from reverie.core.arrays import Array
from reverie.methods.world_models.networks.latent import Encoder, LatentModel, LatentWeights
from reverie.methods.world_models.networks.mdn_rnn import MDNRNN
from reverie.methods.world_models.networks.vae import ConvVAE, PatchVAE
from reverie.nets.distributions import choose
from reverie.nets.layers import LSTMState
from reverie.nets.types import Layer, Observation, Tensor
from reverie.spaces.actions import ActionLayout

Inputs = Literal["z", "z+h", "z+h+c"]


class Controller(TypedDict):
    """Each layer is (outputs, inputs + 1). Its last column is its bias."""

    controller: Array
    readout: NotRequired[Array]


class ControllerParameters(Controller):
    lstm: Layer


class WorldModelParameters(ControllerParameters):
    encoder: Encoder


class WorldModelCarry(LSTMState, total=False):
    rng: RNG
    drift: Tensor


@dataclass(frozen=True)
class WorldModelPolicy:
    kind: ClassVar[str] = "world-model"

    vae: PatchVAE | ConvVAE | None  # None when the observation has no image
    rnn: MDNRNN
    actions: ActionLayout
    sample_latents: bool = False
    noise: float = 0.0  # the spread of exploration noise on the controller's outputs
    noise_persistence: float = 0.0  # its correlation between one decision and the next
    inputs: Inputs = "z+h"
    hidden: int = 0  # units between `controller` and `readout`; 0 for a linear controller
    bins: tuple[int, ...] = ()  # if given, one output is cut into equal bins for these choices

    @property
    def world_model(self) -> LatentModel:
        return LatentModel(self.vae, self.rnn)

    @property
    def features(self) -> int:
        return self.rnn.latents + self.inputs.count("+") * self.rnn.hidden

    @property
    def outputs(self) -> int:
        return 1 if self.bins else self.actions.size

    @property
    def controller_shapes(self) -> dict[str, tuple[int, int]]:
        shapes = {"controller": (self.hidden or self.outputs, self.features + 1)}
        return shapes | ({"readout": (self.outputs, self.hidden + 1)} if self.hidden else {})

    def model_weights(self, bundle: PolicyBundle, carry: object) -> LatentWeights | None:
        return bundle.model

    def with_determinism(self, deterministic: bool) -> Self:
        return replace(self, sample_latents=not deterministic)

    def graphs(
        self, parameters: WorldModelParameters
    ) -> list[tuple[AnyPolicy, WorldModelParameters]]:
        return [(self, parameters)]

    def initial_carry(self, seeds: Array) -> WorldModelCarry:
        carry = cast(WorldModelCarry, self.rnn.blank(len(seeds)))
        if self.noise or self.sample_latents:
            carry["rng"] = new_rng(seeds)
            carry["drift"] = np.zeros((len(seeds), self.outputs), np.float32)
        return carry

    def step(
        self, parameters: WorldModelParameters, carry: WorldModelCarry, observation: Observation
    ) -> tuple[jax.Array, WorldModelCarry, Extras]:
        latents, spread = self.world_model.encode(parameters["encoder"], observation)
        drift = jnp.zeros(())
        if "rng" in carry:
            noise, rng = normal(carry["rng"], self.rnn.latents + self.outputs)
            if self.sample_latents:
                latents += spread * noise[:, : self.rnn.latents]
            kept, fresh = self.noise_persistence, noise[:, self.rnn.latents :]
            drift = kept * jnp.asarray(carry["drift"]) + math.sqrt(1 - kept**2) * fresh
            carry = {**carry, "rng": rng, "drift": drift}
        mask = observation.get("mask")
        action, lstm, first = self.decide(parameters, carry, latents, self.noise * drift, mask)
        return action, {**carry, "h": lstm["h"], "c": lstm["c"]}, {"outputs": first}

    def decide(
        self,
        parameters: ControllerParameters,
        carry: LSTMState,
        latents: Tensor,
        noise: jax.Array | float = 0.0,
        mask: Tensor | None = None,
    ) -> tuple[jax.Array, LSTMState, jax.Array]:
        """Act on latents. Returns the action, the LSTM's state and the first layer's outputs."""
        first = _layer(parameters["controller"], self.controller_inputs(latents, carry))
        outputs = (_layer(parameters["readout"], jnp.tanh(first)) if self.hidden else first) + noise
        action = choose(self.actions, outputs, self.bins, mask)
        return action, self.rnn.advance(parameters["lstm"], carry, latents, action), first

    def act_in_model(self, parameters: WorldModelParameters, state: ModelState) -> jax.Array:
        return self.decide(parameters, state["carry"], state["latents"])[0]

    def trained_in(self, weights: LatentWeights) -> bool:
        return "temperature" in weights

    def controller_inputs(self, latents: Tensor, carry: LSTMState) -> jax.Array:
        """The features, as (batch, features). The cell is squashed, as it grows without bound."""
        parts = [latents, carry["h"], jnp.tanh(carry["c"])]
        return jnp.concatenate(parts[: 1 + self.inputs.count("+")], axis=-1)

    def imitation(self, actions: Array) -> Array:
        """Outputs of the first layer that would give these action vectors, where that is known."""
        if self.hidden:
            return np.zeros((len(actions), self.hidden), np.float32)
        if self.bins:
            middles = (2 * np.arange(len(self.bins)) + 1) / len(self.bins) - 1
            actions = actions[:, self.bins] @ middles[:, None]
        else:
            actions = np.where(self.actions.continuous(), actions, 2 * actions - 1)
        return np.arctanh(np.clip(actions, -0.9, 0.9), dtype=np.float32)


def _layer(weights: Array, inputs: jax.Array) -> jax.Array:
    """Apply one matrix, or one for each slot, to inputs of (slots, inputs)."""
    inputs = jnp.concatenate([inputs, jnp.ones((len(inputs), 1))], axis=-1)
    return (inputs[:, None, :] * weights).sum(axis=-1)
