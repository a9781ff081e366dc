"""Measuring what has been collected, so that an off-policy learner needs no setting for a task."""

from typing import TypedDict

import numpy as np

from reverie.learning.off_policy import Units
from reverie.nets.normalisation import (
    RunningMeanStd,
    Scale,
    merged,
    no_statistics,
    scale_of,
    statistics_of,
)
from reverie.storage import episodes
from reverie.storage.episodes import Shard

_MOST_SPIKINESS = 100


class Statistics(TypedDict):
    obs: RunningMeanStd
    distances: RunningMeanStd  # of the observations from their mean
    reward: RunningMeanStd
    ends: bool  # whether any episode has terminated


def blank(size: int) -> Statistics:
    none = no_statistics(size)
    return Statistics(obs=none, distances=none, reward=no_statistics(1), ends=False)


def updated(before: Statistics, shard: Shard) -> Statistics:
    rewards = shard["reward"][episodes.action_rows(shard), None]
    obs = merged(before["obs"], statistics_of(shard["vector"]))
    return Statistics(
        obs=obs,
        distances=merged(before["distances"], statistics_of(np.abs(shard["vector"] - obs["mean"]))),
        reward=merged(before["reward"], statistics_of(rewards)),
        ends=before["ends"] or bool(shard["terminated"].any()),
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


def units(statistics: Statistics, pessimism: float | None) -> Units:
    """A typical reward is their root mean square."""
    reward = statistics["reward"]
    typical = np.hypot(reward["mean"], np.sqrt(reward["variance"]))[0]
    usual = 1.0 if statistics["ends"] else 0.5
    return Units(
        state_scale(statistics),
        np.array(typical if typical > 1e-30 else 1, np.float32),
        np.array(usual if pessimism is None else pessimism, np.float32),
    )
