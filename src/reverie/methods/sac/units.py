"""The units of SAC's networks, which are measured on the data, so that no task needs a setting."""

from typing import NamedTuple, TypedDict

import numpy as np

from reverie.data import reward_scale
from reverie.data.reward_scale import RewardScale, RewardStatistics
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


def blank_statistics(size: int) -> SACStatistics:
    none = no_statistics(size)
    return SACStatistics(obs=none, distances=none, rewards=reward_scale.blank())


def with_shard(before: SACStatistics, shard: Shard) -> SACStatistics:
    obs, rows = normalisation.with_inliers(before["obs"], shard["vector"])
    distances = normalisation.moments_of(np.abs(rows - obs["mean"]))
    return SACStatistics(
        obs=obs,
        distances=normalisation.merged(before["distances"], distances),
        rewards=reward_scale.updated(before["rewards"], shard),
    )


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
