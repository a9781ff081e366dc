"""The one sampler, from which every learner gets its data.

| Draw              | Gives                                           | For                   |
|-------------------|-------------------------------------------------|-----------------------|
| `transitions`     | Steps, with returns over a few decisions        | `sac`, `tdmpc`        |
| `sequences`       | Unbroken play, from one episode into the next   | `dreamer`             |
| `windows`         | Parts of single episodes                        | World Models' MDN-RNN |
| `images`          | Single frames                                   | World Models' VAE     |
| `all_transitions` | Every step once, in order                       | `mpc`, `famle`        |

The first two are drawn all the time, so they read the buffer from memory. The others read it from
disk, and take only the memory of their sample.
"""

import functools
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self, TypedDict, TypeVar

import jax
import numpy as np

from reverie.core.arrays import Array, Columns
from reverie.data import transitions
from reverie.data.hindsight import STEP, Relabelling
from reverie.data.replay_buffer import ReplayBuffer
from reverie.data.replay_memory import Derived, ReplayMemory, Ring
from reverie.data.reward_scale import AS_PAID, RewardScale
from reverie.data.transitions import Transitions
from reverie.storage import episodes
from reverie.storage.episodes import Shard

T = TypeVar("T")


class NStepTransitions(TypedDict):
    obs: Array  # (count, features)
    action: Array  # (count, actions): the first that was taken
    reward: Array  # (count,): the discounted sum, in the units of the reward scale
    penalty: Array  # (count,): that of the first decision, as a share of the largest
    next_obs: Array  # (count, features): after the last decision
    discount: Array  # (count,): the weight of what follows, which is 0 after a termination
    stream: Array  # (count,): the copy of the environment, or `LOGGED`


@dataclass(frozen=True)
class Sampler:
    """What it draws depends only on the buffer, its options and the random generator.

    The user's logs are drawn uniformly. The chance of a collected row grows as its place in the
    buffer, from 0 for the oldest to 1, to the power `recency`.
    """

    stored: ReplayBuffer | None
    recency: float = 0
    memory: ReplayMemory | None = None  # one that outlasts this sampler saves reading the buffer
    logged_share: float | None = None  # of the rows of a sample. None: by their number.
    hindsight: Relabelling | None = None  # gives `transitions` other goals

    @classmethod
    def of_logs(cls, shards: Sequence[Shard], derived: Derived | None = None) -> Self:
        """It draws `transitions` and `sequences` from these, which are on no disk."""
        memory = ReplayMemory(sum(len(shard["first"]) for shard in shards), sys.maxsize, derived)
        for shard in shards:
            memory.logged.add("", shard, sys.maxsize)
        return cls(None, memory=memory)

    def transitions(
        self,
        count: int,
        random: np.random.Generator,
        n_steps: int | Array = 1,
        discount: float = 1,
        scale: RewardScale = AS_PAID,
    ) -> NStepTransitions:
        """Each spans `n_steps` decisions, or as many as are left of its episode so far."""

        def draw(ring: Ring, rows: Array, recency: float) -> NStepTransitions:
            spans = np.broadcast_to(n_steps, count)[rows]
            return _transitions(ring, spans, random, recency, discount, scale, self.hindsight)

        return self._from_memory(draw, count, random)

    def sequences(
        self, count: int, length: int, context: int, random: np.random.Generator
    ) -> Columns:
        """Return columns of the shape (length, count, ...), with images still compressed.

        A row holds an observation with the action, reward and ending that led to it. Each sequence
        jumps to a new place every `context` rows, at times of its own. `first` marks the rows that
        do not follow from the one before. `history` counts the rows since a jump, and is infinite
        once an episode has begun after it. `logged` marks the rows of demonstrations.
        """

        def draw(ring: Ring, rows: Array, recency: float) -> Columns:
            drawn = _unbroken(ring, len(rows), context, random, recency)
            return drawn | {"logged": np.full(drawn["first"].shape, ring is self._memory.logged)}

        each = math.ceil(length / context) + 1
        parts = self._from_memory(draw, count * each, random)
        times = np.arange(length)[:, None]
        places = times + random.integers(context, size=count) + np.arange(count) * each * context
        columns = {key: part.reshape(-1, *part.shape[2:])[places] for key, part in parts.items()}
        columns["first"][0] = True
        since_jump = np.minimum(places % context, times)
        begun = np.maximum.accumulate(np.where(columns["first"] & (since_jump > 0), times, -1))
        return columns | {"history": np.where(begun > times - since_jump, np.inf, since_jump)}

    def windows(
        self, count: int, length: int, random: np.random.Generator, burn_in: int = 0
    ) -> Shard:
        """Return columns of the shape (count, burn_in + length + 1, ...), each from one episode.

        `valid` marks a window of `length` decisions, which may overhang either end of the episode,
        so that every decision lies in as many windows as any other. Up to `burn_in` rows lead into
        it. Where the episode ends sooner, its last row repeats.
        """
        parts = []
        for name, draws in self._from_disk(count, random, length - 2):
            shard = dict(self.buffer.store.read_cached(name))
            first, last = episodes.first_rows(shard), episodes.last_rows(shard)
            ends = np.cumsum(shard.pop("lengths") + length - 2)
            episode = np.searchsorted(ends, draws, side="right")
            first, last = first[episode, None], last[episode, None]
            start = last - (ends[episode] - draws)[:, None]
            rows = np.maximum(start - burn_in, first) + np.arange(burn_in + length + 1)
            part = {key: column[np.minimum(rows, last)] for key, column in shard.items()}
            valid = (start <= rows) & (rows < np.minimum(start + length, last))
            parts.append(part | {"valid": valid})
        order = random.permutation(count)
        return {key: np.concatenate([part[key] for part in parts])[order] for key in parts[0]}

    def images(self, count: int, random: np.random.Generator) -> Shard:
        """Draw uniformly. The images are shuffled, and still compressed."""
        drawn: list[bytes] = []
        for name, rows in self._from_disk(count, random):
            shard = self.buffer.store.read(name, ("image", "image_ends"))
            drawn += episodes.compressed_images(shard, rows)
        return episodes.joined_images([drawn[index] for index in random.permutation(count)])

    def all_transitions(self, situation: int = 0, unseen: bool = False) -> Transitions:
        """`unseen` gives the logged steps that have no next observation, in place of the rest."""
        return transitions.of_shards(self.buffer.shards(), situation, unseen)

    @property
    def buffer(self) -> ReplayBuffer:
        assert self.stored is not None
        return self.stored

    @functools.cached_property
    def _memory(self) -> ReplayMemory:
        if (memory := self.memory) is None:
            rows = sum(int(shard["lengths"].sum()) for shard in self.buffer.shards("lengths"))
            memory = ReplayMemory(rows, sys.maxsize)
        if self.stored is not None:
            memory.follow(self.stored)
        return memory

    def _from_memory(
        self, draw: Callable[[Ring, Array, float], T], count: int, random: np.random.Generator
    ) -> T:
        """Share the rows of a sample between the logs and what was collected."""
        logs, collected = self._memory.logged, self._memory.collected
        by_number = self.logged_share is None or not collected
        share = len(logs) / len(self._memory) if by_number else self.logged_share or 0
        logged = random.random(count) < share if logs else None
        if logged is None or not logged.any():
            return draw(collected, np.arange(count), self.recency)
        if logged.all():
            return draw(logs, np.arange(count), 0)
        rows = np.flatnonzero(logged), np.flatnonzero(~logged)
        parts = draw(logs, rows[0], 0), draw(collected, rows[1], self.recency)
        order = np.argsort(np.concatenate(rows))
        return jax.tree.map(lambda *columns: np.concatenate(columns)[order], *parts)

    def _from_disk(
        self, count: int, random: np.random.Generator, extra: int = 0
    ) -> Iterator[tuple[str, Array]]:
        """Draw places in the shards uniformly. An episode has `extra` more places than rows."""
        names, read = self.buffer.names, self.buffer.store.read_cached
        sizes = np.array([(read(name, "lengths")["lengths"] + extra).sum() for name in names])
        shares = random.multinomial(count, sizes / sizes.sum())
        for name, size, share in zip(names, sizes, shares, strict=True):
            if share:
                yield name, random.integers(size, size=share)


def _unbroken(
    ring: Ring, count: int, length: int, random: np.random.Generator, recency: float
) -> Columns:
    order, sizes, _ = ring.by_stream()
    starts = _places(sizes, count, random, recency) - random.integers(length, size=count)
    places = (starts[:, None] + np.arange(length)) % len(order)
    sample = {key: column[order[places]] for key, column in ring.columns.items()}
    sample["first"] |= np.isin(places, np.cumsum(sizes) - sizes)
    sample["first"][:, 0] = True
    return sample


def _transitions(
    ring: Ring,
    n_steps: Array,
    random: np.random.Generator,
    recency: float,
    discount: float,
    scale: RewardScale,
    hindsight: Relabelling | None,
) -> NStepTransitions:
    (order, sizes, streams), columns, count = ring.by_stream(), ring.columns, len(n_steps)
    begins = np.cumsum(sizes) - sizes
    led_to = np.append(~columns["first"][order], False)
    led_to[begins] = False
    acted = np.flatnonzero(led_to[1:])
    each = np.diff(np.searchsorted(acted, np.append(begins, len(order))))
    start, goals = acted[_places(each, count, random, recency)], None
    if hindsight:
        start, goals = _with_goals(hindsight, columns["vector"], order, led_to, start, random)

    def outcomes(rows: Array) -> tuple[Array, Array]:
        if hindsight and goals is not None:
            return hindsight.outcomes({key: columns[key][rows] for key in STEP}, goals)
        return columns["reward"][rows], columns["terminated"][rows]

    def observations(places: Array) -> Array:
        vectors = columns["vector"][order[places]]
        return hindsight.with_goals(vectors, goals) if hindsight and goals is not None else vectors

    end, ended = start, np.zeros(count, bool)
    rewards, weights = np.zeros(count, np.float32), np.ones(count, np.float32)
    for taken in range(np.max(n_steps)):
        end = end + (goes_on := led_to[end + 1] & (taken < n_steps) & ~ended)
        paid, ended = outcomes(order[end])
        ordinary, penalised = scale.split(paid)
        rewards += goes_on * weights * ordinary
        weights[goes_on] *= discount
        if not taken:
            penalty = penalised
    return NStepTransitions(
        obs=observations(start),
        action=columns["action"][order[start + 1]],
        reward=rewards,
        penalty=penalty,
        next_obs=observations(end),
        discount=weights * ~ended,
        stream=streams[np.searchsorted(begins, start, "right") - 1],
    )


def _with_goals(
    hindsight: Relabelling,
    vectors: Array,
    order: Array,
    led_to: Array,
    start: Array,
    random: np.random.Generator,
) -> tuple[Array, Array]:
    """The steps to learn from, and for each a goal that its episode reached after it, or NaN."""
    lasts = np.flatnonzero(~led_to[1:])
    later = random.integers(start, lasts[np.searchsorted(lasts, start)]) + 1
    chosen, goals = hindsight.chosen(vectors[order[start]], vectors[order[later]], random)
    return start[chosen], goals


def _places(sizes: Array, count: int, random: np.random.Generator, recency: float) -> Array:
    """Draw places in streams of these sizes, which lie end to end."""
    chosen = random.choice(len(sizes), count, p=sizes / sizes.sum())
    within = (random.random(count) ** (1 / (1 + recency)) * sizes[chosen]).astype(int)
    return (np.cumsum(sizes) - sizes)[chosen] + within
