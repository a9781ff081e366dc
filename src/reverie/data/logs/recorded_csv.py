"""The CSV logs that Reverie records. One cell states the spaces, and the rest is as in any log."""

import contextlib
import csv
import io
import math
from collections.abc import Iterator, Sequence

import numpy as np

from reverie.core.arrays import AnySpace, Columns
from reverie.core.errors import InputError
from reverie.data.logs import recorded
from reverie.data.logs.log import Log
from reverie.data.logs.settings import ColumnSettings
from reverie.spaces.parts import NUMERIC, KeyPath, parts_of
from reverie.storage import files

Spaces = tuple[AnySpace, AnySpace]


def _parts(space: AnySpace) -> Iterator[tuple[KeyPath, AnySpace]]:
    return (pair for pair in parts_of(space) if isinstance(pair[1], NUMERIC))


def _names(stem: str, space: AnySpace) -> list[str]:
    return [
        "_".join(map(str, (stem, *path, *([at] if part.shape else []))))
        for path, part in _parts(space)
        for at in range(math.prod(part.shape or ()))
    ]


def pack(columns: Columns, seen: AnySpace, acted: AnySpace) -> bytes:
    """An episode's last row has only its final observation."""
    starts = columns["episode_starts"]
    count, is_last = len(starts), np.roll(starts, -1)
    parts = [columns[recorded.name_of(path)].reshape(count, -1) for path, _ in _parts(seen)]
    truncated = np.roll(is_last, -1) & ~columns["terminated"]
    flags = np.column_stack([columns["terminated"], truncated]).astype(int)
    before = [np.cumsum(starts)[:, None], *parts]
    after = [columns["actions"], columns["rewards"][:, None], flags]
    writer = csv.writer(file := io.StringIO(), lineterminator="\n")
    names = *_names("obs", seen), *_names("action", acted), "reward", "terminated", "truncated"
    writer.writerow(["episode", *names, recorded.SPACES])
    for row in range(count):
        cells = [str(value) for part in before for value in part[row]]
        cells += ["" if is_last[row] else str(value) for part in after for value in part[row]]
        writer.writerow([*cells, "" if row else recorded.described(seen, acted)])
    return file.getvalue().encode()


def stated(names: Sequence[str], first_row: Sequence[str]) -> Spaces | None:
    """The spaces in a table, if it has them and all their columns."""
    cells = dict(zip(names, first_row, strict=False))
    with contextlib.suppress(InputError, *files.MALFORMED):
        seen, acted = recorded.rebuilt(cells[recorded.SPACES])
        wanted = {*_names("obs", seen), *_names("action", acted)}
        if wanted == {name for name in names if name.startswith(("obs", "action"))}:
            return seen, acted
    return None


def naming(settings: ColumnSettings, spaces: Spaces) -> ColumnSettings:
    names = {"observations": _names("obs", spaces[0]), "actions": _names("action", spaces[1])}
    return settings.model_copy(update={role: tuple(found) for role, found in names.items()})


def with_spaces(log: Log, seen: AnySpace, acted: AnySpace) -> Log:
    """The log's columns are in the order of `naming`."""
    columns, at = {"actions": log.actions, "episode_starts": log.episode_starts}, 0
    for path, part in _parts(seen):
        values = log.observations[:, at : (at := at + math.prod(part.shape or ()))]
        cast = values.astype(part.dtype)
        if cast.dtype.kind != "f" and (cast != values).any():
            raise InputError(f"the columns of {_names('obs', seen)[at - 1]} do not fit {part}.")
        columns[recorded.name_of(path)] = cast.reshape(len(values), *part.shape or ())
    observations, space = recorded.observations_in(columns, seen)
    log = log._replace(observations=observations, observation_space=space, action_space=acted)
    return log.with_origin(states_bounds=True, every_step=log.times is None)
