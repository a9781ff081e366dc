"""The jobs that train V and M, and that pass recorded episodes through them."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from reverie.agents.world_model import WorldModelPolicy
from reverie.arrays import Array, Tree
from reverie.methods.world_models.config import MemorySettings, VisionSettings
from reverie.nets.chunks import in_chunks
from reverie.nets.descent import descend
from reverie.nets.mdn_rnn import MDNRNN
from reverie.nets.vae import VAE
from reverie.storage import episodes
from reverie.storage.episodes import Shard

Terms = dict[str, jax.Array]

_ENCODING_BATCH = 64


class Lesson(NamedTuple):
    """One iteration's worth of gradient steps."""

    learner: Tree
    examples: Shard
    rates: Array
    random: np.random.Generator


@dataclass(frozen=True)
class VisionLoss:
    net: VAE
    settings: VisionSettings

    def __call__(self, weights: Tree, batch: Tree) -> tuple[jax.Array, Terms]:
        error, kl = self.net.losses(weights, batch["image"], batch["noise"], self.settings.emphasis)
        charged = jnp.maximum(kl, self.settings.kl_floor * self.net.latents)
        loss = error.mean() + self.settings.kl_weight * charged.mean()
        return loss, {"reconstruction_loss": error.mean(), "kl_loss": kl.mean()}


def train_vision(loss: VisionLoss, lesson: Lesson) -> tuple[Tree, dict[str, float]]:
    net, size, learner = loss.net, loss.settings.batch_size, lesson.learner
    shape = net.shape
    if learner["count"] == 0:
        sample = range(min(len(lesson.examples["image_ends"]), 1024))
        weights = net.fitted_to(learner["weights"], episodes.images(lesson.examples, sample, shape))
        learner = learner | {"weights": weights}
    batches = (
        {
            "image": episodes.images(lesson.examples, range(step * size, (step + 1) * size), shape),
            "noise": lesson.random.standard_normal((size, net.latents), np.float32),
        }
        for step in range(len(lesson.rates))
    )
    return descend(loss, learner, batches, lesson.rates, loss.settings.gradient_clip)


@dataclass(frozen=True)
class MemoryLoss:
    net: MDNRNN
    settings: MemorySettings

    def __call__(self, weights: Tree, batch: Tree) -> tuple[jax.Array, Terms]:
        """The batch is (time, window, ...). A cut-off episode is no ending: only termination is."""
        latents, following = batch["latents"][:-1], batch["latents"][1:]
        action, reward, ended, valid = (
            batch[key][:-1] for key in ("action", "reward", "terminated", "valid")
        )
        h, _ = self.net.unroll(weights["lstm"], latents, action)
        prediction = self.net.predict(weights, h, latents)
        end_error = optax.sigmoid_binary_cross_entropy(
            prediction.end_logit, ended.astype(jnp.float32)
        )
        errors = {
            "latent_loss": -prediction.log_likelihood(following).mean(axis=-1),
            "reward_loss": jnp.square(prediction.reward - reward),
            "end_loss": end_error * jnp.where(ended, self.settings.end_emphasis, 1),
        }
        terms = {name: (error * valid).sum() / valid.sum() for name, error in errors.items()}
        loss = terms["latent_loss"] + self.settings.reward_weight * terms["reward_loss"]
        return loss + self.settings.end_weight * terms["end_loss"], terms


def train_memory(loss: MemoryLoss, lesson: Lesson) -> tuple[Tree, dict[str, float]]:
    def batches() -> Iterator[Tree]:
        size = loss.settings.batch_size
        for start in range(0, len(lesson.rates) * size, size):
            batch = {
                key: rows[start : start + size].swapaxes(0, 1)
                for key, rows in lesson.examples.items()
            }
            if loss.settings.sample_latents:
                noise = lesson.random.standard_normal(batch["latents"].shape, np.float32)
                batch["latents"] = batch["latents"] + batch["spread"] * noise
            yield batch

    return descend(loss, lesson.learner, batches(), lesson.rates, loss.settings.gradient_clip)


class Encoding(NamedTuple):
    policy: WorldModelPolicy
    senses: Tree
    reward_scale: Tree


_perceive = jax.jit(WorldModelPolicy.perceive, static_argnums=0)


def encode(encoding: Encoding, shard: Shard) -> Shard:
    """The same episodes as M sees them: latents for observations, and standardised rewards."""
    policy, senses = encoding.policy, jax.device_put(encoding.senses)
    shape = policy.vision.shape if policy.vision else None

    def compute(rows: Array) -> Tree:
        return jax.device_get(_perceive(policy, senses, episodes.observations(shard, rows, shape)))

    latents, spread = in_chunks(compute, len(shard["reward"]), _ENCODING_BATCH)
    reward = (shard["reward"] - encoding.reward_scale["mean"]) / encoding.reward_scale["std"]
    kept = {key: shard[key] for key in ("action", "terminated", "lengths")}
    outputs = shard["outputs"] if "outputs" in shard else policy.imitation(shard["action"])
    return kept | {"outputs": outputs, "latents": latents, "spread": spread, "reward": reward}


def feature_moments(memory: tuple[WorldModelPolicy, Tree], shard: Shard) -> Array:
    """The sum of x x' over an encoded shard's decisions, for x = (features, 1, outputs then)."""
    policy, lstm = memory[0], jax.device_put(memory[1])
    decisions = shard["lengths"] - 1
    first = np.cumsum(shard["lengths"]) - shard["lengths"]
    carry: Tree = (np.zeros((len(first), policy.memory.hidden), np.float32),) * 2
    seen = []
    for time in range(decisions.max()):
        rows = first + np.minimum(time, decisions)
        features, carry = _replay(
            policy, lstm, carry, shard["latents"][rows], shard["action"][rows]
        )
        seen.append(
            np.hstack([features, np.ones((len(rows), 1)), shard["outputs"][rows]])[time < decisions]
        )
    x = np.concatenate(seen)
    return x.T @ x


@functools.partial(jax.jit, static_argnums=0)
def _replay(
    policy: WorldModelPolicy, lstm: Tree, carry: Tree, latents: jax.Array, actions: jax.Array
) -> tuple[jax.Array, Tree]:
    return policy.gather(latents, *carry), policy.memory.advance(lstm, carry, latents, actions)
