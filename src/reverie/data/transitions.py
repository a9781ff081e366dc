"""Recorded episodes and logs as one table of transitions."""

from collections.abc import Iterable, Sequence
from typing import TypedDict

import jax
import numpy as np

from reverie.core.arrays import Array
from reverie.nets.chunks import rows_of
from reverie.storage import episodes
from reverie.storage.episodes import Shard

_BLOCK = 25  # transitions that are held out together, as neighbours give each other away


class Transitions(TypedDict):
    obs: Array
    action: Array
    next_obs: Array
    reward: Array
    has_reward: Array
    terminated: Array
    situation: Array


def of_shards(shards: Iterable[Shard], situation: int = 0, unseen: bool = False) -> Transitions:
    """Take the steps that have a next observation, or else those whose next one is `unseen`."""
    shard = episodes.concatenated([_completed(shard) for shard in shards])
    rows = episodes.action_rows(shard)
    rows = rows[shard["unseen"][rows + 1] == unseen]
    return Transitions(
        obs=shard["vector"][rows],
        action=shard["action"][rows].astype(np.float32),
        next_obs=shard["vector"][rows + 1],
        reward=shard["reward"][rows].astype(np.float32),
        has_reward=shard["has_reward"][rows],
        terminated=shard["terminated"][rows].astype(np.float32),
        situation=np.full(len(rows), situation, np.int32),
    )


def _completed(shard: Shard) -> Shard:
    """A log may have no rewards, and only a log has `unseen` rows."""
    known = np.full(len(shard["action"]), "reward" in shard, np.float32)
    return {"reward": known, "unseen": np.zeros(len(known), bool), **shard, "has_reward": known}


def joined(parts: Sequence[Transitions]) -> Transitions:
    return jax.tree.map(lambda *columns: np.concatenate(columns), *parts)


def split(table: Transitions, share: float) -> tuple[Transitions, Transitions]:
    held = held_out_rows(len(table["obs"]), share)
    return rows_of(table, ~held), rows_of(table, held)


def held_out_rows(count: int, share: float) -> Array:
    """Mark evenly spaced blocks. Of two rows or more, some are marked and some are not."""
    period = round(1 / share)
    block = min(_BLOCK, max(count // period, 1))
    return (np.arange(count)[::-1] // block % period == 0) & (np.arange(count) > 0)


def by_episode(table: Transitions, lengths: Array) -> Transitions:
    """Draw as many rows again, evenly from each episode, whatever its length.

    Scales come from these. Otherwise a few long, steady episodes would shrink them until the state
    at a reset looked strange.
    """
    lengths = lengths[lengths > 0]
    places = np.arange(lengths.sum()) * len(lengths)
    episode, within = np.divmod(places, lengths.sum())
    rows = (np.cumsum(lengths) - lengths)[episode] + within * lengths[episode] // lengths.sum()
    return {**rows_of(table, rows), "terminated": table["terminated"]}  # No ending is missed.
