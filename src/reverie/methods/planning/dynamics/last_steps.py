"""Learning from logged steps that have a reward and an ending, but no next observation.

The network for reward and ending reads a whole transition, and would learn to spot any stand-in for
that observation. So it gets the model's own prediction, as it will in a plan.
"""

import functools
from typing import NamedTuple, cast

import jax
import numpy as np

from reverie.data import transitions
from reverie.data.transitions import Transitions
from reverie.methods.planning.dynamics import model_fitting
from reverie.methods.planning.dynamics.model_fitting import Dataset, FitJob, Fitted
from reverie.methods.planning.dynamics.networks import Dynamics, DynamicsScales, DynamicsWeights
from reverie.nets.chunks import rows_of
from reverie.nets.normalisation import restored
from reverie.nets.optimiser import TrainState

_PREDICTIONS = 5  # in a fit, as the model improves


class LastStepsJob(NamedTuple):
    fit: FitJob
    weights: DynamicsWeights  # all of them, where the fit trains only some
    steps: Transitions


def fit(dataset: Dataset, job: LastStepsJob) -> tuple[TrainState[Fitted], dict[str, float]]:
    """Fit as usual, but let only the reward head learn from the job's steps."""
    count, fitting = len(job.steps["obs"]), job.fit
    if not count:
        return model_fitting.fit(dataset, fitting)
    if (rows := fitting.resamples) is not None:
        more = fitting.random.integers(rows.shape[1], size=count)
        fitting = fitting._replace(resamples=np.hstack([rows, rows[:, more]]))
    for rates in np.array_split(job.fit.rates, min(_PREDICTIONS, len(job.fit.rates))):
        weights = cast(DynamicsWeights, {**job.weights, **fitting.state["weights"]})
        after = dataset._replace(transitions=job.steps).map(functools.partial(_next, weights))
        whole = transitions.joined([dataset.transitions, {**job.steps, "next_obs": after}])
        state, terms = model_fitting.fit(
            dataset._replace(transitions=whole), fitting._replace(rates=rates)
        )
        fitting = fitting._replace(state=state)
    return state, terms


@functools.partial(jax.jit, static_argnums=1)
def _next(
    weights: DynamicsWeights, model: Dynamics, scales: DynamicsScales, rows: Transitions
) -> jax.Array:
    inputs = model.inputs_of(scales, rows["obs"], rows["action"])
    embeddings = weights["embeddings"][rows["situation"]]
    change = model.expected(model.each(weights["members"]), embeddings, inputs)
    return model.moved(rows["obs"], restored(scales["change"], change))


def apart(dataset: Dataset, weights: DynamicsWeights, job: FitJob) -> tuple[Dataset, LastStepsJob]:
    """Set such steps apart from a sample, in which each ends on its own observation."""
    table = dataset.transitions
    last = (table["terminated"] > 0) & (table["next_obs"] == table["obs"]).all(axis=1)
    last &= not last.all()
    if last.any() and job.resamples is not None:
        job = job._replace(resamples=job.resamples[:, ~last] % (~last).sum())
    rest = dataset._replace(transitions=rows_of(table, ~last))
    return rest, LastStepsJob(job, weights, rows_of(table, last))
