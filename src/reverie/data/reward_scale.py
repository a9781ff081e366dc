"""The one notion of a reward's scale: a constant to leave out, a unit, and what a penalty is.

A penalty is a reward so far below the others that it would drown them, such as the cost of a crash.
It stays out of the unit, and a network learns it with an output of its own, so it counts in full.
A reward far above the others is what good play earns, and belongs in the unit.
"""

import math
from typing import NamedTuple, TypedDict

import numpy as np

from reverie.core.arrays import Array
from reverie.nets.normalisation import RunningMeanStd, merged, moments_of, no_statistics
from reverie.storage import episodes
from reverie.storage.episodes import Shard

_PENALTY = 20  # units below the centre
_LARGEST_MEAN = 3  # deviations. A larger one is left out.


class RewardStatistics(TypedDict):
    paid: RunningMeanStd  # of the rewards that are neither zero nor penalties
    zeros: int
    low: float  # of all, like the next
    high: float
    ends: bool  # whether any episode has terminated
    offset: bool  # whether their mean has always been far larger than their deviation


class RewardScale(NamedTuple):
    centre: float  # is 0 where episodes terminate, as a constant then pays for going on
    unit: float  # the root mean square distance from the centre, of rewards that are not zero
    penalty: float  # the size of the largest so far, or 0
    varies: bool  # Until it does, the unit is arbitrary.

    @property
    def floor(self) -> float:
        """A reward below it is a penalty."""
        return self.centre - _PENALTY * self.unit if self.penalty else -math.inf

    def split(self, rewards: Array) -> tuple[Array, Array]:
        """Return each one's ordinary part, in units, and its penalty, as a share of the largest."""
        centred, penalised = rewards - np.float32(self.centre), rewards < self.floor
        return (
            centred * ~penalised / np.float32(self.unit),
            centred * penalised / np.float32(-self.penalty or 1),
        )

    def conversion(self, old: "RewardScale", discount: float) -> tuple[float, float]:
        """Return the factor and the addend that take a value from the old scale to this one."""
        shift = (old.centre - self.centre) / max(1 - discount, 1e-3) / self.unit
        return old.unit / self.unit if old.varies else 1.0, shift


AS_PAID = RewardScale(centre=0.0, unit=1.0, penalty=0.0, varies=False)


def blank() -> RewardStatistics:
    return RewardStatistics(
        paid=no_statistics(1), zeros=0, low=0.0, high=0.0, ends=False, offset=True
    )


def updated(before: RewardStatistics, shard: Shard) -> RewardStatistics:
    rewards = shard["reward"][episodes.action_rows(shard)].astype(float)
    rewards = rewards[~np.isnan(rewards)]  # those of demonstrations that have none
    return with_rewards(before, rewards, bool(shard["terminated"].any()))


def with_rewards(before: RewardStatistics, rewards: Array, ends: bool) -> RewardStatistics:
    if not len(rewards):
        return {**before, "ends": before["ends"] or ends}
    known = bool(before["paid"]["count"])
    extremes = np.append(rewards, [before["low"], before["high"]] * (known or before["zeros"] > 0))
    paid = rewards[rewards != 0, None]

    def taking(least: float) -> RewardStatistics:
        taken = paid[paid[:, 0] >= least]
        return RewardStatistics(
            paid=merged(before["paid"], moments_of(taken)) if len(taken) else before["paid"],
            zeros=before["zeros"] + len(rewards) - len(paid),
            low=float(extremes.min()),
            high=float(extremes.max()),
            ends=before["ends"] or ends,
            offset=before["offset"],
        )

    # The floor sinks for as long as that takes in more rewards, so only a gap stops it.
    least = math.inf if known or not len(paid) else float(np.median(paid))
    while (floor := scale_of(after := taking(least)).floor) < least:
        least = floor
    return {**after, "offset": bool(scale_of(after).centre)}


def ordinary(statistics: RewardStatistics) -> RunningMeanStd:
    """Return the moments of all the rewards but the penalties."""
    zeros: RunningMeanStd = {**no_statistics(1), "count": float(statistics["zeros"])}
    return merged(statistics["paid"], zeros)


def scale_of(statistics: RewardStatistics) -> RewardScale:
    paid, every = statistics["paid"], ordinary(statistics)
    mean, spread = float(every["mean"][0]), math.sqrt(every["variance"][0])
    if statistics["ends"] or not statistics["offset"] or abs(mean) <= _LARGEST_MEAN * spread:
        centre, unit = 0.0, math.sqrt(paid["mean"][0] ** 2 + paid["variance"][0]) or 1.0
    else:
        centre, unit = mean, spread if spread > 1e-7 * abs(mean) else abs(mean)
    worst = centre - statistics["low"]
    penalty = worst if paid["count"] and worst > _PENALTY * unit else 0.0
    return RewardScale(centre, unit, penalty, statistics["low"] < statistics["high"])
