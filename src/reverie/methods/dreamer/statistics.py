"""Measuring what has been collected, so that the losses need no setting for each task."""

from typing import NotRequired, TypedDict

import numpy as np

from reverie.data import reward_scale
from reverie.data.reward_scale import RewardScale, RewardStatistics
from reverie.methods.dreamer import two_hot
from reverie.methods.dreamer.networks import PIXEL_GAIN, RSSMModel, RSSMScales
from reverie.nets import normalisation
from reverie.nets.encoder import LEAST_VARIANCE
from reverie.nets.normalisation import RunningMeanStd, merged, moments_of, no_statistics, scale_of
from reverie.storage import episodes
from reverie.storage.episodes import Shard

_INHERITED = 1e5  # observations, for which an earlier agent's scales count
_FRAMES = 32  # of each shard, which stand for the rest
_SYMLOG_VARIANCE = 0.4  # of a standard normal number, after symlog


class DreamerStatistics(TypedDict):
    image: NotRequired[RunningMeanStd]
    vector: NotRequired[RunningMeanStd]
    rewards: RewardStatistics


def blank(model: RSSMModel) -> DreamerStatistics:
    statistics = DreamerStatistics(rewards=reward_scale.blank())
    if model.image:
        statistics["image"] = no_statistics(model.pixels)
    if model.vector:
        statistics["vector"] = no_statistics(model.vector)
    return statistics


def behind(scales: RSSMScales, model: RSSMModel) -> DreamerStatistics:
    """Those under which an earlier agent sees as it did. Its rewards are measured anew."""
    statistics = blank(model)
    if model.image:  # The next shard's frames will give the variance.
        statistics["image"] |= {"count": _INHERITED, "mean": scales["image"].astype(float)}
    if model.vector:
        statistics["vector"] = normalisation.statistics_behind(scales["vector"], _INHERITED)
    return statistics


def updated(before: DreamerStatistics, model: RSSMModel, shard: Shard) -> DreamerStatistics:
    after = DreamerStatistics(rewards=reward_scale.updated(before["rewards"], shard))
    count = len(shard["reward"])
    if model.image:
        frames = _FRAMES * (1 if before["image"]["count"] else 8)
        rows = np.linspace(0, count - 1, frames).astype(int)
        pixels = model.patch_encoder.nested(episodes.images(shard, rows, model.image)) / 255
        sample: RunningMeanStd = {**moments_of(np.asarray(pixels)), "count": float(count)}
        after["image"] = merged(before["image"], sample)
        if not before["image"]["variance"].any() and before["image"]["count"] == _INHERITED:
            after["image"]["variance"] = sample["variance"]
    if model.vector:
        after["vector"] = normalisation.updated(before["vector"], shard["vector"])
    return after


def rewards(statistics: DreamerStatistics) -> RewardScale:
    return reward_scale.scale_of(statistics["rewards"])


def reward_range(statistics: DreamerStatistics) -> tuple[float, float]:
    """Return the range in units from the centre, which it includes."""
    scale, seen = rewards(statistics), statistics["rewards"]
    low, high = ((end - scale.centre) / scale.unit for end in (seen["low"], seen["high"]))
    return min(low, 0), max(high, 0)


def scales(statistics: DreamerStatistics) -> RSSMScales:
    scale, values = rewards(statistics), two_hot.values_within(*reward_range(statistics))
    found = RSSMScales(
        reward_unit=np.array(scale.unit, np.float32),
        reward_values=values + np.float32(scale.centre / scale.unit),
        ends=np.array(statistics["rewards"]["ends"], np.float32),
    )
    if "image" in statistics:
        found["image"] = statistics["image"]["mean"].astype(np.float32)
    if "vector" in statistics:
        found["vector"] = scale_of(statistics["vector"])
    return found


def error_weights(statistics: DreamerStatistics, nats: float) -> dict[str, float]:
    """Return weights by which predicting the average of each part of the observation costs `nats`.

    So a small ball on an empty screen counts for as much as a whole road.
    """
    weights = {}
    if "image" in statistics:
        variance = max(float(statistics["image"]["variance"].sum()), LEAST_VARIANCE)
        weights["image"] = nats / (PIXEL_GAIN**2 * variance)
    if "vector" in statistics:
        varying = max(int(np.count_nonzero(statistics["vector"]["variance"])), 1)
        weights["vector"] = nats / (_SYMLOG_VARIANCE * varying)
    return weights
