"""SAC's job while it explores: replayed transitions earn a bonus where an ensemble disagrees."""

import os
from typing import NamedTuple

import jax
import numpy as np

from reverie.core.arrays import Array
from reverie.data.sampler import NStepTransitions
from reverie.methods.common.exploration import Bonus, Strength
from reverie.methods.sac.units import Units
from reverie.methods.sac.update import SACNetworks, SACUpdate
from reverie.nets import disagreement
from reverie.nets.chunks import in_chunks
from reverie.nets.normalisation import MAX_DEVIATIONS

STEPS = 64  # of the ensemble, in an iteration

_GAIN = float(os.environ.get("GAIN", 0.5))  # in typical rewards
_CHUNK = 2048
_predicted = jax.jit(disagreement.predicted)


class NoveltyJob(NamedTuple):
    bonus: Bonus
    columns: Array  # of the observation, which are the state
    steps: NStepTransitions  # single ones, for the ensemble


def train(
    job: NoveltyJob,
    update: SACUpdate,
    networks: SACNetworks,
    units: Units,
    replayed: NStepTransitions,
    random: np.random.Generator,
) -> tuple[SACNetworks, dict[str, float], Bonus]:
    """A transition of several steps earns the bonus of its first for each."""
    mean, std = units.state["mean"][job.columns], units.state["std"][job.columns]

    def inputs(rows: NStepTransitions) -> Array:
        states = (rows["obs"][:, job.columns] - mean) / std
        return np.hstack([states.clip(-MAX_DEVIATIONS, MAX_DEVIATIONS), rows["action"]])

    changes = (job.steps["next_obs"] - job.steps["obs"])[:, job.columns] / std
    ensemble = disagreement.trained(job.bonus["ensemble"], inputs(job.steps), changes)
    weights, given = jax.device_put(ensemble["train_state"]["weights"]), inputs(replayed)
    novelty = in_chunks(lambda rows: _predicted(weights, given[rows])[1], len(given), _CHUNK)
    novelty = np.minimum(novelty / novelty.mean(), disagreement.MOST)

    strength, unit = Strength(*job.bonus["strength"]), units.reward.unit
    gain = strength.gain(_GAIN * unit, units.discount) / unit
    steps = np.where(replayed["discount"] > 0, (1 - replayed["discount"]) / (1 - units.discount), 1)
    rewards = strength.rewards * replayed["reward"] + gain * steps * novelty
    replayed = {**replayed, "reward": rewards.astype(np.float32)}
    return *update.train(networks, units, replayed, random), {**job.bonus, "ensemble": ensemble}
