"""The newest shards of a replay buffer, held in memory for a learner that samples all the time."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from reverie.core.arrays import Array, Columns
from reverie.data.replay_buffer import ReplayBuffer
from reverie.storage import episodes
from reverie.storage.episodes import Shard

LOGGED = -1  # the stream of the user's logs. No copy of the environment has this number.

_MOST_LOGGED = 0.9  # of the bytes
_OUTCOMES = "action", "reward", "terminated"
_ROW_OVERHEAD = 64  # bytes of indices, and of the object that holds a compressed image


Derived = Callable[[Columns], Columns]
"""Further columns for some rows, which are computed once, as those are read."""


class _Held(NamedTuple):
    name: str
    end: int  # the number of the row after its last
    size: int  # in bytes


class ReplayMemory:
    """A cache: what it holds depends only on the names in the buffer that it last followed.

    The shards need the columns of `rollouts.segments.with_streams`, by which the pieces of an
    episode are joined again. The user's logs come first. Nothing that is collected pushes them out.
    """

    def __init__(self, most_rows: int, most_bytes: float, derived: Derived | None = None) -> None:
        self._most_rows, self._most_bytes, self._derived = most_rows, most_bytes, derived
        self._clear()

    def _clear(self) -> None:
        self.logged, self.collected = (Ring(self._most_rows, self._derived) for _ in range(2))

    def __len__(self) -> int:
        return len(self.logged) + len(self.collected)

    def _names(self) -> list[str]:
        return [shard.name for ring in (self.logged, self.collected) for shard in ring.held]

    def newest_steps(self, most: int) -> Columns:
        """Up to so many logged rows that a step led to, and as many collected ones."""
        parts = [ring.newest_steps(most) for ring in (self.logged, self.collected) if ring]
        return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}

    def follow(self, buffer: ReplayBuffer) -> ReplayBuffer:
        """Read the buffer's new shards, and return it without those that no longer fit."""
        held = self._names()
        if buffer.names[: len(held)] != held:
            self._clear()
        for name in buffer.names[len(self._names()) :]:
            if (shard := buffer.store.read(name))["stream"][0] == LOGGED:
                self.logged.add(name, shard, _MOST_LOGGED * self._most_bytes)
            else:
                self.collected.add(name, shard, self._most_bytes - self.logged.bytes)
        return ReplayBuffer(buffer.store, self._names())


class Ring:
    """The newest shards that fit. A row is an observation with the action, reward and ending that
    led to it, and `first` marks those that nothing led to. Images stay compressed."""

    def __init__(self, most_rows: int, derived: Derived | None) -> None:
        self._most_rows, self._derived = most_rows, derived
        self.held: deque[_Held] = deque()
        self.columns: Columns = {}  # row n is at n modulo their length
        self._streams: dict[int, Array] = {}  # the rows of each copy of the environment, in order
        self._start = self._end = self.bytes = 0

    def __len__(self) -> int:
        return self._end - self._start

    def add(self, name: str, shard: Shard, most_bytes: float) -> None:
        begins = episodes.first_rows(shard)
        # The row with which a piece goes on is the one with which the last piece stopped.
        kept = np.delete(np.arange(len(shard["first"])), begins[~shard["first"][begins]])
        rows = {key: np.roll(shard[key], 1, axis=0)[kept] for key in _OUTCOMES}
        rows |= {key: shard[key][kept] for key in ("first", "vector") if key in shard}
        rows |= self._derived(rows) if self._derived else {}
        width = _ROW_OVERHEAD + sum(column[0].nbytes for column in rows.values())
        size = len(kept) * width + len(shard.get("image", ()))
        if "image" in shard:
            rows["image"] = np.array(episodes.compressed_images(shard, kept), object)

        most_rows = min(self._most_rows, int(most_bytes / width))
        while self.held and (len(self) + len(kept) > most_rows or self.bytes + size > most_bytes):
            self._drop_oldest()
        if not self.columns or len(kept) > len(self.columns["first"]):
            self.columns = {
                key: np.zeros((max(most_rows, len(kept)), *column.shape[1:]), column.dtype)
                for key, column in rows.items()
            }
        numbers = self._end + np.arange(len(kept))
        for key, column in rows.items():
            self.columns[key][numbers % len(self.columns[key])] = column
        for stream in np.unique(shard["stream"]).tolist():
            earlier = self._streams.get(stream, numbers[:0])
            self._streams[stream] = np.append(earlier, numbers[shard["stream"][kept] == stream])
        self._end, self.bytes = self._end + len(kept), self.bytes + size
        self.held.append(_Held(name, self._end, size))

    def _drop_oldest(self) -> None:
        oldest = self.held.popleft()
        if (images := self.columns.get("image")) is not None:
            images[np.arange(self._start, oldest.end) % len(images)] = None
        self._start, self.bytes = oldest.end, self.bytes - oldest.size
        self._streams = {
            stream: rows[np.searchsorted(rows, self._start) :]
            for stream, rows in self._streams.items()
        }

    def newest_steps(self, most: int) -> Columns:
        places = np.arange(max(self._start, self._end - most), self._end)
        places %= len(self.columns["first"])
        places = places[~self.columns["first"][places]]
        return {key: column[places] for key, column in self.columns.items()}

    def by_stream(self) -> tuple[Array, Array, Array]:
        """Return the rows' places, one stream after another, and the streams' sizes and numbers."""
        numbers = sorted(stream for stream, rows in self._streams.items() if len(rows))
        streams = [self._streams[number] for number in numbers]
        order = np.concatenate(streams) % len(self.columns["first"])
        return order, np.array([len(rows) for rows in streams]), np.array(numbers)
