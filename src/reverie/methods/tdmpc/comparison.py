"""Whether planning beats the actor alone, judged by the returns that both earn in training.

Of every four copies of the environment, one always takes the actor's actions and one always plans.
The others plan unless the actor is ahead. A model's own errors would be no guide: they are about
as large where planning helps as where it does harm.
"""

from typing import TypedDict

import numpy as np

from reverie.core.arrays import Array
from reverie.storage import episodes
from reverie.storage.episodes import Shard

ROLES = np.array([0, -1, 1, 0], np.float32)  # added to the trust, so these overrule it
_DECISIONS = 2000  # of each side, over about which returns are compared
_FEWEST, _MOST = 4, 40  # episodes


class Comparison(TypedDict):
    running: dict[str, list[float]]  # by stream: the return so far, and the decisions
    actor: list[list[float]]  # those two, of the latest episodes
    planner: list[list[float]]


def blank() -> Comparison:
    return Comparison(running={}, actor=[], planner=[])


def advanced(before: Comparison, shard: Shard) -> Comparison:
    """An episode counts if its beginning was seen, and once the next has begun."""
    running, ended = before["running"].copy(), {-1: [*before["actor"]], 1: [*before["planner"]]}
    starts = episodes.first_rows(shard)
    returns = np.add.reduceat(shard["reward"], starts, dtype=float)
    parts = shard["stream"][starts], shard["first"][starts], returns, shard["lengths"] - 1
    for stream, begins, paid, decisions in zip(*(part.tolist() for part in parts), strict=True):
        if not (role := int(ROLES[stream % len(ROLES)])):
            continue
        if begins and str(stream) in running:
            ended[role].append(running[str(stream)])
        if so_far := [0.0, 0] if begins else running.get(str(stream)):
            running[str(stream)] = [so_far[0] + paid, so_far[1] + decisions]
    return Comparison(running=running, actor=_latest(ended[-1]), planner=_latest(ended[1]))


def _latest(played: list[list[float]]) -> list[list[float]]:
    within = np.cumsum([decisions for _, decisions in reversed(played)]) <= _DECISIONS
    return played[-int(np.clip(within.sum(), _FEWEST, _MOST)) :]


def returns(state: Comparison) -> tuple[Array, Array]:
    """The actor's and the planner's."""
    return np.reshape(state["actor"], (-1, 2))[:, 0], np.reshape(state["planner"], (-1, 2))[:, 0]


def lead(state: Comparison) -> float | None:
    """By how many standard errors the planner is ahead, once both have played twice."""
    actor, planner = returns(state)
    if min(len(actor), len(planner)) < 2:
        return None
    # Differences between neighbours leave out most of the progress that both are making.
    variance = sum(np.square(np.diff(side)).mean() / 2 / len(side) for side in (actor, planner))
    return float((planner.mean() - actor.mean()) / (np.sqrt(variance) + 1e-12))
