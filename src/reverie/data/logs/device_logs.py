"""A folder with every step that some hardware has taken, as logs that `data` reads."""

import contextlib
import logging
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from reverie.core.arrays import AnySpace, Array, Columns
from reverie.core.errors import InputError
from reverie.data.logs import recorded
from reverie.data.logs.log import Log
from reverie.envs.episode_log import EpisodeLog
from reverie.storage import files

_FULL = 2**22  # bytes of arrays. A file is written again after each episode, until it has these.

logger = logging.getLogger(__name__)


class Overview(NamedTuple):
    returns: Array  # of each episode
    ends: Array  # the steps that had been taken when each ended
    intervals: Array  # seconds, for each step


class DeviceLogs:
    """Besides the usual arrays, a row has the `seconds` to the next observation, the number of
    `steps_before` it, and whether it was played for `training`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._open: tuple[Path, list[Columns]] | None = None

    def _paths(self) -> list[Path]:
        return sorted(self.folder.glob(f"steps-{'[0-9]' * 6}.npz"))

    def append(
        self,
        episode: EpisodeLog,
        spaces: tuple[AnySpace, AnySpace],
        seconds: Array,
        steps_before: int,
        training: bool,
    ) -> None:
        rows = len(episode.observations)
        columns = recorded.columns_of(episode, *spaces) | {
            "seconds": np.append(seconds[: rows - 1], 0),
            "steps_before": steps_before + np.arange(rows),
            "training": np.full(rows, training),
        }
        if not self._open or sum(part.nbytes for part in self._open[1][0].values()) > _FULL:
            number = max((int(path.stem[-6:]) for path in self._paths()), default=0) + 1
            self._open = self.folder / f"steps-{number:06d}.npz", []
        path, earlier = self._open
        self._open = path, [whole := recorded.joined([*earlier, columns])]
        self.folder.mkdir(parents=True, exist_ok=True)
        files.write_atomically(path, recorded.pack(whole, *spaces))

    def training_after(self, step: int) -> list[Log]:
        """The training episodes that go beyond that step. Their row numbers are `steps_before`."""
        logs: list[Log] = []
        for path in reversed(self._paths()):
            try:
                columns, *spaces = recorded.unpack(path)
                log = recorded.as_log(columns, *spaces)._replace(source=path.name)
                numbers, training = columns["steps_before"], columns["training"]
            except (InputError, KeyError) as error:
                logger.warning("%s is left out: %s", path, error)
                continue
            ends = np.repeat(numbers[~log.acted], log.lengths)
            if (wanted := training & (ends > step)).any():
                logs.insert(0, log._replace(row_numbers=numbers).rows(wanted))
            if numbers[0] <= step:
                break
        return logs

    def overview(self) -> Overview:
        """A file that cannot be read is left out."""
        parts = [Overview(np.zeros(0), np.zeros(0, int), np.zeros(0))]
        for path in self._paths():
            unreadable = OSError, EOFError, zipfile.BadZipFile, *files.MALFORMED
            with contextlib.suppress(*unreadable), np.load(path, allow_pickle=False) as file:
                starts = file["episode_starts"]
                returns = np.add.reduceat(file["rewards"], np.flatnonzero(starts))
                last = np.roll(starts, -1)
                parts.append(Overview(returns, file["steps_before"][last], file["seconds"][~last]))
        return Overview(*map(np.concatenate, zip(*parts, strict=True)))
