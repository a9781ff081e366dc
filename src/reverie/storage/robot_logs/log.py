"""What a log holds, whatever its format."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from reverie.arrays import AnySpace, Array


class Log(NamedTuple):
    """A row's action, reward and ending follow its observation. An episode's last row has none."""

    observations: Any  # rows of numbers, or else each part of `observation_space` in rows
    actions: Array
    episode_starts: Array
    action_space: AnySpace
    rewards: Array | None = None
    terminated: Array | None = None
    observation_space: AnySpace | None = None
    source: str = ""  # the file's name
    row_numbers: Array | None = None  # as its user sees them, where they do not count from 0

    @property
    def lengths(self) -> Array:
        return np.diff(np.flatnonzero(np.append(self.episode_starts, True)))

    @property
    def observed(self) -> AnySpace:
        if self.observation_space is None:
            return spaces.Box(-np.inf, np.inf, self.observations.shape[1:])
        return self.observation_space

    def row_number(self, row: int) -> int:
        return row if self.row_numbers is None else int(self.row_numbers[row])


def space_between(low: Array, high: Array, discrete: bool) -> AnySpace:
    if not discrete:
        return spaces.Box(low.astype(np.float32), high.astype(np.float32))
    choices = spaces.MultiDiscrete((high - low + 1).astype(int), start=low.astype(int))
    return choices[0] if len(low) == 1 else choices
