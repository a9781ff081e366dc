"""Measuring what has been collected, so that the losses need no setting for each task."""

from typing import NotRequired, TypedDict

import numpy as np

from reverie.models.rssm_model import PIXEL_GAIN, RSSMModel, RSSMScales
from reverie.nets import two_hot
from reverie.nets.normalisation import (
    RunningMeanStd,
    merged,
    no_statistics,
    scale_of,
    statistics_of,
)
from reverie.storage import episodes
from reverie.storage.episodes import Shard

_FRAMES = 32  # of each shard, which stand for the rest
_LEAST_VARIANCE = 0.1  # of all the pixels together: one pixel that flickers has 0.25
_SYMLOG_VARIANCE = 0.4  # of a standard normal number, after symlog


class Statistics(TypedDict):
    image: NotRequired[RunningMeanStd]
    vector: NotRequired[RunningMeanStd]
    reward_sizes: float  # the sum and the number of those that are not zero
    rewarded: int
    low: float  # of the rewards
    high: float
    ends: bool


def blank(model: RSSMModel) -> Statistics:
    statistics = Statistics(reward_sizes=0.0, rewarded=0, low=0.0, high=0.0, ends=False)
    if model.image:
        statistics["image"] = no_statistics(model.pixels)
    if model.vector:
        statistics["vector"] = no_statistics(model.vector)
    return statistics


def updated(before: Statistics, model: RSSMModel, shard: Shard) -> Statistics:
    rewards = shard["reward"].astype(float)
    after = Statistics(
        reward_sizes=before["reward_sizes"] + float(np.abs(rewards).sum()),
        rewarded=before["rewarded"] + int(np.count_nonzero(rewards)),
        low=min(before["low"], float(rewards.min())),
        high=max(before["high"], float(rewards.max())),
        ends=before["ends"] or bool(shard["terminated"].any()),
    )
    if model.image:
        frames = _FRAMES * (1 if before["image"]["count"] else 8)
        rows = np.linspace(0, len(rewards) - 1, frames).astype(int)
        pixels = model.patch_encoder.nested(episodes.images(shard, rows, model.image)) / 255
        sample: RunningMeanStd = {**statistics_of(np.asarray(pixels)), "count": float(len(rewards))}
        after["image"] = merged(before["image"], sample)
    if model.vector:
        after["vector"] = merged(before["vector"], statistics_of(shard["vector"]))
    return after


def scales(statistics: Statistics) -> RSSMScales:
    unit = statistics["reward_sizes"] / max(statistics["rewarded"], 1)
    largest = max(statistics["high"], -statistics["low"])  # must fit in the bins
    unit = max(unit, largest / float(two_hot.VALUES[-1])) or 1.0
    found = RSSMScales(
        reward_unit=np.array(unit, np.float32),
        reward_values=two_hot.values_within(statistics["low"] / unit, statistics["high"] / unit),
        ends=np.array(statistics["ends"], np.float32),
    )
    if "image" in statistics:
        found["image"] = statistics["image"]["mean"].astype(np.float32)
    if "vector" in statistics:
        found["vector"] = scale_of(statistics["vector"])
    return found


def error_weights(statistics: Statistics, nats: float) -> dict[str, float]:
    """Those by which predicting the average of each part of the observation costs `nats`.

    So a small ball on an empty screen counts for as much as a whole road.
    """
    weights = {}
    if "image" in statistics:
        variance = max(float(statistics["image"]["variance"].sum()), _LEAST_VARIANCE)
        weights["image"] = nats / (PIXEL_GAIN**2 * variance)
    if "vector" in statistics:
        varying = max(int(np.count_nonzero(statistics["vector"]["variance"])), 1)
        weights["vector"] = nats / (_SYMLOG_VARIANCE * varying)
    return weights
