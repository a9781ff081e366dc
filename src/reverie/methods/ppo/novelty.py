"""An exploration bonus, for a task in which every step so far has earned the same."""

from typing import NotRequired, TypedDict

import numpy as np

from reverie.nets import normalisation
from reverie.nets.normalisation import RunningMeanStd
from reverie.storage import episodes
from reverie.storage.episodes import Shard

_FADING = 0.9  # of the bonus, in each segment that holds something else to learn from
_LEAST = 1e-3  # of its first weight, below which it stops


class NoveltyState(TypedDict):
    weight: float
    unit: NotRequired[float]  # the size of the reward that every step earned
    statistics: RunningMeanStd


def added(shard: Shard, state: NoveltyState | None, weight: float) -> tuple[Shard, NoveltyState]:
    """A step earns more the further it leads from the mean of all observations, in deviations."""
    acted = episodes.action_rows(shard)
    rewards = shard["reward"][acted]
    informative = bool(np.ptp(rewards) or (rewards[0] and shard["terminated"].any()))
    if state is None:
        empty = normalisation.no_statistics(shard["vector"].shape[1])
        state = NoveltyState(weight=0.0 if informative else weight, statistics=empty)
    if state["weight"] < _LEAST * weight:
        return shard, state
    reached = shard["vector"][acted + 1]
    statistics = normalisation.updated(state["statistics"], reached)
    scale = normalisation.scale_of(statistics)
    distances = np.square((reached - scale["mean"]) / scale["std"]).mean(axis=1)
    unit = state.get("unit") or abs(float(np.median(rewards))) or 0.01
    bonus = np.zeros(len(shard["reward"]), np.float32)
    bonus[acted] = state["weight"] * unit * np.tanh(distances / 8)
    faded = state["weight"] * (_FADING if informative else 1)
    state = NoveltyState(weight=faded, unit=unit, statistics=statistics)
    return shard | {"reward": shard["reward"] + bonus}, state
