"""What a collector may keep of its episodes: every step, or the observations' statistics."""

import numpy as np

from reverie.core.arrays import Array, Columns
from reverie.nets.normalisation import no_statistics, updated
from reverie.rollouts.spec import Statistics
from reverie.storage.episodes import Shard, ShardWriter

_PENDING = 64  # steps that are measured at once


class EpisodeRecorder:
    """Each agent's time in an episode is one episode of the shard."""

    def __init__(self, slots: int) -> None:
        self._writer, self._numbers = ShardWriter(), np.zeros(slots, int)
        self.slots: list[int] = []  # of each episode

    def begin(self, slots: Array) -> None:
        self._numbers[slots] = len(self.slots) + np.arange(len(slots))
        self.slots += slots.tolist()

    def add(self, slots: Array, columns: Columns) -> None:
        self._writer.add(self._numbers[slots], columns)

    def add_block(
        self, acted: Array, ended: Array, rows: Columns, last: Columns, restarts: bool
    ) -> None:
        """The `rows` of several decisions, and the `last` observations of the episodes that ended.

        `acted` and `ended` are (decisions, slots). If it `restarts`, each ending begins an episode.
        """
        begun = len(self.slots) - 1 + np.cumsum(ended).reshape(ended.shape)
        numbers = np.maximum.accumulate(np.vstack([self._numbers, begun * (ended & restarts)]))
        self._writer.add(numbers[:-1][acted], rows)
        self._writer.add(numbers[:-1][ended], last)
        self._numbers = numbers[-1]
        self.slots += np.nonzero(ended & restarts)[1].tolist()

    def shard(self) -> Shard:
        return self._writer.shard()


class StatisticsRecorder:
    def __init__(self) -> None:
        self._statistics: Statistics = {}
        self._pending: list[Columns] = []

    def add(self, observations: Columns) -> None:
        self._pending.append(observations)
        if len(self._pending) == _PENDING or "image" in observations:
            self.statistics()

    def statistics(self) -> Statistics:
        pending, self._pending = self._pending, []
        for part in pending[0] if pending else ():
            rows = np.concatenate([step[part] for step in pending])
            before = self._statistics.get(part) or no_statistics(rows.shape[1])
            self._statistics = {**self._statistics, part: updated(before, rows)}
        return self._statistics
