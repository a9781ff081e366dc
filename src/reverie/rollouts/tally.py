"""Running sums of what an agent has observed, from which its inputs are standardised."""

import numpy as np

from reverie.arrays import Array
from reverie.nets.scaling import summed

Sums = dict[str, Array]
"""For each part of the observation: the count, the sum and the sum of squares, stacked."""

_PENDING = 64  # steps that are summed at once


class Tally:
    def __init__(self) -> None:
        self._sums: Sums = {}
        self._pending: list[dict[str, Array]] = []

    def add(self, observations: dict[str, Array]) -> None:
        self._pending.append(observations)
        if len(self._pending) == _PENDING or "image" in observations:
            self.sums()

    def sums(self) -> Sums:
        for key in self._pending[0] if self._pending else ():
            rows = np.concatenate([seen[key] for seen in self._pending], dtype=float)
            self._sums = combine(self._sums, {key: summed(rows)})
        self._pending = []
        return self._sums


def combine(first: Sums, second: Sums) -> Sums:
    return first | {key: first.get(key, 0) + sums for key, sums in second.items()}
