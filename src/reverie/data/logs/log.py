"""What a log holds, whatever its format."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from reverie.core.arrays import AnySpace, Array
from reverie.data.logs.settings import ColumnSettings
from reverie.runtime.limits import require_memory

_ROW_COLUMNS = (
    *("observations", "actions", "episode_starts", "rewards", "terminated"),
    *("row_numbers", "unseen", "times"),
)
_ROW_BYTES, _NUMBER_BYTES = 300, 48  # of all the copies between a file and a training job


class Origin(NamedTuple):
    """How a log was read."""

    columns: Mapping[str, list[str]] = MappingProxyType({})  # their names, by role
    left_out: tuple[str, ...] = ()
    settings: ColumnSettings = ColumnSettings()
    states_bounds: bool = True  # of its actions. Otherwise they are those seen.
    marks_episodes: bool = True
    every_step: bool = False  # a row is known to be one step, whatever the action repeat
    returns: tuple[float, ...] = ()  # of each episode as it was logged, or zeros
    cuts: int = 0  # within those episodes, at gaps and jumps
    resampled_from: tuple[float, ...] = ()  # periods
    notes: tuple[str, ...] = ()  # what was assumed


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
    unseen: Array | None = None  # last rows that repeat the row before, as none was logged
    times: Array | None = None  # in seconds, with NaN where a last row has none
    period: float | None = None
    origin: Origin = Origin()

    @property
    def lengths(self) -> Array:
        return np.diff(np.flatnonzero(np.append(self.episode_starts, True)))

    @property
    def acted(self) -> Array:
        """Whether each row has an action."""
        return ~np.append(self.episode_starts[1:], True)

    @property
    def unseen_steps(self) -> Array:
        """Whether each row's action has no next observation."""
        return np.zeros_like(self.acted) if self.unseen is None else np.roll(self.unseen, -1)

    @property
    def observed(self) -> AnySpace:
        if self.observation_space is None:
            rows = self.observations
            return spaces.Box(-np.inf, np.inf, rows.shape[1:], rows.dtype.type)
        return self.observation_space

    def row_number(self, row: int) -> int:
        return row if self.row_numbers is None else int(self.row_numbers[row])

    def with_origin(self, **changes: Any) -> "Log":
        return self._replace(origin=self.origin._replace(**changes))

    def with_note(self, note: str) -> "Log":
        return self.with_origin(notes=(*self.origin.notes, note))

    def rows(self, chosen: Array | slice) -> "Log":
        columns = {name: getattr(self, name) for name in _ROW_COLUMNS}
        return self._replace(**_indexed(columns, chosen))

    def ended_after(self, steps: Array) -> "Log":
        """End an episode after each marked step, with a final observation that counts as unseen."""
        if not steps.any():
            return self
        rows = np.repeat(np.arange(len(steps)), 1 + steps)
        log, added = self.rows(rows), np.diff(rows, prepend=-1) == 0
        for column in log.actions, log.rewards, log.terminated:
            if column is not None:
                column[added] = 0
        if log.times is not None:
            log.times[added] = np.nan
        return log._replace(
            episode_starts=(log.episode_starts & ~added) | np.roll(added, 1),
            unseen=added if log.unseen is None else added | log.unseen,
        )

    def cut_after(self, steps: Array) -> "Log":
        """Cut episodes after steps from which the next row does not follow."""
        log = self.ended_after(steps).without_empty_episodes()
        return log.with_origin(cuts=self.origin.cuts + int(steps.sum()))

    def held(self, repeat: int) -> "Log":
        """Join each `repeat` steps into one, with their mean action, or else their first choice."""
        if repeat == 1:
            return self
        rows = np.arange(len(self.actions))
        times = rows - np.maximum.accumulate(rows * self.episode_starts)
        kept = np.flatnonzero((times % repeat == 0) | ~self.acted)
        log = self.rows(kept)
        if isinstance(self.action_space, spaces.Box):
            counts = np.diff(kept, append=len(rows))[:, None]
            log = log._replace(actions=np.add.reduceat(self.actions, kept) / counts)
        if self.terminated is not None:
            log = log._replace(terminated=np.logical_or.reduceat(self.terminated, kept))
        if self.rewards is not None:
            log = log._replace(rewards=np.add.reduceat(self.rewards, kept))
        return log

    def without_empty_episodes(self) -> "Log":
        empty = self.episode_starts & ~self.acted
        return self.rows(~empty) if empty.any() else self


def _indexed(rows: Any, chosen: Array | slice) -> Any:
    if isinstance(rows, dict):
        return {key: _indexed(part, chosen) for key, part in rows.items()}
    return None if rows is None else rows[chosen]


def space_between(low: Array, high: Array, discrete: bool) -> AnySpace:
    if not discrete:
        return spaces.Box(low.astype(np.float32), high.astype(np.float32))
    choices = spaces.MultiDiscrete((high - low + 1).astype(int), start=low.astype(int))
    return choices[0] if len(low) == 1 else choices


def require_room(rows: float, numbers: float, more: float = 0, remedy: str = "Use a part.") -> None:
    """Check that logs with this many rows and numbers in all, and `more` bytes, fit in memory."""
    size = _ROW_BYTES * rows + _NUMBER_BYTES * numbers + more
    require_memory(size, f"Learning from {rows:,.0f} rows", remedy)
