"""The job that fits the model to all situations at once, with their embeddings held fixed.

Reptile sees one situation at a time and takes plain gradient steps, which is too slow to learn the
dynamics of a legged robot well enough to tell its faults apart.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from reverie.core.arrays import Array
from reverie.methods.planning.dynamics.model_fitting import Dataset
from reverie.methods.planning.dynamics.networks import (
    Dynamics,
    DynamicsWeights,
    Examples,
    MemberWeights,
)
from reverie.nets.optimiser import new_train_state, train_steps
from reverie.nets.types import Terms


class JointJob(NamedTuple):
    weights: DynamicsWeights
    rates: Array  # the learning rate of each step
    batch_size: int
    random: np.random.Generator


@dataclass(frozen=True)
class _JointLoss:
    model: Dynamics

    def __call__(
        self, members: MemberWeights, batch: tuple[Array, Examples]
    ) -> tuple[jax.Array, Terms]:
        return jnp.mean(self.model.errors(members, *batch)) / self.model.state, {}


def fit(dataset: Dataset, job: JointJob) -> tuple[DynamicsWeights, dict[str, float]]:
    examples, situations = dataset.examples(), dataset.transitions["situation"]

    def batch(_: float) -> tuple[Array, Examples]:
        rows = job.random.integers(len(situations), size=job.batch_size)
        drawn = Examples(inputs=examples["inputs"][rows], change=examples["change"][rows])
        return job.weights["embeddings"][situations[rows]], drawn

    state = new_train_state(job.weights["members"])
    state, terms = train_steps(_JointLoss(dataset.model), state, map(batch, job.rates), job.rates)
    return {**job.weights, "members": state["weights"]}, terms
