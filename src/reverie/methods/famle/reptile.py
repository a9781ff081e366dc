"""The job that meta-trains the model and its embeddings by Reptile (Nichol et al., 2018)."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from reverie.core.arrays import Array
from reverie.methods.famle.config import MetaSettings
from reverie.methods.planning.dynamics.model_fitting import Dataset
from reverie.methods.planning.dynamics.networks import (
    Dynamics,
    DynamicsWeights,
    Examples,
    MemberWeights,
)
from reverie.nets.chunks import rows_of
from reverie.nets.optimiser import descended
from reverie.runtime import stopping

_UPDATES_IN_A_CALL = 10

_Meta = tuple[MemberWeights, jax.Array]  # the one member, and the embeddings or one of them


class ReptileJob(NamedTuple):
    weights: DynamicsWeights
    settings: MetaSettings
    random: np.random.Generator
    fading: Array  # the share of the step size that is left at each update
    first: int  # the situation whose turn it is


class _Updates(NamedTuple):
    situations: Array
    rows: Array  # of each inner step's batch
    step_sizes: Array  # of the weights, and of the embedding


def meta_train(dataset: Dataset, job: ReptileJob) -> tuple[DynamicsWeights, dict[str, float]]:
    """The transitions must be in the order of their `situation`."""
    settings, model, labelled = job.settings, dataset.model, dataset.examples()
    examples = jax.device_put(Examples(inputs=labelled["inputs"], change=labelled["change"]))
    counts = np.bincount(dataset.transitions["situation"])
    starts = np.cumsum(counts) - counts
    situations = (job.first + np.arange(len(job.fading))) % model.situations
    sizes = settings.step_size, settings.embedding_step_size or settings.step_size
    meta, losses = (job.weights["members"], job.weights["embeddings"]), []
    for at in range(0, len(situations), _UPDATES_IN_A_CALL):
        stopping.check()
        chosen = situations[at : at + _UPDATES_IN_A_CALL]
        shape = settings.inner_steps, settings.batch_size
        rows = np.array(
            [starts[one] + job.random.integers(counts[one], size=shape) for one in chosen]
        )
        updates = _Updates(chosen, rows, np.outer(job.fading[at : at + len(chosen)], sizes))
        meta, loss = _meta_updates(model, settings.learning_rate, meta, examples, updates)
        losses.append(float(loss))
    members, embeddings = jax.device_get(meta)
    return {**job.weights, "members": members, "embeddings": embeddings}, {
        "loss": float(np.mean(losses))
    }


@functools.partial(jax.jit, static_argnums=0)
def _meta_updates(
    model: Dynamics, rate: float, weights: _Meta, examples: Examples, updates: _Updates
) -> tuple[_Meta, jax.Array]:
    def loss(fast: _Meta, batch: Examples) -> jax.Array:
        guess, _ = model.predict(*fast, batch["inputs"])
        return jnp.square(guess - batch["change"]).sum()

    def inner(fast: _Meta, batch: Examples) -> tuple[_Meta, jax.Array]:
        value, gradients = jax.value_and_grad(loss)(fast, batch)
        return descended(fast, gradients, rate), value

    def update(meta: _Meta, now: _Updates) -> tuple[_Meta, jax.Array]:
        (member, embeddings), (situation, rows, (share, embedding_share)) = meta, now
        batches = rows_of(examples, rows)
        (adapted, embedding), values = jax.lax.scan(inner, (member, embeddings[situation]), batches)
        member = jax.tree.map(lambda old, new: old + share * (new - old), member, adapted)
        moved = embedding_share * (embedding - embeddings[situation])
        error = values.mean() / batches["change"][0].size
        return (member, embeddings.at[situation].add(moved)), error

    [member] = model.each(weights[0])
    (member, embeddings), values = jax.lax.scan(update, (member, weights[1]), updates)
    return (jax.tree.map(lambda leaf: leaf[None], member), embeddings), values.mean()
