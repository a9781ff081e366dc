"""Drawing observations with the actions that followed them, for a policy to imitate."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from reverie.core.arrays import Array, Columns
from reverie.data import transitions
from reverie.nets.normalisation import RunningMeanStd, statistics_of
from reverie.spaces.goal_places import GoalPlaces
from reverie.storage import episodes
from reverie.storage.episodes import Shard

_KEPT = "vector", "image", "image_ends", "action", "lengths"


@dataclass(frozen=True)
class Demonstrations:
    """They need no rewards. Evenly spaced blocks of the decisions are held out."""

    shard: Shard
    image: tuple[int, ...] | None
    held_out: float = 0.1
    goals: GoalPlaces | None = None  # With them, half the draws get a goal that was reached later.

    @classmethod
    def of(
        cls,
        shards: Sequence[Shard],
        image: tuple[int, ...] | None,
        held_out: float = 0.1,
        goals: GoalPlaces | None = None,
    ) -> Self:
        """Where a teacher played with noise, what it meant is imitated."""
        shards = [shard | {"action": shard.get("meant", shard["action"])} for shard in shards]
        parts = [{key: shard[key] for key in _KEPT if key in shard} for shard in shards]
        return cls(episodes.concatenated(parts), image, held_out, goals)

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

    @property
    def vectors(self) -> Array:
        """Those from which to take a scale, which the two goals share."""
        seen = self.shard["vector"]
        return np.concatenate([seen, self.goals.swapped(seen)]) if self.goals else seen

    def statistics(self) -> RunningMeanStd:
        return statistics_of(self.vectors)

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
        if self.goals:
            half, lasts = slice(len(flat) // 2), episodes.last_rows(self.shard)
            later = random.integers(flat[half], lasts[np.searchsorted(lasts, flat[half])]) + 1
            reached = self.goals.achieved_in(self.shard["vector"][later])
            batch["vector"][half] = self.goals.with_goals(batch["vector"][half], reached)
        if window > 1:
            is_first = self._begins[np.searchsorted(self._acted, flat)]
            batch["previous"] = self.shard["action"][flat - 1] * ~is_first[:, None]
            batch["begins"] = (np.diff(drawn, axis=0, prepend=-2) != 1).ravel()
        return batch
