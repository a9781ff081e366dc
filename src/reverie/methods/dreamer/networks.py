"""The model of `dreamer`: an RSSM between an encoder and heads for observation, reward and end."""

import math
from dataclasses import dataclass
from typing import NotRequired, TypedDict

import jax
import jax.numpy as jnp
import numpy as np

from reverie.agents.model.world_model import Imagined, ModelState
from reverie.core.arrays import Array
from reverie.methods.dreamer import two_hot
from reverie.methods.dreamer.rssm import RSSM, RSSMState, RSSMWeights
from reverie.nets.encoder import PatchEncoder
from reverie.nets.layers import RELU_GAIN, dense, mlp, new_dense, new_layers, normed_silu
from reverie.nets.normalisation import Scale, restored, symexp, symlog
from reverie.nets.types import ImageShape, Layer, Observation, Tensor

PIXEL_GAIN = 4.0  # the networks see and give this times a pixel's distance from its average


class RSSMScales(TypedDict):
    """What is measured on the replay buffer, and not learned."""

    image: NotRequired[Array]  # the average, from 0 to 1, in nested order
    vector: NotRequired[Scale]
    reward_unit: Array  # the size of a typical reward
    reward_values: Array  # of the bins, in that unit
    ends: Array  # 1 if any episode has terminated


class RSSMEncoderWeights(TypedDict):
    image: NotRequired[list[Layer]]
    vector: NotRequired[Layer]
    output: Layer


class RSSMDecoderWeights(TypedDict):
    hidden: Layer
    image: NotRequired[list[Layer]]
    vector: NotRequired[Layer]


class RSSMNetworks(TypedDict):
    encoder: RSSMEncoderWeights
    rssm: RSSMWeights
    decoder: RSSMDecoderWeights
    outcome: list[Layer]  # the logits of the reward's bins, and then that of the ending


class RSSMModelWeights(TypedDict):
    networks: RSSMNetworks
    scales: RSSMScales


@dataclass(frozen=True)
class RSSMModel:
    """A `WorldModel`. A step's reward and ending are predicted from the memory that it leads to.

    They do not depend on the latents drawn after it. Those are drawn independently of each other,
    and so would understate a rare risk that takes several of them to express.
    """

    rssm: RSSM
    image: ImageShape | None
    vector: int
    patches: tuple[int, ...]
    channels: tuple[int, ...]
    width: int  # of the encoder's last hidden layer, and of the decoder's first

    @property
    def patch_encoder(self) -> PatchEncoder:
        return PatchEncoder(self.image, self.patches, self.channels)

    @property
    def classes(self) -> int:
        return self.rssm.classes

    def init(self, random: np.random.Generator) -> RSSMNetworks:
        rssm, width, patches = self.rssm, self.width, self.patch_encoder
        encoder = RSSMEncoderWeights(output=new_dense(random, width, rssm.hidden))
        decoder = RSSMDecoderWeights(hidden=new_dense(random, rssm.features, width))
        if self.image:
            shapes = [*patches.shapes, (patches.features, width)]
            encoder["image"] = [new_dense(random, *shape, RELU_GAIN) for shape in shapes]
            decoder["image"] = [
                new_dense(random, narrow, wide, RELU_GAIN if at else 0.1)
                for at, (wide, narrow) in reversed(list(enumerate(shapes)))
            ]
        if self.vector:
            encoder["vector"] = new_dense(random, self.vector, width)
            # With no bias, the norm would hide how far the numbers are from their means.
            encoder["vector"]["bias"] += random.normal(0, 1, width)
            decoder["vector"] = new_dense(random, width, self.vector, 0.1)
        outcome = new_layers(random, [rssm.memory, rssm.hidden, two_hot.BINS + 1], 1.0)
        return RSSMNetworks(
            encoder=encoder, rssm=rssm.init(random), decoder=decoder, outcome=outcome
        )

    def scaled(self, scales: RSSMScales, observation: Observation) -> dict[str, jax.Array]:
        """What the encoder takes and the decoder gives. Images in rows are nested already."""
        parts = {}
        if self.image:
            images = observation["image"]
            nested = images if images.ndim == 2 else self.patch_encoder.nested(images)
            pixels = jnp.asarray(nested, jnp.float32)
            parts["image"] = pixels * (PIXEL_GAIN / 255) - PIXEL_GAIN * scales["image"]
        if self.vector:
            scale = scales["vector"]
            parts["vector"] = symlog((observation["vector"] - scale["mean"]) / scale["std"])
        return parts

    def embed(self, encoder: RSSMEncoderWeights, scaled: Observation) -> jax.Array:
        parts = [dense(encoder["vector"], scaled["vector"])] if self.vector else []
        if self.image:
            *layers, last = encoder["image"]
            parts.append(dense(last, self.patch_encoder.apply(layers, scaled["image"])))
        return dense(encoder["output"], normed_silu(sum(parts[1:], parts[0])))

    def reconstruct(self, decoder: RSSMDecoderWeights, features: jax.Array) -> dict[str, jax.Array]:
        hidden = normed_silu(dense(decoder["hidden"], features))
        parts = {"vector": dense(decoder["vector"], hidden)} if self.vector else {}
        if self.image:
            parts["image"] = self.patch_encoder.mirrored(decoder["image"], hidden)
        return parts

    def outcome_logits(self, layers: list[Layer], h: Tensor) -> tuple[jax.Array, jax.Array]:
        logits = mlp(layers, h, "normed_silu")
        return logits[:, :-1], logits[:, -1] - 4  # endings are rare

    def outcome(
        self, layers: list[Layer], scales: RSSMScales, h: Tensor
    ) -> tuple[jax.Array, jax.Array]:
        """The expected reward, in `reward_unit`s, and the chance that the episode goes on."""
        bins, ending = self.outcome_logits(layers, h)
        reward = two_hot.mean(bins, scales["reward_values"])
        return reward, 1 - scales["ends"] * jax.nn.sigmoid(ending)

    def observe(
        self,
        weights: RSSMModelWeights,
        observation: Observation,
        state: ModelState | None = None,
        action: Tensor | None = None,
    ) -> ModelState:
        networks = weights["networks"]
        embedding = self.embed(networks["encoder"], self.scaled(weights["scales"], observation))
        if state is None or action is None:
            before = self.rssm.blank(len(embedding))
            action = jnp.zeros((len(embedding), self.rssm.actions))
        else:
            before = rssm_state(state)
        return _model_state(self.rssm.observe(networks["rssm"], before, action, embedding, None))

    def imagine(
        self,
        weights: RSSMModelWeights,
        state: ModelState,
        action: Tensor,
        keys: jax.Array | None = None,
        temperature: Tensor | float | None = None,
    ) -> Imagined:
        networks, scales = weights["networks"], weights["scales"]
        noise = None if keys is None else self.rssm.noise(keys)
        if noise is not None and temperature is not None:
            noise = noise**temperature  # as if the logits were divided by it
        after = self.rssm.imagine(networks["rssm"], rssm_state(state), action, noise)
        reward, continues = self.outcome(networks["outcome"], scales, after.h)
        return Imagined(_model_state(after), reward * scales["reward_unit"], continues)

    def decode(self, weights: RSSMModelWeights, state: ModelState) -> Observation:
        scales = weights["scales"]
        parts = self.reconstruct(weights["networks"]["decoder"], rssm_state(state).features)
        if self.image:
            pixels = self.patch_encoder.unnested(parts["image"] / PIXEL_GAIN + scales["image"])
            parts["image"] = jnp.rint(jnp.clip(pixels, 0, 1) * 255).astype(jnp.uint8)
        if self.vector:
            parts["vector"] = restored(scales["vector"], symexp(parts["vector"]))
        return parts

    def vector_scale(self, weights: RSSMModelWeights) -> Scale:
        return weights["scales"]["vector"]

    @property
    def pixels(self) -> int:
        return math.prod(self.image or [0])


def rssm_state(state: ModelState) -> RSSMState:
    return RSSMState(state["carry"]["h"], state["latents"])


def _model_state(state: RSSMState) -> ModelState:
    return {"latents": state.z, "carry": {"h": state.h}}
