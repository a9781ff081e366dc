"""What a log's times and step counts say about the order of its rows."""

from typing import NamedTuple

import numpy as np

from reverie.core.arrays import Array
from reverie.data.logs import roles
from reverie.data.logs.settings import ColumnSettings
from reverie.data.logs.table import Table

_SECONDS = {"days": 86_400, "s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_SINCE_1970 = {"ns": 1e18, "us": 1e15, "ms": 1e12, "s": 1e9}  # from 2001 to 2096: up to 4 times
_SPREADSHEET_DAYS = 36_526, 54_789  # its dates from 2000 to 2050
_MOST_BACK = 0.4  # the share of rows at which a clock may start again


class Clock(NamedTuple):
    used: set[int]  # columns
    restarts: Array  # rows at which it goes back
    skips: Array  # rows after which some steps are missing
    times: Array | None = None  # in seconds
    note: str = ""


def read(table: Table, starts: Array, settings: ColumnSettings) -> Clock:
    """Read the columns of steps and times. `starts` marks the rows known to begin an episode."""
    clock = Clock(set(), np.zeros_like(starts), np.zeros_like(starts))
    for role in "step", "time":
        for place in table.roles[role]:
            dates = table.dates(place)
            values = table.column(place) if dates is None else dates
            steps = np.where(starts, np.nan, np.diff(values, prepend=np.nan))
            if not len(known := steps[np.isfinite(steps)]) or not known.any():
                continue
            if (known < 0).mean() > _MOST_BACK:
                if table.roles["next_observations"]:  # then their order does not matter
                    continue
                what = f'goes back, like many. Sort the rows, or set columns.{role} = "".'
                raise table.refuse(int(np.argmax(steps < 0)), place, what)
            usual, name = np.median(known[known > 0]), table.names[place]
            unit = "s" if dates is not None else settings.time_unit or _unit(name, values)
            if role == "time" and (unit or usual != 1):
                times = (values - np.nanmin(values)) * _SECONDS[unit or "s"]
                doubt = f"{name!r} is taken to be in seconds: if not, set columns.time_unit"
                odd = usual > 1 or _SPREADSHEET_DAYS[0] < np.nanmin(values) < _SPREADSHEET_DAYS[1]
                clock = clock._replace(times=times, note=doubt if odd and not unit else "")
            elif np.isclose(known, usual).mean() > 0.5:
                skips = np.isfinite(steps) & (steps >= 0) & ~np.isclose(steps, usual)
                clock = clock._replace(skips=clock.skips | np.roll(skips, -1))
            else:
                continue
            clock = clock._replace(used=clock.used | {place}, restarts=clock.restarts | (steps < 0))
    return clock


def _unit(name: str, values: Array) -> str | None:
    latest = np.nanmax(values)
    by_size = (unit for unit, size in _SINCE_1970.items() if size <= latest < 4 * size)
    return roles.unit_of(name) or next(by_size, None)
