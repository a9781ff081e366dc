"""The job that trains the world model on replayed sequences."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, NotRequired, TypedDict, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax

from reverie.core.arrays import Array, Columns
from reverie.methods.dreamer import two_hot
from reverie.methods.dreamer.config import DreamerConfig, RSSMSettings
from reverie.methods.dreamer.model import Networks, RSSMModel, RSSMScales
from reverie.methods.dreamer.noise import ExponentialNoise
from reverie.methods.dreamer.rssm import RSSMState, Steps
from reverie.nets.optimiser import averaged
from reverie.nets.soap import Soap, SoapState, with_new_bases
from reverie.nets.types import Terms
from reverie.runtime import stopping
from reverie.storage import episodes

_SOAP = Soap(max_norm=300)
T = TypeVar("T", Array, jax.Array)


class Starts(TypedDict):
    """Replayed states, for imagination to start from."""

    h: Array  # in half precision
    z: Array  # as bits


class ModelJob(NamedTuple):
    state: SoapState[Networks]
    scales: RSSMScales
    error_weights: dict[str, float]  # of each part of the observation
    reward_range: tuple[float, float]  # in units from the centre, like the sequences' rewards
    sequences: Columns  # (updates, window, batch, ...), but for images: an update's are joined
    may_start: Array  # for each of those rows
    random: np.random.Generator


class ModelResult(NamedTuple):
    state: SoapState[Networks]
    starts: Starts
    metrics: dict[str, float]


class Batch(TypedDict):
    """Columns are (window, batch, ...), but for observations, which are in rows."""

    image: NotRequired[Array]
    vector: NotRequired[Array]
    action: Array
    first: Array
    reward: Array  # two-hot
    terminated: Array
    noise: Array


class Inputs(NamedTuple):
    batch: Batch
    carry: RSSMState
    scales: RSSMScales
    error_weights: dict[str, float]


@dataclass(frozen=True)
class ModelLoss:
    """That of DreamerV3 (Hafner et al., 2023). Its terms hold the posterior states too."""

    model: RSSMModel
    settings: RSSMSettings

    @property
    def stride(self) -> int:
        return self.settings.decode_every if self.model.patches else 1

    def __call__(self, networks: Networks, inputs: Inputs) -> tuple[jax.Array, Terms]:
        model, settings, batch = self.model, self.settings, inputs.batch
        seen = model.scaled(inputs.scales, batch)  # type: ignore[arg-type]
        embedding = model.embed(networks["encoder"], seen).reshape(*batch["first"].shape, -1)
        steps = Steps(embedding, batch["action"], batch["first"], batch["noise"])
        states, posterior = jax.tree.map(
            _rows, model.rssm.unroll(networks["rssm"], inputs.carry, steps)
        )
        features, rows = states.features, len(posterior)

        def decoded(values: jax.Array) -> jax.Array:
            return _rows(values.reshape(*batch["first"].shape, -1)[:: self.stride])

        guesses = model.reconstruct(networks["decoder"], decoded(features))
        errors = {part: guess - decoded(seen[part]) for part, guess in guesses.items()}
        if model.image:
            errors["image"] = _within_range(errors["image"], decoded(jnp.asarray(batch["image"])))
        reconstruction = sum(
            inputs.error_weights[part] * jnp.square(own).sum() / len(own)
            for part, own in errors.items()
        )
        bins, ending = model.outcome_logits(networks["outcome"], states.h)
        led_to = 1 - batch["first"].ravel()
        reward = (optax.softmax_cross_entropy(bins, _rows(batch["reward"])) * led_to).mean()
        end = (
            optax.sigmoid_binary_cross_entropy(ending, batch["terminated"].ravel()) @ led_to / rows
        )

        # One divergence, whose gradient is weighted differently on its two sides.
        prior = _weighted(model.rssm.prior(networks["rssm"], states.h), settings.dynamics_weight)
        posterior = _weighted(posterior, settings.representation_weight)
        kl = (posterior * jnp.log(posterior / prior)).sum(axis=1)
        loss = reconstruction + settings.reward_weight * reward + settings.end_weight * end
        return loss + jnp.maximum(kl, settings.free_nats).mean(), {
            "reconstruction_loss": jnp.asarray(reconstruction),
            "reward_loss": reward,
            "end_loss": end,
            "kl_loss": kl.mean(),
            "h": states.h,
            "z": states.z,
        }


def _within_range(errors: jax.Array, pixels: jax.Array) -> jax.Array:
    """Darker than black is no error, nor brighter than white, as decoding clips them.

    A decoder can then draw more small objects than its last hidden layer has units.
    """
    return jnp.where(pixels == jnp.where(errors < 0, 0, 255), 0, errors)


def _rows(values: T) -> T:
    return values.reshape(-1, values.shape[-1])


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _weighted(values: jax.Array, weight: float) -> jax.Array:
    return values


_weighted.defjvp(lambda weight, values, tangents: (values[0], weight * tangents[0]))


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def update(
    loss: ModelLoss, state: SoapState[Networks], inputs: Inputs
) -> tuple[SoapState[Networks], Terms]:
    state, _, terms = _SOAP.step(loss, state, inputs, loss.settings.learning_rate)
    return state, terms


def train_model(model: RSSMModel, config: DreamerConfig, job: ModelJob) -> ModelResult:
    loss, size = ModelLoss(model, config.model), config.model.batch_size
    state, scales = jax.tree.map(jnp.array, (job.state, job.scales))
    wanted = config.updates * config.imagination.starts
    possible = np.flatnonzero(job.may_start)
    chosen = job.random.choice(possible, wanted, replace=wanted > len(possible))
    owners, rows = np.divmod(chosen, job.may_start[0].size)
    carry, starts, history = model.rssm.blank(size), model.rssm.blank(wanted), []
    for number, batch in enumerate(batches(model, job)):
        stopping.check()
        state, terms = update(loss, state, Inputs(batch, carry, scales, job.error_weights))
        terms = jax.device_get(terms)
        h, z, own = terms.pop("h"), terms.pop("z"), owners == number
        starts.h[own], starts.z[own] = h[rows[own]], z[rows[own]]
        carry = RSSMState(h[-size:], z[-size:])
        history.append(terms)
    packed = Starts(h=np.asarray(starts.h, np.float16), z=np.packbits(starts.z > 0, axis=1))
    return ModelResult(with_new_bases(jax.device_get(state)), packed, averaged(history))


def batches(model: RSSMModel, job: ModelJob) -> Iterator[Batch]:
    sequences, shape = job.sequences, job.may_start.shape[1:]
    noise = ExponentialNoise(job.random, (*shape, model.rssm.z_size))
    for number in range(len(job.may_start)):
        batch = Batch(
            action=sequences["action"][number],
            first=sequences["first"][number].astype(np.float32),
            reward=two_hot.encode(sequences["reward"][number], *job.reward_range),
            terminated=sequences["terminated"][number].astype(np.float32),
            noise=noise.draw(),
        )
        if model.image:
            count = job.may_start[number].size
            images = episodes.decompressed(sequences["image"][number], count, model.image)
            batch["image"] = np.asarray(model.patch_encoder.nested(images))  # XLA is slow at this
        if model.vector:
            batch["vector"] = _rows(sequences["vector"][number])
        yield batch
