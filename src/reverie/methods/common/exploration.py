"""Exploring until rewards are found: what has been met, and how strong the bonus for novelty is.

A task that pays from the start has no state here, and its learner gets no bonus.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, TypedDict, TypeVar, cast

import numpy as np

from reverie.core import seeds
from reverie.core.seeds import Purpose
from reverie.data import coverage
from reverie.data.coverage import Coverage, Features
from reverie.data.reward_search import Found, RewardSearch
from reverie.methods.common.method import StepLog
from reverie.nets.disagreement import Ensemble, new_ensemble
from reverie.spaces import column_names
from reverie.spaces.goal_places import GoalPlaces
from reverie.spaces.preprocessor import Preprocessor
from reverie.storage.episodes import Shard

_FADING, _LAST = 5, 20  # rewarded episodes, for the bonus to fall by a factor of e, and to end
_GAIN, PRIZE_SHARE = 0.5, 0.2
_MOST_LISTED = 64  # features, in coverage.csv
_PATIENCE = 50  # episodes, before which it does not give up


class Exploration(TypedDict):
    rewards: Found
    coverage: Coverage


class Explored(TypedDict, total=False):
    exploration: Exploration | None  # until rewards have become common


S = TypeVar("S", bound=Explored)
M = TypeVar("M", bound=Mapping[str, Any])


class Strength(NamedTuple):
    weight: float  # of the bonus, which is 1 at first unless the user says otherwise
    rewards: float  # the weight of the real ones, which is 0 while they are only costs of acting
    prize: float  # the size of the reward with which episodes end, if they do

    def gain(self, unit: float, discount: float) -> float:
        """The mean bonus of a step, in that unit of rewards. A prize stays worth more."""
        return self.weight * min(_GAIN, PRIZE_SHARE * (1 - discount) * self.prize / unit or _GAIN)


class Explorer:
    def __init__(self, fit: Preprocessor, step_limit: int, weight: float, is_shown: bool) -> None:
        """`is_shown` says that there is a teacher or logs, so the first steps may be good."""
        self._weight, self._is_shown = weight, is_shown
        is_range = fit.actions.layout.kind == "range" and not fit.team
        rest = fit.history.limits.at_rest if is_range else None
        repeat, goals = fit.action_repeat, GoalPlaces.of(fit.observations)
        self._search = RewardSearch(rest, repeat, step_limit / repeat, goals)
        self.features, self._codec = Features.of(fit.observations), fit.observations

    def advanced(self, state: S, shard: Shard) -> tuple[S, StepLog]:
        """Take in a shard. The first decides whether there is anything to look for."""
        before = cast(Explored, state).get("exploration")
        found = before["rewards"] if before else None
        if "exploration" not in state and not np.isnan(shard["reward"]).any():
            found = self._search.begun(shard, self._is_shown)
        after, log = None, StepLog({})
        if found and found["episodes"] < _LAST:
            after, log = self._extended(found, before["coverage"] if before else None, shard)
        return cast(S, {**state, "exploration": after}), log

    def strength(self, explored: Mapping[str, Any]) -> Strength | None:
        """Where nothing new is to be found, the cost of acting may be all that the task is."""
        state: Exploration | None = explored.get("exploration")
        if not (state and self._weight) or "fading" in explored:  # It has something to imitate.
            return None
        found, seen = state["rewards"], state["coverage"]
        is_late = seen["decisions"] > _PATIENCE * self._search.decisions
        gives_up = len(found["usual"]) > 1 and is_late and not coverage.is_growing(seen)
        weight = self._weight * math.exp(-found["episodes"] / _FADING)
        if found["any"] or self._search.goals:  # Hindsight makes rewards of its own.
            return Strength(weight, 1.0, found["prize"])
        return Strength(weight * (not gives_up), float(gives_up), 0.0)

    def _extended(
        self, found: Found, before: Coverage | None, shard: Shard
    ) -> tuple[Exploration, StepLog]:
        seen, new = coverage.extended(before, self.features, shard)
        state = Exploration(rewards=self._search.advanced(found, shard), coverage=seen)
        metrics: dict[str, float] = {
            "reward_met": int(state["rewards"]["any"]),
            "distinct_states": seen["count"],
            "finding_states": int(coverage.is_growing(seen)),
        }
        if strength := self.strength({"exploration": state}):
            metrics["novelty_weight"] = strength.weight
        rows, columns = [], self.features.columns
        if not self.features.image and len(columns) <= _MOST_LISTED:
            names = np.array(column_names.of_vector(self._codec))[columns].tolist()
            values = (new + self._codec.offset[columns]).tolist()
            rows = [dict(zip(names, row, strict=True)) for row in values]
        return state, StepLog(metrics, tables={"coverage": rows})


class Bonus(TypedDict):
    """The part of a learner's state that it has while it explores."""

    ensemble: Ensemble
    strength: list[float]


def shrinking(
    state: Mapping[str, Any], now: Strength | None, unit: float, discount: float
) -> float:
    """The factor by which the first prize lowers the bonus, and so the values learned from it."""
    if not (now and now.prize and "bonus" in state) or Strength(*state["bonus"]["strength"]).prize:
        return 1.0
    return max(now._replace(weight=1).gain(unit, discount), 1e-3) / _GAIN


def with_bonus(state: M, strength: Strength | None, seed: int, features: int, actions: int) -> M:
    """The state with a `bonus` of this strength. Its ensemble takes inputs of these sizes."""
    changed = dict(state)
    before = changed.pop("bonus", None)
    if strength:
        random = seeds.stream(seed, Purpose.NOVELTY)
        ensemble = before["ensemble"] if before else new_ensemble(random, features, actions)
        changed["bonus"] = Bonus(ensemble=ensemble, strength=[*strength])
    return cast(M, changed)
