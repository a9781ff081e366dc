"""The newest shards of a replay buffer, held in memory for a learner that samples all the time."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple, TypedDict, TypeVar

import jax
import numpy as np

from reverie.core.arrays import Array, Columns
from reverie.data.replay_buffer import ReplayBuffer
from reverie.data.reward_scale import AS_PAID, RewardScale
from reverie.storage import episodes
from reverie.storage.episodes import Shard

LOGGED = -1  # the stream of the user's logs. No copy of the environment has this number.

T = TypeVar("T")
_MOST_LOGGED = 0.9  # of the bytes
_OUTCOMES = "action", "reward", "terminated"
_ROW_OVERHEAD = 64  # bytes of indices, and of the object that holds a compressed image


class Replayed(TypedDict):
    """Transitions of one decision or of a few."""

    obs: Array
    action: Array  # the first
    reward: Array  # their discounted sum
    penalty: Array  # of the first
    next_obs: Array
    discount: Array  # the weight of what follows, which is 0 after a termination
    stream: Array


class _Held(NamedTuple):
    name: str
    end: int  # the number of the row after its last
    size: int  # in bytes


class ReplayMemory:
    """A cache: what it samples depends only on the names in the buffer that it last followed.

    The shards need the columns of `rollouts.segments.with_streams`, by which the pieces of an
    episode are joined again. The user's logs come first. Nothing that is collected pushes them out,
    and each of their rows is as likely as any other.
    """

    def __init__(self, most_rows: int, most_bytes: float) -> None:
        self._most_rows, self._most_bytes = most_rows, most_bytes
        self._clear()

    def _clear(self) -> None:
        self._logged, self._collected = _Ring(self._most_rows), _Ring(self._most_rows)

    def __len__(self) -> int:
        return len(self._logged) + len(self._collected)

    def _names(self) -> list[str]:
        return [own.name for ring in (self._logged, self._collected) for own in ring.held]

    def follow(self, buffer: ReplayBuffer) -> ReplayBuffer:
        """Take in its new shards. Returns it without the oldest, where those no longer fit."""
        held = self._names()
        if buffer.names[: len(held)] != held:
            self._clear()
        for name in buffer.names[len(self._names()) :]:
            if (shard := buffer.store.read(name))["stream"][0] == LOGGED:
                self._logged.add(name, shard, _MOST_LOGGED * self._most_bytes)
            else:
                self._collected.add(name, shard, self._most_bytes - self._logged.bytes)
        return ReplayBuffer(buffer.store, self._names())

    def sample_sequences(
        self, count: int, length: int, random: np.random.Generator, recency: float = 0
    ) -> Columns:
        """Columns of (count, length, ...). A sequence runs on from one episode into the next.

        With no `recency`, every row is as likely as any other. Otherwise a collected row's chance
        grows as its place in the buffer, from 0 for the oldest to 1, to that power.
        """

        def draw(ring: _Ring, rows: Array, recency: float) -> Columns:
            return ring.sequences(len(rows), length, random, recency)

        return self._from_both(draw, count, random, recency)

    def sample_transitions(
        self,
        count: int,
        random: np.random.Generator,
        recency: float = 0,
        n_steps: int | Array = 1,
        discount: float = 1,
        scale: RewardScale = AS_PAID,
    ) -> Replayed:
        """Of numbers. Each spans its `n_steps` decisions, or as many as its episode has so far.

        The rewards are as `scale` splits them.
        """

        def draw(ring: _Ring, rows: Array, recency: float) -> Replayed:
            spans = np.broadcast_to(n_steps, count)[rows]
            return ring.transitions(spans, random, recency, discount, scale)

        return self._from_both(draw, count, random, recency)

    def _from_both(
        self,
        draw: Callable[["_Ring", Array, float], T],
        count: int,
        random: np.random.Generator,
        recency: float,
    ) -> T:
        logged = random.random(count) < len(self._logged) / len(self) if self._logged else None
        if logged is None or not logged.any():
            return draw(self._collected, np.arange(count), recency)
        if logged.all():
            return draw(self._logged, np.arange(count), 0)
        rows = np.flatnonzero(logged), np.flatnonzero(~logged)
        parts = draw(self._logged, rows[0], 0), draw(self._collected, rows[1], recency)
        order = np.argsort(np.concatenate(rows))
        return jax.tree.map(lambda *own: np.concatenate(own)[order], *parts)


class _Ring:
    """The newest shards that fit. A row is an observation with the action, reward and ending that
    led to it, and `first` marks those that nothing led to. Images stay compressed."""

    def __init__(self, most_rows: int) -> None:
        self._most_rows = most_rows
        self.held: deque[_Held] = deque()
        self._columns: Columns = {}  # row n is at n modulo their length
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
        width = _ROW_OVERHEAD + sum(column[0].nbytes for column in rows.values())
        size = len(kept) * width + len(shard.get("image", ()))
        if "image" in shard:
            rows["image"] = np.array(episodes.compressed_images(shard, kept), object)

        most_rows = min(self._most_rows, int(most_bytes / width))
        while self.held and (len(self) + len(kept) > most_rows or self.bytes + size > most_bytes):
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
        self._end, self.bytes = self._end + len(kept), self.bytes + size
        self.held.append(_Held(name, self._end, size))

    def _drop_oldest(self) -> None:
        oldest = self.held.popleft()
        if (images := self._columns.get("image")) is not None:
            images[np.arange(self._start, oldest.end) % len(images)] = None
        self._start, self.bytes = oldest.end, self.bytes - oldest.size
        self._streams = {
            stream: rows[np.searchsorted(rows, self._start) :]
            for stream, rows in self._streams.items()
        }

    def sequences(
        self, count: int, length: int, random: np.random.Generator, recency: float
    ) -> Columns:
        order, sizes = self._in_order()
        starts = _drawn(sizes, count, random, recency) - random.integers(length, size=count)
        places = (starts[:, None] + np.arange(length)) % len(order)
        sample = {key: column[order[places]] for key, column in self._columns.items()}
        sample["first"] |= np.isin(places, np.cumsum(sizes) - sizes)
        sample["first"][:, 0] = True
        return sample

    def transitions(
        self,
        n_steps: Array,
        random: np.random.Generator,
        recency: float,
        discount: float,
        scale: RewardScale,
    ) -> Replayed:
        (order, sizes), columns, count = self._in_order(), self._columns, len(n_steps)
        begins = np.cumsum(sizes) - sizes
        led_to = np.append(~columns["first"][order], False)
        led_to[begins] = False
        acted = np.flatnonzero(led_to[1:])
        each = np.diff(np.searchsorted(acted, np.append(begins, len(order))))
        start = end = acted[_drawn(each, count, random, recency)]
        rewards, weights = np.zeros(count, np.float32), np.ones(count, np.float32)
        for taken in range(np.max(n_steps)):
            end = end + (goes_on := led_to[end + 1] & (taken < n_steps))
            rewards += goes_on * weights * scale.split(columns["reward"][order[end]])[0]
            weights[goes_on] *= discount
        return Replayed(
            obs=columns["vector"][order[start]],
            action=columns["action"][order[start + 1]],
            reward=rewards,
            penalty=scale.split(columns["reward"][order[start + 1]])[1],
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
