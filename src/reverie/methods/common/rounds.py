"""Which stage of which round an iteration belongs to."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from reverie.core.settings import at


class Position(NamedTuple):
    iteration: int
    round: int  # from 0, like `done`
    stage: str
    done: int  # iterations of this stage before this one

    def __str__(self) -> str:
        return f"round {self.round + 1} {self.stage}"


def position(stages: Mapping[str, Sequence[int]], rounds: int, iteration: int) -> Position:
    """`stages` has each one's iterations, by round. The very last goes on for ever."""
    left = iteration - 1
    for number in range(rounds):
        for stage, lengths in stages.items():
            if left < (length := at(lengths, number)):
                return Position(iteration, number, stage, left)
            left -= length
    return Position(iteration, rounds - 1, stage, length + left)


def first_of(wanted: str, stages: Mapping[str, Sequence[int]], rounds: int) -> int:
    return next(one for one in itertools.count(1) if position(stages, rounds, one).stage == wanted)
