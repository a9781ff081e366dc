"""The jobs that train a model of the dynamics, and that judge it."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from reverie import stopping
from reverie.arrays import Array, Tree
from reverie.methods.planning.config import FitSettings, MetaSettings
from reverie.methods.planning.transitions import Table
from reverie.nets import scaling
from reverie.nets.chunks import in_chunks
from reverie.nets.descent import descend
from reverie.nets.dynamics import Dynamics

_CHUNK = 1024
_UPDATES_IN_A_CALL = 10


class Material(NamedTuple):
    model: Dynamics
    scales: Tree
    table: Table


def _over_table(function: Tree, table: Table) -> Tree:
    def compute(rows: Array) -> Tree:
        return function({name: column[rows] for name, column in table.items()})

    return in_chunks(compute, len(table["state"]), _CHUNK)


@functools.partial(jax.jit, static_argnums=0)
def _standardise(model: Dynamics, scales: Tree, rows: Table) -> Tree:
    examples = model.examples(scales, rows["state"], rows["action"], rows["following"])
    reward = scaling.standardised(scales["reward"], rows["reward"])
    return examples | {"reward": reward} | {key: rows[key] for key in ("rewarded", "terminated")}


def _examples(material: Material) -> Table:
    return _over_table(functools.partial(_standardise, *material[:2]), material.table)


@dataclass(frozen=True)
class _Loss:
    model: Dynamics

    def __call__(self, weights: Tree, batch: Tree) -> tuple[jax.Array, dict[str, jax.Array]]:
        """Trains the judge, and the members if they are among the weights."""
        reward, ending = self.model.judge_losses(weights["judge"], batch["judge"])
        loss, terms = reward + ending, {"reward_loss": reward, "end_loss": ending}
        if "members" in weights:
            losses, errors = jax.vmap(self.model.likelihood_loss)(
                weights["members"], batch["members"]
            )
            loss, terms = loss + losses.mean(), terms | {"change_loss": errors.mean()}
        return loss, terms


class Fit(NamedTuple):
    learner: Tree
    settings: FitSettings
    random: np.random.Generator
    resamples: Array | None = None  # the rows that each member may draw


def fit(material: Material, job: Fit) -> tuple[Tree, dict[str, float]]:
    examples, size = _examples(material), job.settings.batch_size
    count = len(examples["change"])

    def batch(_: int) -> Tree:
        rows = {"judge": job.random.integers(count, size=size)}
        if job.resamples is not None:
            rows["members"] = job.resamples[:, job.random.integers(count, size=size)]
        return {
            part: {name: column[chosen] for name, column in examples.items()}
            for part, chosen in rows.items()
        }

    rates = job.settings.learning_rate * np.linspace(1, 0.1, job.settings.steps)
    return descend(_Loss(material.model), job.learner, map(batch, range(len(rates))), rates)


class Reptile(NamedTuple):
    weights: Tree  # `members` and `embeddings`
    settings: MetaSettings
    random: np.random.Generator
    fading: Array  # the share of the step size that is left at each update
    first: int  # the situation whose turn it is


def reptile(material: Material, job: Reptile) -> tuple[Tree, dict[str, float]]:
    """The table's rows must be in the order of their `situation`."""
    settings, model = job.settings, material.model
    examples = _examples(material)
    examples = jax.device_put({name: examples[name] for name in ("inputs", "change")})
    counts = np.bincount(material.table["situation"])
    starts = np.cumsum(counts) - counts
    situations = (job.first + np.arange(len(job.fading))) % model.situations
    sizes = settings.step_size, settings.embedding_step_size or settings.step_size
    weights, losses = job.weights, []
    for at in range(0, len(situations), _UPDATES_IN_A_CALL):
        stopping.check()
        chosen = situations[at : at + _UPDATES_IN_A_CALL]
        shape = settings.inner_steps, settings.batch_size
        rows = np.array(
            [starts[one] + job.random.integers(counts[one], size=shape) for one in chosen]
        )
        shares = np.outer(job.fading[at : at + len(chosen)], sizes)
        weights, loss = _meta_updates(
            model, settings.learning_rate, weights, examples, (chosen, rows, shares)
        )
        losses.append(float(loss))
    return jax.device_get(weights), {"loss": float(np.mean(losses))}


@functools.partial(jax.jit, static_argnums=0)
def _meta_updates(
    model: Dynamics, rate: float, weights: Tree, examples: Table, updates: Tree
) -> tuple[Tree, jax.Array]:
    def loss(own: Tree, batch: Tree) -> jax.Array:
        guess, _ = model.predict(own[0], own[1], batch["inputs"])
        return jnp.square(guess - batch["change"]).sum()

    def inner(own: Tree, batch: Table) -> tuple[Tree, jax.Array]:
        value, gradients = jax.value_and_grad(loss)(own, batch)
        return jax.tree.map(lambda old, way: old - rate * way, own, gradients), value

    def update(meta: Tree, now: Tree) -> tuple[Tree, jax.Array]:
        (member, embeddings), (situation, rows, (share, embedding_share)) = meta, now
        batches = {name: column[rows] for name, column in examples.items()}
        (adapted, embedding), values = jax.lax.scan(inner, (member, embeddings[situation]), batches)
        member = jax.tree.map(lambda old, new: old + share * (new - old), member, adapted)
        moved = embedding_share * (embedding - embeddings[situation])
        error = values.mean() / batches["change"][0].size
        return (member, embeddings.at[situation].add(moved)), error

    [member] = model.each(weights["members"])
    (member, embeddings), values = jax.lax.scan(update, (member, weights["embeddings"]), updates)
    members = jax.tree.map(lambda leaf: leaf[None], member)
    return {"members": members, "embeddings": embeddings}, values.mean()


@functools.partial(jax.jit, static_argnums=0)
def _errors(model: Dynamics, scales: Tree, weights: Tree, rows: Table) -> Tree:
    examples = _standardise(model, scales, rows)
    embeddings = weights["embeddings"][rows["situation"]]
    still = -scales["change"]["mean"] / scales["change"]["std"]
    reward, _ = model.judged(weights["judge"], examples)
    return {
        "model_error": model.errors(weights["members"], embeddings, examples) / model.state,
        "model_baseline": jnp.square(examples["change"] - still).mean(axis=-1),
        "reward_error": jnp.square(reward - examples["reward"]) * rows["rewarded"],
    }


def errors(material: Material, weights: Tree) -> dict[str, float]:
    """Mean squared errors in standard units. The baseline says that nothing changes."""
    each = _over_table(functools.partial(_errors, *material[:2], weights), material.table)
    return {name: float(values.mean()) for name, values in each.items()}
