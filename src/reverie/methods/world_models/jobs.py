"""The jobs that train the VAE and the MDN-RNN, and that pass recorded episodes through them."""

import functools
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypedDict, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax

from reverie.core.arrays import Array
from reverie.methods.world_models.config import DescentSettings, MemorySettings, VisionSettings
from reverie.methods.world_models.networks.latent import LatentModel, LatentWeights, encoder_of
from reverie.methods.world_models.networks.mdn_rnn import MDNRNN, MDNRNNWeights
from reverie.methods.world_models.networks.vae import VAE, VAEWeights
from reverie.methods.world_models.policy import WorldModelPolicy
from reverie.nets import soap
from reverie.nets.chunks import in_chunks
from reverie.nets.layers import LSTMState
from reverie.nets.optimiser import Adam, TrainState, train_steps
from reverie.nets.types import Layer, Tensor, Terms
from reverie.storage import episodes
from reverie.storage.episodes import Shard

_ENCODING_BATCH = 64
W = TypeVar("W")


class TrainJob(NamedTuple, Generic[W]):
    """One iteration's gradient steps."""

    state: TrainState[W]
    examples: Shard
    done: int  # iterations of this stage before this one
    iterations: int
    random: np.random.Generator

    def rates(self, settings: DescentSettings) -> Array:
        """This iteration's learning rates, from half a cosine over the stage."""
        schedule = optax.cosine_decay_schedule(
            settings.learning_rate, self.iterations * settings.steps, settings.final_rate_share
        )
        with jax.enable_x64():  # so that each rate is rounded only once, where it is used
            steps = self.done * settings.steps + np.arange(float(settings.steps))
            return np.asarray(schedule(steps))


def _optimiser(settings: DescentSettings) -> Adam:
    return soap.OPTIMISERS[settings.optimiser](max_element=settings.gradient_clip)


def merged(replicas: list[TrainState[W]]) -> TrainState[W]:
    """Their average. They began in the same bases, so their moments can be averaged too."""
    state = jax.tree.map(lambda *all_: np.asarray(np.mean(all_, axis=0), all_[0].dtype), *replicas)
    return soap.between_updates(state)


class ImageBatch(TypedDict):
    image: Array  # (batch, height, width, channels), in bytes
    noise: Array  # (batch, latents)


class SequenceBatch(TypedDict):
    """Windows of encoded episodes. Each column is (time, batch, ...)."""

    latents: Array
    action: Array
    reward: Array
    terminated: Array
    valid: Array


@dataclass(frozen=True)
class VAELoss:
    net: VAE
    settings: VisionSettings

    def __call__(self, weights: VAEWeights, batch: ImageBatch) -> tuple[jax.Array, Terms]:
        settings = self.settings
        given = batch["image"], batch["noise"], settings.emphasis, settings.image_nats
        error, kl = self.net.losses(weights, *given)
        charged = jnp.maximum(kl, settings.kl_floor * self.net.latents)
        loss = error.mean() + settings.kl_weight * charged.mean()
        return loss, {"reconstruction_loss": error.mean(), "kl_loss": kl.mean()}


def train_vae(
    loss: VAELoss, job: TrainJob[VAEWeights]
) -> tuple[TrainState[VAEWeights], dict[str, float]]:
    net, settings, state, size = loss.net, loss.settings, job.state, loss.settings.batch_size
    if state["count"] == 0:
        count = min(len(job.examples["image_ends"]), 1024)
        sample = episodes.images(job.examples, range(count), net.shape)
        state = {**state, "weights": net.fitted_to(state["weights"], sample)}
    batches = (
        ImageBatch(
            image=episodes.images(job.examples, range(step * size, (step + 1) * size), net.shape),
            noise=job.random.standard_normal((size, net.latents), np.float32),
        )
        for step in range(settings.steps)
    )
    return train_steps(loss, state, batches, job.rates(settings), _optimiser(settings))


@dataclass(frozen=True)
class RNNLoss:
    net: MDNRNN
    settings: MemorySettings

    def __call__(self, weights: MDNRNNWeights, batch: SequenceBatch) -> tuple[jax.Array, Terms]:
        """The latents' negative log-likelihood, plus the errors of the reward and the ending.

        Only termination counts as an ending, and truncation does not.
        """
        now, next_latents = jax.tree.map(lambda column: column[:-1], batch), batch["latents"][1:]
        h = self.net.unroll(weights["lstm"], now["latents"], now["action"])["h"]
        prediction, ended = self.net.predict(weights, h, now["latents"]), now["terminated"]
        end_error = optax.sigmoid_binary_cross_entropy(
            prediction.end_logit, ended.astype(jnp.float32)
        )
        errors = {
            "latent_loss": -prediction.log_likelihood(next_latents).mean(axis=-1),
            "reward_loss": jnp.square(prediction.reward - now["reward"]),
            "end_loss": end_error * jnp.where(ended, self.settings.end_emphasis, 1),
        }
        terms = {
            name: (error * now["valid"]).sum() / now["valid"].sum()
            for name, error in errors.items()
        }
        loss = terms["latent_loss"] + self.settings.reward_weight * terms["reward_loss"]
        return loss + self.settings.end_weight * terms["end_loss"], terms


def train_rnn(
    loss: RNNLoss, job: TrainJob[MDNRNNWeights]
) -> tuple[TrainState[MDNRNNWeights], dict[str, float]]:
    settings, size = loss.settings, loss.settings.batch_size

    def batch(step: int) -> SequenceBatch:
        chosen = slice(step * size, (step + 1) * size)
        rows = {key: column[chosen].swapaxes(0, 1) for key, column in job.examples.items()}
        if settings.sample_latents:
            noise = job.random.standard_normal(rows["latents"].shape, np.float32)
            rows["latents"] = rows["latents"] + rows["spread"] * noise
        return cast(SequenceBatch, rows)

    batches = map(batch, range(settings.steps))
    return train_steps(loss, job.state, batches, job.rates(settings), _optimiser(settings))


class TrainedModel(NamedTuple):
    policy: WorldModelPolicy
    weights: LatentWeights


_encode = jax.jit(LatentModel.encode, static_argnums=0)


def encode(model: TrainedModel, shard: Shard) -> Shard:
    """The episodes as the RNN sees them: latents for observations, and standardised rewards."""
    policy, encoder = model.policy, jax.device_put(encoder_of(model.weights))
    shape = policy.vae.shape if policy.vae else None

    def compute(rows: Array) -> tuple[Array, Array]:
        seen = episodes.observations(shard, rows, shape)
        return jax.device_get(_encode(policy.world_model, encoder, seen))

    latents, spread = in_chunks(compute, len(shard["reward"]), _ENCODING_BATCH)
    reward = (shard["reward"] - model.weights["reward"]["mean"]) / model.weights["reward"]["std"]
    kept = {key: shard[key] for key in ("action", "terminated", "lengths")}
    outputs = shard["outputs"] if "outputs" in shard else policy.imitation(shard["action"])
    return kept | {"outputs": outputs, "latents": latents, "spread": spread, "reward": reward}


def feature_moments(model: TrainedModel, shard: Shard) -> Array:
    """The sum of x x' over an encoded shard's decisions, for x = (features, 1, outputs then)."""
    policy, lstm = model.policy, jax.device_put(model.weights["rnn"]["lstm"])
    decisions = shard["lengths"] - 1
    first = episodes.last_rows(shard) - decisions
    carry, seen = policy.rnn.blank(len(first)), []
    for time in range(decisions.max()):
        rows = first + np.minimum(time, decisions)
        latents, actions = shard["latents"][rows], shard["action"][rows]
        features, carry = _replay_step(policy, lstm, carry, latents, actions)
        x = np.hstack([features, np.ones((len(rows), 1)), shard["outputs"][rows]])
        seen.append(x[time < decisions])
    x = np.concatenate(seen)
    return x.T @ x


@functools.partial(jax.jit, static_argnums=0)
def _replay_step(
    policy: WorldModelPolicy, lstm: Layer, carry: LSTMState, latents: Tensor, actions: Tensor
) -> tuple[jax.Array, LSTMState]:
    features = policy.controller_inputs(latents, carry)
    return features, policy.rnn.advance(lstm, carry, latents, actions)
