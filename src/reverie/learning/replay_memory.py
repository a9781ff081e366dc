"""The newest shards of a replay buffer, held in memory for a learner that samples all the time."""

from collections import deque
from typing import NamedTuple, TypedDict

import numpy as np

from reverie.arrays import Array, Columns
from reverie.learning.replay_buffer import ReplayBuffer
from reverie.storage import episodes
from reverie.storage.episodes import Shard

_OUTCOMES = "action", "reward", "terminated"
_ROW_OVERHEAD = 64  # bytes of indices, and of the object that holds a compressed image


class Replayed(TypedDict):
    """Transitions of one decision or of a few."""

    obs: Array
    action: Array  # the first
    reward: Array  # their discounted sum
    next_obs: Array
    discount: Array  # the weight of what follows, which is 0 after a termination
    stream: Array


class _Held(NamedTuple):
    name: str
    end: int  # the number of the row after its last
    size: int  # in bytes


class ReplayMemory:
    """A cache: what it samples depends only on the names in the buffer that it last followed.

    A row is an observation with the action, reward and ending that led to it, and `first` marks
    those that nothing led to. The shards need the columns of `rollouts.segments.with_streams`, by
    which the pieces of an episode are joined again. Images stay compressed.
    """

    def __init__(self, most_rows: int, most_bytes: float) -> None:
        self._most_rows, self._most_bytes = most_rows, most_bytes
        self._clear()

    def _clear(self) -> None:
        self._held: deque[_Held] = deque()
        self._columns: Columns = {}  # rings, in which row n is at n modulo their length
        self._streams: dict[int, Array] = {}  # the rows of each copy of the environment, in order
        self._start = self._end = self._bytes = 0

    def __len__(self) -> int:
        return self._end - self._start

    def follow(self, buffer: ReplayBuffer) -> ReplayBuffer:
        """Take in its new shards. Returns it without the oldest, where those no longer fit."""
        held = [own.name for own in self._held]
        if buffer.names[: len(held)] != held:
            self._clear()
        for name in buffer.names[len(self._held) :]:
            self._add(name, buffer.store.read(name))
        return ReplayBuffer(buffer.store, [own.name for own in self._held])

    def _add(self, name: str, shard: Shard) -> None:
        begins = episodes.first_rows(shard)
        # The row with which a piece goes on is the one with which the last piece stopped.
        kept = np.delete(np.arange(len(shard["first"])), begins[~shard["first"][begins]])
        rows = {key: np.roll(shard[key], 1, axis=0)[kept] for key in _OUTCOMES}
        rows |= {key: shard[key][kept] for key in ("first", "vector") if key in shard}
        width = _ROW_OVERHEAD + sum(column[0].nbytes for column in rows.values())
        size = len(kept) * width + len(shard.get("image", ()))
        if "image" in shard:
            rows["image"] = np.array(episodes.compressed_images(shard, kept), object)

        most_rows = min(self._most_rows, int(self._most_bytes / width))
        while self._held and (
            len(self) + len(kept) > most_rows or self._bytes + size > self._most_bytes
        ):
            self._drop_oldest()
        if not self._columns or len(kept) > len(self._columns["first"]):
            self._columns = {
                key: np.zeros((max(most_rows, len(kept)), *own.shape[1:]), own.dtype)
                for key, own in rows.items()
            }
        numbers = self._end + np.arange(len(kept))
        for key, own in rows.items():
            self._columns[key][numbers % len(self._columns[key])] = own
        for stream in np.unique(shard["stream"]).tolist():
            earlier = self._streams.get(stream, numbers[:0])
            self._streams[stream] = np.append(earlier, numbers[shard["stream"][kept] == stream])
        self._end, self._bytes = self._end + len(kept), self._bytes + size
        self._held.append(_Held(name, self._end, size))

    def _drop_oldest(self) -> None:
        oldest = self._held.popleft()
        if (images := self._columns.get("image")) is not None:
            images[np.arange(self._start, oldest.end) % len(images)] = None
        self._start, self._bytes = oldest.end, self._bytes - oldest.size
        self._streams = {
            stream: rows[np.searchsorted(rows, self._start) :]
            for stream, rows in self._streams.items()
        }

    def sample_sequences(
        self, count: int, length: int, random: np.random.Generator, recency: float = 0
    ) -> Columns:
        """Columns of (count, length, ...). A sequence runs on from one episode into the next.

        With no `recency`, every row is as likely as any other. Otherwise its chance grows as its
        place in the buffer, from 0 for the oldest to 1, to that power.
        """
        order, sizes = self._in_order()
        starts = _drawn(sizes, count, random, recency) - random.integers(length, size=count)
        places = (starts[:, None] + np.arange(length)) % len(order)
        sample = {key: column[order[places]] for key, column in self._columns.items()}
        sample["first"] |= np.isin(places, np.cumsum(sizes) - sizes)
        sample["first"][:, 0] = True
        return sample

    def sample_transitions(
        self,
        count: int,
        random: np.random.Generator,
        recency: float = 0,
        n_steps: int = 1,
        discount: float = 1,
    ) -> Replayed:
        """Of numbers. Each spans `n_steps` decisions, or as many as its episode has so far."""
        (order, sizes), columns = self._in_order(), self._columns
        begins = np.cumsum(sizes) - sizes
        led_to = np.append(~columns["first"][order], False)
        led_to[begins] = False
        acted = np.flatnonzero(led_to[1:])
        each = np.diff(np.searchsorted(acted, np.append(begins, len(order))))
        start = end = acted[_drawn(each, count, random, recency)]
        rewards, weights = np.zeros(count, np.float32), np.ones(count, np.float32)
        for _ in range(n_steps):
            end = end + (goes_on := led_to[end + 1])
            rewards += goes_on * weights * columns["reward"][order[end]]
            weights[goes_on] *= discount
        return Replayed(
            obs=columns["vector"][order[start]],
            action=columns["action"][order[start + 1]],
            reward=rewards,
            next_obs=columns["vector"][order[end]],
            discount=weights * ~columns["terminated"][order[end]],
            stream=np.array(self._filled())[np.searchsorted(begins, start, "right") - 1],
        )

    def _filled(self) -> list[int]:
        return sorted(stream for stream, rows in self._streams.items() if len(rows))

    def _in_order(self) -> tuple[Array, Array]:
        """Where the rows are in the rings, one stream after another, and each stream's size."""
        streams = [self._streams[stream] for stream in self._filled()]
        order = np.concatenate(streams) % len(self._columns["first"])
        return order, np.array([len(rows) for rows in streams])


def _drawn(sizes: Array, count: int, random: np.random.Generator, recency: float) -> Array:
    """Places in streams of these sizes, which lie end to end."""
    chosen = random.choice(len(sizes), count, p=sizes / sizes.sum())
    within = (random.random(count) ** (1 / (1 + recency)) * sizes[chosen]).astype(int)
    return (np.cumsum(sizes) - sizes)[chosen] + within
