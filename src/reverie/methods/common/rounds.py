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


class Rounds(NamedTuple):
    stages: Mapping[str, Sequence[int]]  # each one's iterations, by round
    number: int

    def position(self, iteration: int) -> Position:
        """The very last stage goes on for ever."""
        left = iteration - 1
        for round_ in range(self.number):
            for stage, lengths in self.stages.items():
                if left < (length := at(lengths, round_)):
                    return Position(iteration, round_, stage, left)
                left -= length
        return Position(iteration, self.number - 1, stage, length + left)

    def first_of(self, stage: str) -> int:
        return next(one for one in itertools.count(1) if self.position(one).stage == stage)
