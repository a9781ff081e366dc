"""What games need beyond PPO: each player's own turns, a pool of past selves, and a rating.

The rating is Elo's, from games against anchors whose own ratings never change. Random play is the
first anchor, at 0. An agent that is rated well above the last becomes the next.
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
from reverie.methods.ppo.config import SelfPlaySettings
from reverie.methods.ppo.policy import TeamParameters
from reverie.rollouts import matches, spec
from reverie.rollouts.runner import RolloutRunner
from reverie.rollouts.spec import RolloutResult
from reverie.storage import episodes
from reverie.storage.episodes import Shard

_GAP = 100  # between anchors, at least
_KEPT = 3  # anchors, beside random play


def own_turns(shard: Shard) -> Shard:
    """A decision runs until the player's next turn, and earns all that is paid until then.

    A game that was terminated or truncated closes with its final observation. Where it goes on, the
    last turn's observation closes the episode, as there is no later one to value.
    """
    lengths, last = shard["lengths"], episodes.last_rows(shard)
    episode = np.repeat(np.arange(len(lengths)), lengths)
    turns = np.bincount(episode, shard["turn"]).astype(int)
    terminated = (np.bincount(episode, shard["terminated"]) > 0) & (turns > 0)
    ended = terminated | ((np.bincount(episode, shard["truncated"]) > 0) & (turns > 0))
    kept = shard["turn"].copy()
    kept[last[ended]] = True
    rows, new_lengths = np.flatnonzero(kept), (turns + ended)[turns > 0]
    decisions = episodes.some_rows(shard, kept, new_lengths)
    paid = np.append(0, np.cumsum(shard["reward"], dtype=float))
    decisions["reward"] = np.diff(paid[rows], append=0).astype(np.float32)
    decisions["reward"][closing := episodes.last_rows(decisions)] = 0
    decisions["terminated"] = np.zeros(len(rows), bool)
    decisions["terminated"][closing[terminated[turns > 0]] - 1] = True
    return decisions


def renewed_pool(
    settings: SelfPlaySettings,
    pool: list[TeamParameters],
    newest: TeamParameters,
    done: int,
    random: np.random.Generator,
) -> list[TeamParameters]:
    """The past selves after `done` updates. The first, which plays at random, always stays."""
    if pool and done % settings.every:
        return pool
    pool = pool.copy()
    if len(pool) == settings.pool:
        del pool[random.integers(1, len(pool))]
    return [*pool, newest]


class Anchor(TypedDict):
    parameters: Tree
    rating: float


def performance_rating(opponents: Sequence[float], points: Sequence[float], games: int) -> float:
    """The rating that expects these mean points from that many games with each opponent.

    A draw with each is added, so that winning every game gives a finite rating.
    """
    earned = sum((games * mean + 0.5) / (games + 1) for mean in points)

    def surplus(rating: float) -> float:
        return earned - float(np.sum(1 / (1 + 10 ** ((np.array(opponents) - rating) / 400))))

    return float(scipy.optimize.brentq(surplus, min(opponents) - 4000, max(opponents) + 4000))


def _against_anchors(
    runner: RolloutRunner, agent: PolicyBundle, anchors: Sequence[Anchor], seeds: Array
) -> list[RolloutResult]:
    """Anchors sample their actions, so that the games differ."""
    sampling = replace(agent, policy=agent.policy.with_determinism(False))
    opponents = (replace(sampling, parameters=anchor["parameters"]) for anchor in anchors)
    return [runner.collect_episodes(matched(agent, opponent), seeds) for opponent in opponents]


def against_all(
    runner: RolloutRunner, agent: PolicyBundle, anchors: Sequence[Anchor], seeds: Array
) -> RolloutResult:
    random = runner.collect_episodes(matched(agent, None), seeds)
    return spec.joined([random, *_against_anchors(runner, agent, anchors, seeds)])


def rated(
    runner: RolloutRunner,
    agent: PolicyBundle,
    anchors: list[Anchor],
    seeds: Array,
    against_random: RolloutResult,
) -> tuple[list[Anchor], StepLog]:
    played = _against_anchors(runner, agent, anchors, seeds)
    ratings = [0.0, *(anchor["rating"] for anchor in anchors)]
    points = list(map(matches.points, [against_random, *played]))
    rating = performance_rating(ratings, points, len(seeds))
    log = StepLog({"rating": rating}, sum(int(result.steps.sum()) for result in played))
    if rating < ratings[-1] + _GAP:
        return anchors, log
    anchors = [*anchors, Anchor(parameters=agent.parameters, rating=rating)][-_KEPT:]
    return anchors, log.joined(StepLog({"new_anchor": rating}))
