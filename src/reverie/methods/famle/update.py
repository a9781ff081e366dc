"""The jobs that train the model: on all situations at once, and by Reptile (Nichol et al., 2018).

Reptile sees one situation at a time and takes plain gradient steps, which alone is too slow to
learn the dynamics of a legged robot well enough to tell its faults apart.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from reverie.core.arrays import Array
from reverie.core.settings import at
from reverie.methods.common.rounds import Position
from reverie.methods.famle.config import FAMLEConfig
from reverie.methods.planning.dynamics.model_fitting import Dataset
from reverie.methods.planning.dynamics.networks import (
    Dynamics,
    DynamicsWeights,
    Examples,
    MemberWeights,
)
from reverie.nets.chunks import rows_of
from reverie.nets.optimiser import descended, new_train_state, train_steps
from reverie.nets.types import Terms
from reverie.runtime import stopping

_UPDATES_IN_A_CALL = 10

_Meta = tuple[MemberWeights, jax.Array]  # the one member, and the embeddings or one of them


class StageJob(NamedTuple):
    weights: DynamicsWeights
    config: FAMLEConfig
    now: Position
    random: np.random.Generator


@dataclass(frozen=True)
class _JointLoss:
    model: Dynamics

    def __call__(
        self, members: MemberWeights, batch: tuple[Array, Examples]
    ) -> tuple[jax.Array, Terms]:
        return jnp.mean(self.model.errors(members, *batch)) / self.model.state, {}


def train_jointly(dataset: Dataset, job: StageJob) -> tuple[DynamicsWeights, dict[str, float]]:
    """Fit the model by Adam, with the embeddings held fixed."""
    settings = job.config.joint
    examples, situations = dataset.examples(), dataset.transitions["situation"]
    through = (job.now.done + np.arange(settings.steps) / settings.steps) / settings.iterations
    rates = settings.learning_rate * (1 - 0.98 * through)

    def batch(_: float) -> tuple[Array, Examples]:
        rows = job.random.integers(len(situations), size=settings.batch_size)
        drawn = Examples(inputs=examples["inputs"][rows], change=examples["change"][rows])
        return job.weights["embeddings"][situations[rows]], drawn

    state = new_train_state(job.weights["members"])
    state, terms = train_steps(_JointLoss(dataset.model), state, map(batch, rates), rates)
    return {**job.weights, "members": state["weights"]}, terms


class _Updates(NamedTuple):
    situations: Array
    rows: Array  # of each inner step's batch
    step_sizes: Array  # of the weights, and of the embedding


def meta_train(dataset: Dataset, job: StageJob) -> tuple[DynamicsWeights, dict[str, float]]:
    """The transitions must be in the order of their `situation`."""
    settings, model, labelled = job.config.meta, dataset.model, dataset.examples()
    examples = jax.device_put(Examples(inputs=labelled["inputs"], change=labelled["change"]))
    counts = np.bincount(dataset.transitions["situation"])
    starts = np.cumsum(counts) - counts
    numbers, length = np.arange(settings.updates), at(settings.iterations, job.now.round)
    through = np.minimum((job.now.done + numbers / settings.updates) / max(length, 1), 1)
    fading = 1 - (1 - settings.final_share) * through  # the share of the step size that is left
    situations = (job.now.iteration * settings.updates + numbers) % model.situations
    sizes = settings.step_size, settings.embedding_step_size or settings.step_size
    meta, losses = (job.weights["members"], job.weights["embeddings"]), []
    shape = settings.inner_steps, settings.batch_size
    for first in range(0, settings.updates, _UPDATES_IN_A_CALL):
        stopping.check()
        part = slice(first, first + _UPDATES_IN_A_CALL)
        chosen = situations[part]
        rows = [starts[one] + job.random.integers(counts[one], size=shape) for one in chosen]
        updates = _Updates(chosen, np.array(rows), np.outer(fading[part], sizes))
        meta, loss = _meta_updates(model, settings.learning_rate, meta, examples, updates)
        losses.append(float(loss))
    members, embeddings = jax.device_get(meta)
    terms = {"loss": float(np.mean(losses))}
    return {**job.weights, "members": members, "embeddings": embeddings}, terms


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
