"""An Elo rating, from games against anchors whose own ratings never change.

Random play is the first anchor, at 0. An agent that is rated well above the last becomes the next.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypedDict

import numpy as np
import scipy  # which loads `optimize` only once it is used

from reverie.agents.match_policy import matched
from reverie.agents.policy import PolicyBundle
from reverie.core.arrays import Array, Tree
from reverie.methods.common.method import StepLog
from reverie.rollouts import matches, spec
from reverie.rollouts.runner import RolloutRunner
from reverie.rollouts.spec import RolloutResult

_GAP = 100  # between anchors, at least
_KEPT = 3  # anchors, beside random play


class Anchor(TypedDict):
    parameters: Tree
    rating: float


def performance_rating(opponents: Sequence[float], points: Sequence[float], games: int) -> float:
    """The rating that expects these mean points from that many games with each opponent.

    A draw with each is added, so that winning every game gives a finite rating.
    """
    earned = sum((games * own + 0.5) / (games + 1) for own in points)

    def surplus(rating: float) -> float:
        return earned - float(np.sum(1 / (1 + 10 ** ((np.array(opponents) - rating) / 400))))

    return float(scipy.optimize.brentq(surplus, min(opponents) - 4000, max(opponents) + 4000))


def games(
    runner: RolloutRunner, agent: PolicyBundle, anchors: Sequence[Anchor], seeds: Array
) -> list[RolloutResult]:
    """Anchors sample their actions, so that the games differ."""
    sampling = replace(agent, policy=agent.policy.with_determinism(False))
    opponents = (replace(sampling, parameters=own["parameters"]) for own in anchors)
    return [runner.collect_episodes(matched(agent, own), seeds) for own in opponents]


def against_all(
    runner: RolloutRunner, agent: PolicyBundle, anchors: Sequence[Anchor], seeds: Array
) -> RolloutResult:
    random = runner.collect_episodes(matched(agent, None), seeds)
    return spec.joined([random, *games(runner, agent, anchors, seeds)])


def rated(
    runner: RolloutRunner,
    agent: PolicyBundle,
    anchors: list[Anchor],
    seeds: Array,
    against_random: RolloutResult,
) -> tuple[list[Anchor], StepLog]:
    played = games(runner, agent, anchors, seeds)
    ratings = [0.0, *(own["rating"] for own in anchors)]
    points = list(map(matches.points, [against_random, *played]))
    rating = performance_rating(ratings, points, len(seeds))
    log = StepLog({"rating": rating}, sum(int(own.steps.sum()) for own in played))
    if rating < ratings[-1] + _GAP:
        return anchors, log
    anchors = [*anchors, Anchor(parameters=agent.parameters, rating=rating)][-_KEPT:]
    return anchors, log.joined(StepLog({"new_anchor": rating}))
