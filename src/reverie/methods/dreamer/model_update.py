"""The job that fits the world model to replayed sequences. It runs the networks for `losses`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, NotRequired, TypedDict, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from reverie.core.arrays import Array, Columns
from reverie.methods.dreamer import losses, two_hot
from reverie.methods.dreamer.config import DreamerConfig, RSSMSettings
from reverie.methods.dreamer.networks import RSSMModel, RSSMNetworks, RSSMScales
from reverie.methods.dreamer.rssm import RSSMState, Steps
from reverie.nets.optimiser import averaged
from reverie.nets.scanning import scanned
from reverie.nets.soap import Soap, SoapState, with_new_bases
from reverie.nets.types import Tensor, Terms
from reverie.runtime import resident
from reverie.storage import episodes

_OPTIMISER = Soap(max_norm=300)

T = TypeVar("T", Array, jax.Array)


class ImaginationStarts(TypedDict):
    """Replayed states, for imagination to start from."""

    h: Array  # (updates * starts, memory), in half precision
    z: Array  # (updates * starts, bytes), as bits
    shown: NotRequired["ImaginationStarts"]  # as many states of demonstrations
    action: NotRequired[Array]  # in those, what was done next


class ModelJob(NamedTuple):
    state: SoapState[RSSMNetworks]
    scales: RSSMScales
    error_weights: dict[str, float]  # of each part of the observation
    reward_range: tuple[float, float]  # in units from the centre, like the sequences' rewards
    sequences: Columns  # (updates, window, batch, ...), but for images: an update's are joined
    may_start: Array  # (updates, window, batch)
    random: np.random.Generator
    shown: Array | None = None  # (updates, window, batch): the rows to imitate


class ModelBatch(TypedDict):
    image: NotRequired[Array]  # (window * batch, pixels), in nested order
    vector: NotRequired[Array]  # (window * batch, size)
    action: Array  # (window, batch, entries)
    first: Array  # (window, batch)
    reward: Array  # (window, batch, bins), two-hot
    terminated: Array  # (window, batch)
    noise: Array  # (window, batch, classes * latents)


class _ModelInputs(NamedTuple):
    batch: ModelBatch
    carry: RSSMState  # where the batch before left each sequence
    scales: RSSMScales
    error_weights: dict[str, float]


def train_model(
    model: RSSMModel, config: DreamerConfig, job: ModelJob
) -> tuple[SoapState[RSSMNetworks], ImaginationStarts, dict[str, float]]:
    """Take a step on each batch, and keep some of the posterior states for imagination."""
    loss, size = ModelLoss(model, config.model), config.model.batch_size
    wanted = config.updates * config.imagination.starts
    possible = np.flatnonzero(job.may_start)
    chosen = job.random.choice(possible, wanted, replace=wanted > len(possible))
    if len(demonstrated := _demonstrated(job)):
        chosen = np.append(chosen, job.random.choice(demonstrated, wanted))
    fixed, first = (job.scales, job.error_weights), (job.state, model.rssm.blank(size))
    (state, _), terms = scanned(
        _model_step, loss, fixed, first, batches(model, job), config.updates
    )
    h, z = (rows_in(np.asarray(terms.pop(name)))[chosen] for name in "hz")
    h, z = h.astype(np.float16), np.packbits(z, axis=1)
    packed = ImaginationStarts(h=h[:wanted], z=z[:wanted])
    if len(demonstrated):
        actions = rows_in(job.sequences["action"])[chosen[wanted:] + size]
        packed["shown"] = ImaginationStarts(h=h[wanted:], z=z[wanted:], action=actions)
    return resident.kept(with_new_bases(state)), packed, averaged([terms])


def _demonstrated(job: ModelJob) -> Array:
    """The rows of demonstrations whose action is in the next row of their sequence."""
    if job.shown is None:
        return np.arange(0)
    size = job.shown.shape[-1]
    usable, first = (job.shown & job.may_start).ravel(), job.sequences["first"].ravel()
    return np.flatnonzero(usable[:-size] & ~first[size:])


@dataclass(frozen=True)
class ModelLoss:
    """`losses.world_model_loss` of a batch. Its terms hold the posterior states too."""

    model: RSSMModel
    settings: RSSMSettings

    @property
    def stride(self) -> int:
        """One step in this many is reconstructed."""
        return self.settings.decode_every if self.model.patches else 1

    def __call__(self, networks: RSSMNetworks, inputs: _ModelInputs) -> tuple[jax.Array, Terms]:
        model, batch = self.model, inputs.batch
        seen = model.scaled(inputs.scales, batch)  # type: ignore[arg-type]
        embedding = model.embed(networks["encoder"], seen).reshape(*batch["first"].shape, -1)
        steps = Steps(embedding, batch["action"], batch["first"], batch["noise"])
        unrolled = model.rssm.unroll(networks["rssm"], inputs.carry, steps)
        states, posterior = jax.tree.map(rows_in, unrolled)

        def strided(values: Tensor) -> jax.Array:
            return rows_in(jnp.reshape(values, (*batch["first"].shape, -1))[:: self.stride])

        decoded = model.reconstruct(networks["decoder"], strided(states.features))
        errors = {part: values - strided(seen[part]) for part, values in decoded.items()}
        if model.image:
            errors["image"] = _within_range(errors["image"], strided(batch["image"]))
        reward_logits, end_logit = model.outcome_logits(networks["outcome"], states.h)
        prior = model.rssm.prior(networks["rssm"], states.h)

        predicted = losses.ModelPredictions(errors, reward_logits, end_logit, posterior, prior)
        targets = losses.ModelTargets(
            reward=rows_in(batch["reward"]),
            terminated=batch["terminated"].ravel(),
            first=batch["first"].ravel(),
            error_weights=inputs.error_weights,
        )
        total, terms = losses.world_model_loss(predicted, targets, self.settings)
        return total, terms | {"h": states.h, "z": states.z}


def _model_step(
    loss: ModelLoss,
    fixed: tuple[RSSMScales, dict[str, float]],
    before: tuple[SoapState[RSSMNetworks], RSSMState],
    batch: ModelBatch,
) -> tuple[tuple[SoapState[RSSMNetworks], RSSMState], Terms]:
    (state, carry), size = before, loss.settings.batch_size
    inputs = _ModelInputs(batch, carry, *fixed)
    state, _, terms = _OPTIMISER.step(loss, state, inputs, loss.settings.learning_rate)
    carry = RSSMState(terms["h"][-size:], terms["z"][-size:])
    return (state, carry), terms | {"z": terms["z"] > 0}


def batches(model: RSSMModel, job: ModelJob) -> Iterator[ModelBatch]:
    sequences, shape = job.sequences, job.may_start.shape[1:]
    noise = exponential_noise(job.random, (*shape, model.rssm.z_size))
    for number in range(len(job.may_start)):
        rewards = sequences["reward"][number]  # Where they are unknown, no bin is a target.
        batch = ModelBatch(
            action=sequences["action"][number],
            first=sequences["first"][number].astype(np.float32),
            reward=two_hot.encode(np.nan_to_num(rewards), *job.reward_range)
            * ~np.isnan(rewards)[..., None],
            terminated=sequences["terminated"][number].astype(np.float32),
            noise=next(noise),
        )
        if model.image:
            count = job.may_start[number].size
            images = episodes.decompressed(sequences["image"][number], count, model.image)
            batch["image"] = np.asarray(model.patch_encoder.nested(images))  # XLA is slow at this
        if model.vector:
            batch["vector"] = rows_in(sequences["vector"][number])
        yield batch


def _within_range(errors: jax.Array, pixels: jax.Array) -> jax.Array:
    """Darker than black is no error, nor brighter than white, as decoding clips them.

    A decoder can then draw more small objects than its last hidden layer has units.
    """
    return jnp.where(pixels == jnp.where(errors < 0, 0, 255), 0, errors)


def rows_in(values: T) -> T:
    return values.reshape(-1, values.shape[-1])


def exponential_noise(random: np.random.Generator, shape: tuple[int, ...]) -> Iterator[Array]:
    """Yield random stretches of one pool, as fresh numbers would cost a tenth of an update."""
    size = math.prod(shape)
    pool = random.standard_exponential(2 * size, np.float32) + np.float32(1e-20)
    while True:
        start = random.integers(size)
        yield pool[start : start + size].reshape(shape)
