"""Decisions that hardware has played, and that training has yet to take, as segments."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from reverie.core.arrays import Array, Columns
from reverie.rollouts.segments import CollectorState, Segment
from reverie.rollouts.spec import EpisodeResult, result_of
from reverie.storage import episodes
from reverie.storage.episodes import Shard, ShardWriter


class Decision(NamedTuple):
    row: Columns  # the observation, and the action, reward and ending that followed it
    after: Columns  # the next observation
    is_first: bool
    steps: int
    number: int  # of its last step, among all of the run's
    score: float = 0  # of its episode so far
    length: int = 0
    episode: EpisodeResult | None = None  # if that ended with it


def recovered(shard: Shard, numbers: Array, image: tuple[int, ...] | None) -> Iterator[Decision]:
    """The decisions of logged episodes. `numbers` counts the run's steps before each row."""
    firsts = set(episodes.first_rows(shard).tolist())
    for at in episodes.action_rows(shard).tolist():
        seen, after = (episodes.observations(shard, np.array([row]), image) for row in (at, at + 1))
        outcome = {key: shard[key][at : at + 1] for key in ("action", "reward", "terminated")}
        steps = int(numbers[at + 1] - numbers[at])
        yield Decision(seen | outcome, after, at in firsts, steps, int(numbers[at + 1]))


def segment_of(decisions: Sequence[Decision]) -> Segment:
    writer, last = ShardWriter(), decisions[-1]
    numbers = np.cumsum([False, *(decision.is_first for decision in decisions[1:])])[:, None]
    for number, decision, later in zip(numbers, decisions, [*decisions[1:], None], strict=True):
        writer.add(number, decision.row)
        if later is None or later.is_first:
            writer.add(number, decision.after)
    finished = [decision.episode for decision in decisions if decision.episode]
    zero = np.zeros(1, int)
    state = CollectorState(  # Nothing goes on from it: resuming begins a new episode.
        envs={},
        live=zero,
        seeds=zero,
        returns=np.array([last.score]),
        steps=np.array([last.length]),
        caps=zero,
        observations={},
        carry={},
    )
    steps, slots = sum(decision.steps for decision in decisions), np.zeros(numbers.max() + 1, int)
    resumed = int(not decisions[0].is_first)
    return Segment(result_of(finished, [writer.shard()]), steps, state, True, slots, resumed)
