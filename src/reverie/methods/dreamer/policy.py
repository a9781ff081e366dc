"""The agent of `dreamer`: the model's posterior tracks the state, and an actor acts on that."""

from dataclasses import dataclass, replace
from typing import ClassVar, NotRequired, Self, TypedDict

import jax
import jax.numpy as jnp
import numpy as np

from reverie.agents.model.world_model import ModelState
from reverie.agents.policy import RNG, AnyPolicy, Extras, PolicyBundle, new_rng, next_keys
from reverie.core.arrays import Array
from reverie.core.settings import Values
from reverie.methods.dreamer.networks import (
    RSSMEncoderWeights,
    RSSMModel,
    RSSMModelWeights,
    RSSMScales,
    rssm_state,
)
from reverie.methods.dreamer.rssm import RSSMState, RSSMWeights
from reverie.nets.distributions import ActionDistribution, TanhGaussian, squashed
from reverie.nets.layers import mlp
from reverie.nets.types import Layer, Observation, Tensor
from reverie.spaces.actions import ActionLayout

_LEAST_STD = 0.1


class DreamerParameters(TypedDict):
    scales: RSSMScales
    encoder: RSSMEncoderWeights
    rssm: RSSMWeights
    actor: list[Layer]


class DreamerCarry(TypedDict):
    h: Tensor
    z: Tensor
    action: Tensor
    rng: NotRequired[RNG]


@dataclass(frozen=True)
class DreamerPolicy:
    kind: ClassVar[str] = "dreamer"

    model: RSSMModel
    actions: ActionLayout
    deterministic: bool
    hold: int = 1  # the most decisions for which the noise in drawn actions stays the same

    @property
    def world_model(self) -> RSSMModel:
        return self.model

    def model_weights(self, bundle: PolicyBundle, carry: object) -> RSSMModelWeights:
        return bundle.model

    def with_determinism(self, deterministic: bool) -> Self:
        return replace(self, deterministic=deterministic)

    def graphs(self, parameters: DreamerParameters) -> list[tuple[AnyPolicy, DreamerParameters]]:
        return [(self, parameters)]

    def sizes(self, parameters: DreamerParameters) -> Values:
        model, rssm = self.model, self.model.rssm
        sizes = {name: getattr(rssm, name) for name in ("memory", "hidden", "latents", "classes")}
        sizes |= {"patches": model.patches, "channels": model.channels} if model.patches else {}
        return {
            f"model.{name}": size for name, size in (sizes | {"width": model.width}).items()
        } | {"imagination.hidden": [len(layer["bias"]) for layer in parameters["actor"][:-1]]}

    def initial_carry(self, seeds: Array) -> DreamerCarry:
        h, z = self.model.rssm.blank(len(seeds))
        carry = DreamerCarry(h=h, z=z, action=np.zeros((len(seeds), self.actions.size), np.float32))
        return carry if self.deterministic else {**carry, "rng": new_rng(seeds)}

    def step(
        self, parameters: DreamerParameters, carry: DreamerCarry, observation: Observation
    ) -> tuple[jax.Array, DreamerCarry, Extras]:
        model, noise = self.model, None
        if not self.deterministic:
            keys, rng = next_keys(carry["rng"])
            for_latents, for_action = jax.vmap(jax.random.split, out_axes=1)(keys)
            if self.hold > 1:
                for_action = held_keys(carry["rng"], self.hold)
            noise, carry = model.rssm.noise(for_latents), {**carry, "rng": rng}
        embedding = model.embed(
            parameters["encoder"], model.scaled(parameters["scales"], observation)
        )
        before = RSSMState(carry["h"], carry["z"])
        state = model.rssm.observe(parameters["rssm"], before, carry["action"], embedding, noise)
        distribution = self.distribution(parameters["actor"], state.features)
        distribution = distribution.under(observation.get("mask"))
        if self.deterministic:
            action = _typical(distribution)
        else:
            action = squashed(self.actions, distribution.sample(for_action))
        return action, {**carry, "h": state.h, "z": state.z, "action": action}, {}

    def distribution(self, actor: list[Layer], features: Tensor) -> ActionDistribution:
        """The distribution of the raw actions, which are then `squashed`."""
        outputs, spread = jnp.split(mlp(actor, features, "normed_silu"), 2, axis=-1)
        std = _LEAST_STD + (1 - _LEAST_STD) * jax.nn.sigmoid(spread + 1)
        return ActionDistribution(self.actions, outputs, jnp.log(std))

    def act_in_model(self, parameters: DreamerParameters, state: ModelState) -> jax.Array:
        return _typical(self.distribution(parameters["actor"], rssm_state(state).features))

    def trained_in(self, weights: RSSMModelWeights) -> bool:
        return True


def _typical(distribution: ActionDistribution) -> jax.Array:
    """The likeliest choices, and the mean of each continuous action.

    Its mode would be further out than the actions of training were on average.
    """
    mean = TanhGaussian(distribution.outputs, distribution.log_std).mean()
    return jnp.where(distribution.layout.continuous(), mean, distribution.mode())


def held_keys(rng: RNG, longest: int) -> jax.Array:
    """Keys that stay the same for some decisions, so that their noise is correlated in time.

    Each block of `longest` decisions draws how many, log-uniformly.
    """
    time = rng["time"] + rng["seed"] % longest
    within = time % longest

    def keys(at: Tensor, purpose: int) -> jax.Array:
        return jax.vmap(jax.random.fold_in, (0, None))(next_keys({**rng, "time": at})[0], purpose)

    held = (longest + 1.0) ** jax.vmap(jax.random.uniform)(keys(time - within, 2))
    return keys(time - within % held.astype(time.dtype), 3)
