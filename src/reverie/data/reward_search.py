"""Whether a run has met a reward: anything but a constant, or a cost of the action's size."""

from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from reverie.core.arrays import Array
from reverie.spaces.goal_places import GoalPlaces
from reverie.storage import episodes
from reverie.storage.episodes import Shard

_FEW_EPISODES, _FEW_BETTER, _FEW_WORSE = 3, 0.01, 0.2  # The last two are shares of the steps.
_RECENT = 5  # episodes, or iterations if those are longer
_LEAST_PACES = 0.05, 0.002  # once a reward has been met: without a prize, and with one
_MISSED, _TRIES = 0.05, 15  # the share of episodes that may miss a prize, of about the last so many
_ROWS_PER_TERM = 10
_STILL = 0.01  # of the usual distance to the goal


class Found(TypedDict):
    usual: Array  # the constant, and then the weight of each kind of cost
    size: float  # of a usual reward
    any: bool
    share: float  # of the recent episodes, that had a reward
    episodes: float  # since then, which count in full only while all have one
    prize: float  # the size of the largest unusual reward with which an episode has ended
    missed: float  # the share of the recent episodes that have not
    least: float  # to which `episodes` may fall back


@dataclass(frozen=True)
class RewardSearch:
    rest: Array | None  # the action that costs nothing, if actions are continuous
    action_repeat: int
    decisions: float  # within the time limit
    goals: GoalPlaces | None = None

    def begun(self, shard: Shard, may_be_good: bool) -> Found | None:
        """Learn what is usual from the first steps. None if they have plenty of rewards."""
        rows = episodes.action_rows(shard)
        usual = self._usual(shard["action"][rows], shard["reward"][rows].astype(float))
        size = float(np.abs(self._terms(shard["action"][rows], len(usual)) @ usual).mean())
        found = Found(
            usual=usual, size=size, any=False, share=0, episodes=0, prize=0, missed=1, least=0
        )
        better, worse, rewarded = self._unusual(found, shard)
        is_sparse = better.mean() < _FEW_BETTER and worse.mean() < _FEW_WORSE
        survives = usual[0] > 1e-3 * size and (may_be_good or shard["terminated"].any())
        return found if is_sparse and rewarded < _FEW_EPISODES and not survives else None

    def advanced(self, before: Found, shard: Shard) -> Found:
        rows = episodes.action_rows(shard)
        better, worse, rewarded = self._unusual(before, shard)
        played, is_met = len(rows) / self.decisions, before["any"] or bool((better | worse).any())
        ending = (better | worse) & shard["terminated"][rows]
        prize = np.abs(shard["reward"][rows][ending] - before["usual"][0]).max(initial=0)
        prize = max(before["prize"], float(prize * (prize > 2 * before["size"])))
        counted = min(played, 1)
        share = before["share"] + counted / _RECENT * (rewarded / played - before["share"])
        after: Found = {**before, "any": is_met, "share": share, "prize": prize}
        if prize:
            return _beside_a_prize(after, int(shard["first"].sum()), rewarded, counted)
        pace = min(share, 1) ** 3 + is_met * _LEAST_PACES[0]
        return {**after, "episodes": before["episodes"] + counted * pace}

    def _unusual(self, found: Found, shard: Shard) -> tuple[Array, Array, int]:
        """Which steps paid more than usual and which less, and how many episodes had the first.

        Where every step pays or costs something, an ending is as good as a reward.
        """
        rows, usual = episodes.action_rows(shard), found["usual"]
        paid = shard["reward"][rows]
        expected = self._terms(shard["action"][rows], len(usual)) @ usual
        shares = np.arange(1, self.action_repeat + 1) / self.action_repeat  # A last may be cut off.
        unusual = np.abs(paid - np.outer(shares, expected)).min(axis=0) > 1e-4 * found["size"]
        worse = unusual & (paid < expected)
        ends = shard["terminated"][rows] & (abs(usual[0]) > 1e-3 * found["size"])
        better = (unusual | ends) & ~worse
        if self.goals:  # An episode that begins at its goal has not found it.
            achieved = self.goals.achieved_in(shard["vector"])
            moves = np.linalg.norm(achieved[rows + 1] - achieved[rows], axis=1)
            better &= (
                moves > _STILL * np.abs(achieved - self.goals.desired_in(shard["vector"])).mean()
            )
        return better, worse, len(np.unique(episodes.episode_bounds(shard)[0][rows][better]))

    def _terms(self, actions: Array, count: float = np.inf) -> Array:
        ones = np.ones((len(actions), 1))
        if self.rest is None or count == 1:
            return ones
        sizes = np.abs(actions - self.rest).astype(float)
        return np.hstack([ones, sizes, sizes**2, np.linalg.norm(sizes, axis=1, keepdims=True)])

    def _usual(self, actions: Array, rewards: Array) -> Array:
        """A few rewards among the steps do not spoil the fit, as the worst fitted are left out."""
        constant, terms = np.median(rewards, keepdims=True), self._terms(actions)
        if (rewards == constant).mean() > 0.5 or len(terms) < _ROWS_PER_TERM * terms.shape[1]:
            return constant
        errors = np.abs(rewards - constant)
        for _ in range(2):
            kept = errors <= np.quantile(errors, 0.9)
            weights = np.linalg.lstsq(terms[kept], rewards[kept])[0]
            errors = np.abs(rewards - terms @ weights)
        is_cost = (terms[:, 1:] @ weights[1:] <= 1e-4 * np.abs(rewards).mean()).all()
        return weights if is_cost else constant


def _beside_a_prize(found: Found, begun: int, rewarded: int, counted: float) -> Found:
    """The bonus is then small. It fades while the prize is won, and returns while it is missed."""
    missed, least = found["missed"], found["least"] + counted * _LEAST_PACES[1]
    if begun:
        missed += -np.expm1(-begun / _TRIES) * (max(1 - rewarded / begun, 0) - missed)
    total = max(found["episodes"] + counted * max(1 - missed / _MISSED, -1), least)
    return {**found, "missed": float(missed), "least": least, "episodes": float(total)}
