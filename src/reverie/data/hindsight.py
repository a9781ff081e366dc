"""Hindsight replay (Andrychowicz et al., 2017): learning as if the goal had been what was reached.

A step is paid what it really was, plus the difference that the other goal makes to
`compute_reward`. So costs that have nothing to do with the goal stay as they were.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from reverie.core.arrays import Array, Columns
from reverie.envs.goals import GoalError, GoalReward
from reverie.spaces.goal_places import GoalPlaces
from reverie.storage import episodes
from reverie.storage.episodes import Shard

STEP = "vector", "reward", "goal_reward", "terminated"
"""What a step led to, what it paid, what `compute_reward` gives for it, and any ending."""

_STILL, _STILL_CHANCE = 0.1, 0.1  # of the mean movement, and the relative chance of less
_ENDING = 0.9  # the least share of the steps at a goal that terminate, if success ends episodes
_EVIDENCE = 30  # steps
_MISFIT = 0.6  # of what reaching the goal pays


@dataclass(frozen=True)
class Hindsight:
    places: GoalPlaces
    reward: GoalReward
    share: float  # of the transitions
    action_repeat: int

    def computed(self, vectors: Array, goals: Array | None = None) -> Array:
        """What `compute_reward` pays for arriving at each, under its own goal or under these."""
        achieved = self.places.achieved_in(vectors)
        return self.reward(achieved, self.places.desired_in(vectors) if goals is None else goals)

    def columns(self, rows: Columns) -> Columns:
        """What a `ReplayMemory` keeps beside these rows. `fitted` reports any failure."""
        try:
            return {"goal_reward": self.computed(rows["vector"])}
        except GoalError:
            return {"goal_reward": np.full(len(rows["vector"]), np.nan, np.float32)}

    def measured(self, shard: Shard, relabelling: "Relabelling | None") -> Shard:
        """The shard from which scales are taken. It has each step again, with its goals swapped and
        paid as a success. So the goals share a scale, and the rewards' takes in success."""
        other = shard | {"vector": self.places.swapped(shard["vector"])}
        if relabelling:
            steps = shard | {"vector": np.roll(shard["vector"], -1, axis=0)}
            goals = self.places.achieved_in(steps["vector"])
            other["reward"], ends = relabelling.outcomes(steps | self.columns(steps), goals)
            other["terminated"] = ends
        return episodes.concatenated([shard, other])

    def fitted(self, steps: Columns) -> "Relabelling":
        """Compare `compute_reward` with these `STEP`s, and raise `GoalError` if they disagree."""
        vectors, paid, computed = steps["vector"], steps["reward"], steps["goal_reward"]
        achieved, desired = self.places.achieved_in(vectors), self.places.desired_in(vectors)
        distances = np.linalg.norm(achieved - desired, axis=1)
        some = [*range(0, len(vectors), max(len(vectors) // _EVIDENCE, 1)), distances.argmax()]
        best = self.computed(vectors[some], achieved[some])
        self.computed(vectors[[0, *np.flatnonzero(np.isnan(computed))[:1]]])  # which then raises
        if (best < computed[some]).any() or (best == computed[some]).all():
            raise GoalError("compute_reward pays no more for a goal that has been reached")
        least = _least_ending(computed, steps["terminated"])
        if least is None and (computed < best.min()).all() and self.reward.ends_at(achieved[0]):
            least = float(best.min())
        found = Relabelling(self, float(self.action_repeat), 0.0, least)
        columns = np.column_stack([computed, found.ends(computed)]).astype(float)
        columns -= columns.mean(axis=0)
        excess = paid - found.slope * computed.astype(float)
        more = np.linalg.lstsq(columns, excess - excess.mean(), 1e-6)[0]
        left = excess - excess.mean() - columns @ more
        is_exact = np.abs(left).max() <= 1e-4 * np.abs(paid).max() and more[0] > -0.99 * found.slope
        if is_exact or np.count_nonzero(computed != np.median(computed)) >= _EVIDENCE:
            found, excess = found._replace(slope=found.slope + more[0], prize=more[1]), left
        span = float(np.diff(found.worth(np.array([np.median(computed), best.max()])))[0])
        if (row := _misfit(excess, distances, _MISFIT * span)) is not None or span < 0:
            row = row or 0
            raise GoalError(
                "compute_reward disagrees with the rewards. For example, it gives "
                f"{computed[row]:.4g} for a step that paid {paid[row]:.4g}"
            )
        return found


class Relabelling(NamedTuple):
    """How the rewards and the endings that were seen follow from `compute_reward`."""

    hindsight: Hindsight
    slope: float  # of the rewards, which a wrapper may have scaled
    prize: float  # what is added when success ends an episode
    least: float | None  # computed reward that does so, if any does

    def ends(self, computed: Array) -> Array:
        return computed >= (np.inf if self.least is None else self.least)

    def worth(self, computed: Array) -> Array:
        return np.float32(self.slope) * computed + np.float32(self.prize) * self.ends(computed)

    def chosen(self, now: Array, later: Array, random: np.random.Generator) -> tuple[Array, Array]:
        """Which of these observations to learn from, and their goals. NaN keeps the real one.

        Those that get a `later` achieved goal are drawn again among themselves. One whose achieved
        goal stays where it is teaches only to do nothing, and is drawn less.
        """
        places, rows = self.hindsight.places, np.arange(len(now))
        goals = places.achieved_in(later)
        moves = np.linalg.norm(goals - places.achieved_in(now), axis=1)
        chances = np.where(moves > _STILL * moves.mean(), 1, _STILL_CHANCE)
        relabelled = random.random(len(rows)) < self.hindsight.share
        rows[relabelled] = random.choice(len(rows), relabelled.sum(), p=chances / chances.sum())
        return rows, np.where(relabelled[:, None], goals[rows], np.nan)

    def with_goals(self, vectors: Array, goals: Array) -> Array:
        places = self.hindsight.places
        return places.with_goals(
            vectors, np.where(np.isnan(goals), places.desired_in(vectors), goals)
        )

    def outcomes(self, steps: Columns, goals: Array) -> tuple[Array, Array]:
        """The steps' rewards and terminations under other goals. A failure still ends one."""
        rows = np.flatnonzero(~np.isnan(goals[:, 0]))
        rewards, terminated = steps["reward"].copy(), steps["terminated"].copy()
        if len(rows):
            real = steps["goal_reward"][rows]
            other = self.hindsight.computed(steps["vector"][rows], goals[rows])
            rewards[rows] += self.worth(other) - self.worth(real)
            terminated[rows] = (terminated[rows] & ~self.ends(real)) | self.ends(other)
        return rewards, terminated


def _least_ending(computed: Array, terminated: Array) -> float | None:
    """The lowest computed reward at and above which nearly every step has terminated."""
    levels = np.unique(computed[terminated & (computed > computed.min())])
    reached = np.searchsorted(levels, computed, "right")
    counts = [
        np.bincount(rows, minlength=len(levels) + 1) for rows in (reached, reached[terminated])
    ]
    steps, ended = (np.cumsum(count[::-1])[::-1][1:] for count in counts)
    fitting = levels[ended >= _ENDING * steps]
    return float(fitting[0]) if len(fitting) else None


def _misfit(excess: Array, distances: Array, allowed: float) -> int | None:
    """A step at a distance from the goal where steps are mostly paid otherwise than computed."""
    excess = excess - np.median(excess)
    if np.abs(excess).max() <= allowed + 1e-6:
        return None
    order, size = np.argsort(distances, kind="stable"), _EVIDENCE
    while len(order) >= size:
        rows, order, size = order[:size], order[size:], round(1.3 * size)
        if abs(excess[middle := rows[np.argsort(excess[rows])[len(rows) // 2]]]) > allowed + 1e-6:
            return int(middle)
    return None
