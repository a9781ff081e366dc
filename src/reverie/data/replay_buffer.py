"""The replay buffer: recorded episodes on disk."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

from reverie.core.arrays import Columns
from reverie.storage import episodes
from reverie.storage.episodes import Shard, ShardStore


@dataclass(frozen=True)
class ReplayBuffer:
    """A list of shards, none of which ever changes. A state holds `names`, so resuming is exact."""

    store: ShardStore
    names: list[str]

    def extended(self, prefix: str, shards: Iterable[Shard]) -> Self:
        """Write these shards, and return the longer buffer. The prefix must name the iteration."""
        added = []
        for number, shard in enumerate(shards):
            added.append(f"{prefix}-{number:04d}")
            self.store.write(added[-1], shard)
        return replace(self, names=self.names + added)

    def shards(self, *columns: str) -> Iterator[Shard]:
        """Read these columns of each, or else all."""
        return (self.store.read(name, columns) for name in self.names)

    def first_observations(self, image: tuple[int, ...] | None) -> Columns:
        """Return the first observations of the first few episodes."""
        found: Columns = {}
        for name in self.names[: episodes.KEPT_STARTS]:
            shard = self.store.read(name)
            if "latents" in shard or episodes.has_enough_starts(found):
                break
            found = episodes.with_starts(found, shard, image)
        return found
