"""An episode's latest actions: the last, for `limits.rate`, and those that the agent observes.

A history is a row of numbers for each episode, and is all zeros at its start. It holds the last
action less the resting one, and then the observed actions, the newest first.
"""

from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from reverie.core.arrays import Array
from reverie.spaces.action_limits import ActionLimits


@dataclass(frozen=True)
class ActionHistory:
    """With JAX as `xp`, its methods can be traced."""

    limits: ActionLimits
    observed: int  # actions

    @property
    def size(self) -> int:
        """The numbers in a row. With none, nothing has to be remembered."""
        return (1 + self.observed) * self._width if self.observed or self.limits.settings else 0

    @property
    def _width(self) -> int:
        return len(self.limits.bounds[0])

    def blank(self, episodes: int) -> Array:
        return np.zeros((episodes, self.size), np.float32)

    def last(self, history: Any) -> Any:
        return history[:, : self._width] + self.limits.at_rest

    def limited(self, actions: Any, history: Any, xp: ModuleType = np) -> Any:
        if not self.limits.settings:
            return actions
        return self.limits.nearest(actions, self.last(history), xp)

    def after(self, history: Any, actions: Any, xp: ModuleType = np) -> Any:
        """The history once these actions have been executed."""
        parts = [actions - self.limits.at_rest, actions, history[:, self._width :]]
        return xp.concatenate(parts, axis=1)[:, : self.size].astype(np.float32)

    def shown(self, seen: Any, history: Any, xp: ModuleType = np) -> Any:
        """Put the observed actions at the end of the `vector` of encoded observations."""
        if not self.observed:
            return seen
        parts = seen["vector"][:, : -self.observed * self._width], history[:, self._width :]
        return {**seen, "vector": xp.concatenate(parts, axis=1)}

    def of_episodes(self, actions: Array, starts: Array) -> Array:
        """The observed actions before each row of some episodes, whose first rows are `starts`."""
        rows = np.arange(len(actions))
        played = rows - np.maximum.accumulate(rows * starts)
        lags = range(1, self.observed + 1)
        parts = [np.roll(actions, lag, axis=0) * (played >= lag)[:, None] for lag in lags]
        return np.hstack([actions[:, :0], *parts])
