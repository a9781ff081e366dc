"""SAC's job while it explores: replayed transitions earn a bonus where an ensemble disagrees."""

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

_CHUNK = 2048


class NoveltyJob(NamedTuple):
    bonus: Bonus
    columns: Array  # of the observation, which are the state
    wanted: Array  # whether to seek what is new in each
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
    given[:, : len(mean)] *= (relevance := disagreement.predictability(ensemble))
    relevance *= job.wanted
    novelty = in_chunks(
        lambda rows: disagreement.predicted(weights, given[rows], relevance)[1], len(given), _CHUNK
    )
    novelty = np.minimum(novelty / novelty.mean(), disagreement.MOST)

    strength = Strength(*job.bonus["strength"])
    gain = strength.gain(units.reward.unit, units.discount)
    steps = np.where(replayed["discount"] > 0, (1 - replayed["discount"]) / (1 - units.discount), 1)
    rewards = strength.rewards * replayed["reward"] + gain * steps * novelty
    replayed = {**replayed, "reward": rewards.astype(np.float32)}
    return *update.train(networks, units, replayed, random), {**job.bonus, "ensemble": ensemble}
