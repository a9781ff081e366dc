"""Drawing observations with the actions that followed them, for a policy to imitate."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from reverie.core.arrays import Array, Columns
from reverie.data import transitions
from reverie.nets.normalisation import RunningMeanStd, statistics_of
from reverie.storage import episodes
from reverie.storage.episodes import Shard

_KEPT = "vector", "image", "image_ends", "action", "lengths"


@dataclass(frozen=True)
class Demonstrations:
    """They need no rewards. Evenly spaced blocks of the decisions are held out."""

    shard: Shard
    image: tuple[int, ...] | None
    held_out: float = 0.1

    @classmethod
    def of(
        cls, shards: Sequence[Shard], image: tuple[int, ...] | None, held_out: float = 0.1
    ) -> Self:
        """Where a teacher played with noise, what it meant is imitated."""
        shards = [shard | {"action": shard.get("meant", shard["action"])} for shard in shards]
        parts = [{key: shard[key] for key in _KEPT if key in shard} for shard in shards]
        return cls(episodes.concatenated(parts), image, held_out)

    def __len__(self) -> int:
        return len(self._acted)

    @cached_property
    def _acted(self) -> Array:
        return episodes.action_rows(self.shard)

    @cached_property
    def _begins(self) -> Array:
        return np.isin(self._acted, episodes.first_rows(self.shard))

    @cached_property
    def _parts(self) -> tuple[Array, Array]:
        held = transitions.held_out_rows(len(self), self.held_out)
        return self._acted[~held], self._acted[held if held.any() else ~held]

    def statistics(self) -> RunningMeanStd:
        return statistics_of(self.shard["vector"])

    def draw(
        self, count: int, random: np.random.Generator, window: int = 1, held_out: bool = False
    ) -> Columns:
        """With a `window`, the rows are sequences of that length, by time and then by sequence.

        They then have the `previous` action, and `begins` marks those that follow no other.
        """
        rows = self._parts[held_out]
        places = random.integers(len(rows), size=max(count // window, 1))
        drawn = rows[(places + np.arange(window)[:, None]) % len(rows)]
        flat = drawn.ravel()
        batch = episodes.observations(self.shard, flat, self.image)
        batch["action"] = self.shard["action"][flat]
        if window > 1:
            is_first = self._begins[np.searchsorted(self._acted, flat)]
            batch["previous"] = self.shard["action"][flat - 1] * ~is_first[:, None]
            batch["begins"] = (np.diff(drawn, axis=0, prepend=-2) != 1).ravel()
        return batch
