"""Logs that are CSV files: a header, and a row for each observation."""

import logging
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from gymnasium.spaces import Box

from reverie.arrays import AnySpace, Array
from reverie.errors import InputError
from reverie.limits import require_memory
from reverie.storage import files
from reverie.storage.robot_logs import table_header
from reverie.storage.robot_logs.log import Log, space_between
from reverie.storage.robot_logs.settings import ColumnSettings
from reverie.storage.robot_logs.table_cells import Cells
from reverie.storage.robot_logs.table_header import Header

_ORDERED = "observations", "actions"

logger = logging.getLogger(__name__)


def read_all(
    paths: dict[str, Path], settings: ColumnSettings, known: AnySpace | None = None
) -> dict[str, Log]:
    """They share their bounds: those of the settings, or of the `known` actions, or those seen."""
    logs, first = dict[str, Log](), None
    for name, path in paths.items():
        try:
            require_memory(8.0 * path.stat().st_size, "Reading it", "Split it, and use a part.")
            text = files.read_text(path)
            header = table_header.find(text, settings)
            first = first or (path, header)
            with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
                logs[name] = _read(path, text, _in_order_of(header, *first), settings)
        except InputError as error:
            named = str(path) in str(error)
            raise InputError(str(error) if named else f"{path}: {error}") from None
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    spaces = [log.action_space for log in logs.values() if isinstance(log.action_space, Box)]
    low = np.min([own.low for own in spaces], axis=0)
    high = np.max([own.high for own in spaces], axis=0)
    stated = settings.action_low or settings.action_high or settings.discrete
    space = space_between(low, high, settings.discrete) if stated or known is None else known
    return {name: log._replace(action_space=space) for name, log in logs.items()}


def _in_order_of(header: Header, path: Path, first: Header) -> Header:
    columns = dict(header.columns)
    for part in _ORDERED:
        places = dict(zip(header.keys(part), columns[part], strict=True))
        if odd := sorted(places.keys() ^ set(first.keys(part))):
            raise InputError(f"only one of it and {path.name} has the column {odd[0]!r}.")
        columns[part] = [places[key] for key in first.keys(part)]
    return header._replace(columns=columns)


def _read(path: Path, text: str, header: Header, settings: ColumnSettings) -> Log:
    cells, columns = Cells(text, header, settings.decimal), header.columns
    found = {
        part: cells.numbers(columns[part], truths=part == "terminated")
        for part in (*_ORDERED, "reward", "terminated")
    }
    if len(bad := np.argwhere(~np.isin(np.nan_to_num(found["terminated"]), (0, 1)))):
        raise cells.refuse(bad[0][0], columns["terminated"][0], "must be true or false, or 1 or 0.")
    cells.require_no_summary(found["observations"])
    ended = (found["terminated"] == 1).any(axis=1)
    starts = _starts(cells, header, found, ended)
    acted = ~np.roll(starts, -1)
    if acted.sum() < 2:
        raise InputError("it needs at least two transitions.")
    for part, values in found.items():
        needed = acted[:, None] | (part == "observations")
        if len(bad := np.argwhere(np.isnan(values) & needed)):
            hint = " If an episode ends there, say so in a column `episode`."
            hint *= part != "observations" and not columns["episode"]
            raise cells.refuse(bad[0][0], columns[part][bad[0][1]], f"has no number.{hint}")
        values[~np.broadcast_to(needed, values.shape)] = 0
    if len(early := np.flatnonzero(ended & acted & np.roll(acted, -1))):
        raise cells.refuse(early[0], columns["terminated"][0], "is true, but the episode goes on.")
    if len(lost := np.flatnonzero(ended & ~acted & ~np.roll(ended, 1))):
        logger.warning(
            "%s: %d terminations, from row %d on, are ignored, as they are in the last rows of "
            "their episodes. Each belongs in the row of the last action, and a row with the final "
            "observation follows it.",
            *(path, len(lost), cells.row_numbers[lost[0]]),
        )
    low, high = _bounds(cells, header, found["actions"], acted, settings)
    return Log(
        found["observations"].astype(np.float32),
        np.clip(found["actions"], low, high),
        starts,
        Box(low, high, dtype=np.float64),
        found["reward"][:, 0] if columns["reward"] else None,
        ended & acted if columns["terminated"] else None,
        source=path.name,
        row_numbers=cells.row_numbers,
    )


def _starts(cells: Cells, header: Header, found: dict[str, Array], ended: Array) -> Array:
    if column := header.columns["episode"]:
        steps = np.diff(cells.labels(column[0]), prepend=-1)
        if len(bad := np.flatnonzero(steps < 0)):
            raise cells.refuse(
                bad[0],
                column[0],
                "goes back to an earlier episode. Keep each episode's rows together, under a "
                "label of its own.",
            )
        return steps > 0
    # The row after a termination holds the final observation, unless the logger left that out.
    finals = np.flatnonzero((ended & ~np.roll(ended, 1))[:-1]) + 1
    finals = finals[finals < len(ended) - 1]
    if len(bad := finals[np.nan_to_num(found["actions"][finals]).any(axis=1)]):
        raise cells.refuse(
            bad[0] - 1,
            header.columns["terminated"][0],
            "is true, and it is unclear whether the next row ends that episode or begins another. "
            "Add a column `episode`.",
        )
    return np.isin(np.arange(len(ended)), [0, *(finals + 1)])


def _bounds(
    cells: Cells, header: Header, actions: Array, acted: Array, settings: ColumnSettings
) -> tuple[Array, Array]:
    count, taken = actions.shape[1], actions[acted]
    if not {len(settings.action_low), len(settings.action_high)} <= {0, 1, count}:
        raise InputError(f"columns.action_low and columns.action_high need 1 or {count} values.")
    low = np.broadcast_to(settings.action_low or taken.min(axis=0), count).astype(float)
    high = np.broadcast_to(settings.action_high or taken.max(axis=0), count).astype(float)
    slack = 1e-6 * np.abs(high - low)
    faults = {
        "outside columns.action_low and columns.action_high": (actions < low - slack)
        | (actions > high + slack),
        "no whole number, though columns.discrete is true": settings.discrete & (actions % 1 != 0),
    }
    for fault, where in faults.items():
        if len(bad := np.argwhere(where & acted[:, None])):
            row, place = bad[0]
            what = f"is {actions[row, place]:g}, which is {fault}."
            raise cells.refuse(row, header.columns["actions"][place], what)
    return low, high
