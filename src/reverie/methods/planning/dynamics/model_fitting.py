"""The jobs that fit a model of the dynamics to transitions, and that measure its errors."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np

from reverie.agents.model.model_checks import outcome_errors
from reverie.core.arrays import Array, Tree
from reverie.data import transitions
from reverie.data.transitions import Transitions
from reverie.methods.planning.dynamics.networks import (
    Dynamics,
    DynamicsScales,
    DynamicsWeights,
    LabelledExamples,
    reward_targets,
)
from reverie.nets.chunks import in_chunks, rows_of
from reverie.nets.normalisation import restored
from reverie.nets.optimiser import TrainState, train_steps
from reverie.nets.types import Terms

DIVERGED = {"change_loss": 1e6, "reward_loss": 1e6}  # their targets are standardised
_CHUNK = 1024
_PREDICTIONS = 5  # of the last steps in a fit, as the model improves
T = TypeVar("T")

Fitted = dict[str, Tree]
"""The weights that Adam trains: `reward_head`, and perhaps `members`."""


class Dataset(NamedTuple):
    model: Dynamics
    scales: DynamicsScales
    transitions: Transitions

    def map(self, function: Callable[[Dynamics, DynamicsScales, Transitions], T]) -> T:
        def compute(rows: Array) -> T:
            return function(self.model, self.scales, rows_of(self.transitions, rows))

        return in_chunks(compute, len(self.transitions["obs"]), _CHUNK)

    def examples(self) -> LabelledExamples:
        return self.map(_standardise)


@functools.partial(jax.jit, static_argnums=0)
def _standardise(model: Dynamics, scales: DynamicsScales, rows: Transitions) -> LabelledExamples:
    return {
        **model.examples(scales, rows["obs"], rows["action"], rows["next_obs"]),
        **reward_targets(scales, rows["reward"]),
        "has_reward": rows["has_reward"],
        "terminated": rows["terminated"],
    }


@dataclass(frozen=True)
class _FitLoss:
    model: Dynamics
    beta: float

    def __call__(
        self, weights: Fitted, batch: dict[str, LabelledExamples]
    ) -> tuple[jax.Array, Terms]:
        reward, ending = self.model.reward_head_losses(weights["reward_head"], batch["reward_head"])
        loss, terms = reward + ending, {"reward_loss": reward, "end_loss": ending}
        if "members" in weights:
            each_member = jax.vmap(functools.partial(self.model.likelihood_loss, beta=self.beta))
            losses, errors = each_member(weights["members"], batch["members"])
            loss, terms = loss + losses.mean(), terms | {"change_loss": errors.mean()}
        return loss, terms


class FitJob(NamedTuple):
    weights: DynamicsWeights  # all of them, where `state` has only those that are trained
    state: TrainState[Fitted]
    rates: Array  # the learning rate of each step
    batch_size: int
    random: np.random.Generator
    resamples: Array | None = None  # the rows that each member may draw
    last_steps: Transitions | None = None  # with a reward and an ending, but no next observation
    beta: float = 0


def fit(dataset: Dataset, job: FitJob) -> tuple[TrainState[Fitted], dict[str, float]]:
    """Take the job's gradient steps. Only the reward head learns from its `last_steps`.

    That head reads a whole transition, and would learn to spot any stand-in for their next
    observation. So it gets the model's own prediction, as it will in a plan.
    """
    if (last := job.last_steps) is None or not len(last["obs"]):
        return _descend(dataset, job)
    if (rows := job.resamples) is not None:
        more = job.random.integers(rows.shape[1], size=len(last["obs"]))
        job = job._replace(resamples=np.hstack([rows, rows[:, more]]))
    for rates in np.array_split(job.rates, min(_PREDICTIONS, len(job.rates))):
        weights = cast(DynamicsWeights, {**job.weights, **job.state["weights"]})
        after = dataset._replace(transitions=last).map(functools.partial(_next, weights))
        whole = transitions.joined([dataset.transitions, {**last, "next_obs": after}])
        state, terms = _descend(dataset._replace(transitions=whole), job._replace(rates=rates))
        job = job._replace(state=state)
    return state, terms


def _descend(dataset: Dataset, job: FitJob) -> tuple[TrainState[Fitted], dict[str, float]]:
    examples = dataset.examples()
    count = len(examples["change"])

    def batch(_: float) -> dict[str, LabelledExamples]:
        rows = {"reward_head": job.random.integers(count, size=job.batch_size)}
        if job.resamples is not None:
            rows["members"] = job.resamples[:, job.random.integers(count, size=job.batch_size)]
        return {part: rows_of(examples, chosen) for part, chosen in rows.items()}

    loss = _FitLoss(dataset.model, job.beta)
    return train_steps(loss, job.state, map(batch, job.rates), job.rates)


@functools.partial(jax.jit, static_argnums=1)
def _next(
    weights: DynamicsWeights, model: Dynamics, scales: DynamicsScales, rows: Transitions
) -> jax.Array:
    inputs = model.inputs_of(scales, rows["obs"], rows["action"])
    embeddings = weights["embeddings"][rows["situation"]]
    change = model.expected(model.each(weights["members"]), embeddings, inputs)
    return model.moved(rows["obs"], restored(scales["change"], change))


def last_steps_apart(dataset: Dataset, job: FitJob) -> tuple[Dataset, FitJob]:
    """Move into the job those steps of a sample that end on their own observation."""
    table = dataset.transitions
    last = (table["terminated"] > 0) & (table["next_obs"] == table["obs"]).all(axis=1)
    last &= not last.all()
    if last.any() and job.resamples is not None:
        job = job._replace(resamples=job.resamples[:, ~last] % (~last).sum())
    rest = dataset._replace(transitions=rows_of(table, ~last))
    return rest, job._replace(last_steps=rows_of(table, last))


@functools.partial(jax.jit, static_argnums=1)
def _errors(
    weights: DynamicsWeights, model: Dynamics, scales: DynamicsScales, rows: Transitions
) -> Terms:
    examples = _standardise(model, scales, rows)
    embeddings = weights["embeddings"][rows["situation"]]
    still = -scales["change"]["mean"] / scales["change"]["std"]
    reward, ending = model.reward_and_ending(weights["reward_head"], scales, examples)
    return {
        "model_error": model.errors(weights["members"], embeddings, examples) / model.state,
        "model_baseline": jnp.square(examples["change"] - still).mean(axis=-1),
        "reward": (reward - scales["reward"]["mean"]) / scales["reward"]["std"],
        "real_reward": (rows["reward"] - scales["reward"]["mean"]) / scales["reward"]["std"],
        "end": scales["ends"] * jax.nn.sigmoid(ending),
    }


def errors(dataset: Dataset, weights: DynamicsWeights) -> dict[str, float]:
    """Return mean squared errors in standard units. The baseline says that nothing changes."""
    each = jax.device_get(dataset.map(functools.partial(_errors, weights)))
    rows = dataset.transitions
    found = {name: float(each[name].mean()) for name in ("model_baseline", "model_error")}
    if rows["has_reward"].any():
        found |= outcome_errors("reward", each["reward"], each["real_reward"], rows["has_reward"])
    else:
        found |= {"reward_error": 0.0, "reward_baseline": 0.0}
    return found | outcome_errors("end", each["end"], rows["terminated"], np.ones(len(each["end"])))
