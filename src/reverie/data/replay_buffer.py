"""Sampling from recorded episodes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from reverie.core.arrays import Array, Columns
from reverie.data.transitions import Transitions, of_shards
from reverie.storage import episodes
from reverie.storage.episodes import Shard, ShardStore


@dataclass(frozen=True)
class ReplayBuffer:
    """A list of shards, none of which ever changes. A state holds `names`, so resuming is exact.

    Memory use follows the sample, not the buffer.
    """

    store: ShardStore
    names: list[str]

    def extended(self, prefix: str, shards: Iterable[Shard]) -> Self:
        """With these added. The prefix must say which iteration it is."""
        added = []
        for number, shard in enumerate(shards):
            added.append(f"{prefix}-{number:04d}")
            self.store.write(added[-1], shard)
        return replace(self, names=self.names + added)

    def shards(self, *columns: str) -> Iterator[Shard]:
        """Whole, or with these columns."""
        return (self.store.read(name, columns) for name in self.names)

    def transitions(self, situation: int = 0) -> Transitions:
        return of_shards(self.shards(), situation)

    def first_observations(self, image: tuple[int, ...] | None) -> Columns:
        """Those of the first few episodes."""
        found: Columns = {}
        for name in self.names[: episodes.KEPT_STARTS]:
            shard = self.store.read(name)
            if "latents" in shard or episodes.has_enough_starts(found):
                break
            found = episodes.with_starts(found, shard, image)
        return found

    def sample_images(self, count: int, random: np.random.Generator) -> Shard:
        """Images drawn uniformly from all the shards, shuffled and still compressed."""
        drawn: list[bytes] = []
        for name, rows in self._draw(count, random):
            drawn += episodes.compressed_images(
                self.store.read(name, ("image", "image_ends")), rows
            )
        return episodes.joined_images([drawn[index] for index in random.permutation(count)])

    def sample_windows(
        self, count: int, length: int, random: np.random.Generator, burn_in: int = 0
    ) -> Shard:
        """Shuffled runs of `burn_in + length + 1` rows, each within a single episode.

        `valid` marks a window of `length` decisions, which may overhang either end of the episode,
        so that every decision lies in as many windows as any other. Up to `burn_in` rows lead into
        it. Where the episode ends sooner, its last row repeats.
        """
        parts = []
        for name, draws in self._draw(count, random, length - 2):
            shard = dict(self.store.read_cached(name))
            first, last = episodes.first_rows(shard), episodes.last_rows(shard)
            ends = np.cumsum(shard.pop("lengths") + length - 2)
            episode = np.searchsorted(ends, draws, side="right")
            first, last = first[episode, None], last[episode, None]
            start = last - (ends[episode] - draws)[:, None]
            rows = np.maximum(start - burn_in, first) + np.arange(burn_in + length + 1)
            part = {key: column[np.minimum(rows, last)] for key, column in shard.items()}
            parts.append(
                part | {"valid": (start <= rows) & (rows < np.minimum(start + length, last))}
            )
        order = random.permutation(count)
        return {key: np.concatenate([part[key] for part in parts])[order] for key in parts[0]}

    def _draw(
        self, count: int, random: np.random.Generator, extra: int = 0
    ) -> Iterator[tuple[str, Array]]:
        """Uniform places in the shards, where an episode has `extra` more places than rows."""
        lengths = (self.store.read_cached(name, "lengths")["lengths"] for name in self.names)
        sizes = np.array([(own + extra).sum() for own in lengths])
        shares = random.multinomial(count, sizes / sizes.sum())
        for name, size, share in zip(self.names, sizes, shares, strict=True):
            if share:
                yield name, random.integers(size, size=share)
