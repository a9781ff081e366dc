"""How far an agent has stopped imitating. That goes on only while it scores as the teacher did."""

from collections.abc import Mapping
from typing import TypedDict

import numpy as np

from reverie.core.arrays import Array
from reverie.data.logs.log import Log

_RECENT = 10  # episodes
_SLOWEST = 0.1  # of the full pace, so that no teacher holds an agent for ever


class Fading(TypedDict):
    bar: float | None  # the score below which it goes back, if the demonstrations have rewards
    recent: Array  # the returns of its latest episodes
    share: float  # from 0, where it begins, to 1, where it imitates no more
    least: float


def begun(returns: Array) -> Fading:
    """`returns` are those of the demonstrations."""
    mean = float(returns.mean()) if len(returns) else None
    bar = None if mean is None else mean - max(0.25 * float(returns.std()), 0.03 * abs(mean))
    return Fading(bar=bar, recent=np.zeros(0), share=0.0, least=0.0)


def returns_in(logs: Mapping[str, Log]) -> Array:
    rewarded = (log for log in logs.values() if log.rewards is not None)
    return np.array([total for log in rewarded for total in log.origin.returns])


def advanced(before: Fading, returns: Array, pace: float) -> Fading:
    """After an iteration in which these episodes ended. `pace` is its share of the whole."""
    recent, bar = np.append(before["recent"], returns), before["bar"]
    recent, least = recent[-max(_RECENT, len(returns)) :], before["least"] + _SLOWEST * pace
    is_behind = bar is not None and len(recent) and recent.mean() < bar
    share = max(before["share"] + (-pace if is_behind else pace), least)
    return Fading(bar=bar, recent=recent, share=min(share, 1.0), least=least)
