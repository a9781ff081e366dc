"""Sampling from recorded episodes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from reverie.arrays import Array, Columns
from reverie.learning.transitions import Transitions, of_shards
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
        for name, rows in self._draw_rows(count, random):
            drawn += episodes.compressed_images(
                self.store.read(name, ("image", "image_ends")), rows
            )
        return episodes.joined_images([drawn[index] for index in random.permutation(count)])

    def sample_windows(self, count: int, length: int, random: np.random.Generator) -> Shard:
        """Shuffled runs of `length` decisions and the row after, each within a single episode.

        Where the episode ends sooner its last row repeats, and `valid` is false. Windows start up
        to a length before the row that was drawn, so an episode's first rows get their share.
        """
        parts = []
        for name, rows in self._draw_rows(count, random):
            shard = dict(self.store.read_cached(name))
            lengths = shard.pop("lengths")
            episode = np.searchsorted(np.cumsum(lengths), rows, side="right")
            last = np.cumsum(lengths)[episode] - 1
            start = np.maximum(
                rows - random.integers(length, size=len(rows)), last + 1 - lengths[episode]
            )
            window = np.minimum(start, last - 1)[:, None] + np.arange(length + 1)
            part = {key: column[np.minimum(window, last[:, None])] for key, column in shard.items()}
            parts.append(part | {"valid": window < last[:, None]})
        order = random.permutation(count)
        return {key: np.concatenate([part[key] for part in parts])[order] for key in parts[0]}

    def _draw_rows(self, count: int, random: np.random.Generator) -> Iterator[tuple[str, Array]]:
        sizes = np.array(
            [self.store.read_cached(name, "lengths")["lengths"].sum() for name in self.names]
        )
        shares = random.multinomial(count, sizes / sizes.sum())
        for name, size, share in zip(self.names, sizes, shares, strict=True):
            if share:
                yield name, random.integers(size, size=share)
