"""The units of SAC's networks, which are measured on the data, so that no task needs a setting."""

from typing import NamedTuple, NotRequired, TypedDict

import numpy as np

from reverie.core.arrays import Array
from reverie.data import reward_scale
from reverie.data.reward_scale import RewardScale, RewardStatistics
from reverie.data.sampler import NStepTransitions, Sampler
from reverie.methods.sac.config import CriticSettings
from reverie.methods.sac.networks import VALUE_GAIN
from reverie.nets import normalisation
from reverie.nets.normalisation import RunningMeanStd, Scale, no_statistics, scale_of
from reverie.storage.episodes import Shard

_MOST_SPIKINESS = 100


class Units(NamedTuple):
    state: Scale
    reward: RewardScale
    discount: float
    pessimism: float  # from 0, for the critics' mean, to 1, for the lower
    soft: float = 1  # the weight of the entropy in the values
    imitation: float = 1  # the share of `actor.imitation` that a planner has earned

    @property
    def constant(self) -> float:
        """The part of every value that the critics leave out, in their outputs' units."""
        return self.reward.centre / (1 - self.discount) / (VALUE_GAIN * self.reward.unit)

    @property
    def largest_penalty(self) -> float:
        return self.reward.penalty / (VALUE_GAIN * self.reward.unit)


class SACStatistics(TypedDict):
    obs: RunningMeanStd
    distances: RunningMeanStd  # of the observations from their mean
    rewards: RewardStatistics
    sparse: NotRequired[bool]  # whether rewards had to be looked for


def blank_statistics(size: int) -> SACStatistics:
    none = no_statistics(size)
    return SACStatistics(obs=none, distances=none, rewards=reward_scale.blank())


def statistics_for(scale: Scale, count: float) -> SACStatistics:
    """Those that give this scale of states, as if after so many, and that have seen no reward."""
    obs = normalisation.statistics_behind(scale, count)
    distances: RunningMeanStd = {**obs, "mean": scale["std"] / np.float64(1.25)}
    return SACStatistics(obs=obs, distances=distances, rewards=reward_scale.blank())


def with_shard(before: SACStatistics, shard: Shard) -> SACStatistics:
    rewards = reward_scale.updated(before["rewards"], shard)
    return {**with_observations(before, shard["vector"]), "rewards": rewards}


def with_observations(before: SACStatistics, vectors: Array) -> SACStatistics:
    obs, rows = normalisation.with_inliers(before["obs"], vectors)
    distances = normalisation.moments_of(np.abs(rows - obs["mean"]))
    return {**before, "obs": obs, "distances": normalisation.merged(before["distances"], distances)}


def units_of(statistics: SACStatistics, critic: CriticSettings, decisions: float) -> Units:
    """`decisions` are those within the time limit."""
    ends, sparse = statistics["rewards"]["ends"], "sparse" in statistics
    return Units(
        state_scale(statistics),
        reward_scale.scale_of(statistics["rewards"]),
        critic.discount_for(decisions, ends, sparse),
        (1.0 if ends else 0.5) if critic.pessimism is None else critic.pessimism,
        float(not sparse),
    )


def batches(
    sampler: Sampler,
    units: Units,
    critic: CriticSettings,
    updates: int,
    random: np.random.Generator,
) -> NStepTransitions:
    """Draw the batches of so many updates, one after another.

    Where there are penalties, every other transition teaches them, and has a single step. In a
    longer one, those of old, random actions would be noise far larger than all other rewards.
    """
    count = updates * critic.batch_size
    n_steps = np.resize([1 if units.reward.penalty else critic.n_steps, critic.n_steps], count)
    return sampler.transitions(count, random, n_steps, units.discount, units.reward)


def state_scale(statistics: SACStatistics) -> Scale:
    """A feature that is mostly still, such as a contact force, gets more than its deviation.

    Otherwise its rare spikes would drown the others. A normal feature's deviation is 1.25 times its
    mean distance.
    """
    obs, distance = statistics["obs"], statistics["distances"]["mean"]
    spikiness = np.sqrt(obs["variance"]) / np.maximum(1.25 * distance, 1e-30)
    scale = scale_of(obs)
    std = scale["std"] * (spikiness**3).clip(1, _MOST_SPIKINESS)
    return {**scale, "std": std.astype(np.float32)}
