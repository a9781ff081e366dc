"""Measuring what has been collected, so that an off-policy learner needs no setting for a task."""

from typing import TypedDict

import numpy as np

from reverie.data import reward_scale
from reverie.data.reward_scale import RewardStatistics
from reverie.nets import normalisation
from reverie.nets.normalisation import RunningMeanStd, Scale, no_statistics, scale_of
from reverie.storage.episodes import Shard

_MOST_SPIKINESS = 100


class Statistics(TypedDict):
    obs: RunningMeanStd
    distances: RunningMeanStd  # of the observations from their mean
    rewards: RewardStatistics


def blank(size: int) -> Statistics:
    none = no_statistics(size)
    return Statistics(obs=none, distances=none, rewards=reward_scale.blank())


def updated(before: Statistics, shard: Shard) -> Statistics:
    obs, rows = normalisation.with_inliers(before["obs"], shard["vector"])
    distances = normalisation.moments_of(np.abs(rows - obs["mean"]))
    return Statistics(
        obs=obs,
        distances=normalisation.merged(before["distances"], distances),
        rewards=reward_scale.updated(before["rewards"], shard),
    )


def state_scale(statistics: Statistics) -> Scale:
    """A feature that is mostly still, such as a contact force, gets more than its deviation.

    Otherwise its rare spikes would drown the others. A normal feature's deviation is 1.25 times its
    mean distance.
    """
    obs, distance = statistics["obs"], statistics["distances"]["mean"]
    spikiness = np.sqrt(obs["variance"]) / np.maximum(1.25 * distance, 1e-30)
    scale = scale_of(obs)
    return {
        **scale,
        "std": (scale["std"] * (spikiness**3).clip(1, _MOST_SPIKINESS)).astype(np.float32),
    }
