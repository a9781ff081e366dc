"""Bringing logs that have times to one period, and cutting them at gaps."""

import numpy as np

from reverie.core.arrays import Array
from reverie.core.errors import InputError
from reverie.data.logs import resampling
from reverie.data.logs.log import Log
from reverie.data.logs.settings import ColumnSettings

_ALIKE = 0.05  # periods that differ by no more than this share are one
_JITTER, _REGULAR = 0.35, 0.75  # that share of a log's intervals must be this near to their period
_ENOUGH = 8  # intervals, from which an episode may have a period of its own


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{1000 * seconds:.3g} ms"
    return f"{seconds:.3g} s" if seconds < 100 else f"{seconds:,.0f} s"


def unify_periods(logs: dict[str, Log], settings: ColumnSettings) -> dict[str, Log]:
    timed = {name: log for name, log in logs.items() if np.isfinite(_intervals(log)).any()}
    if not timed:
        return {name: log._replace(period=settings.period) for name, log in logs.items()}
    for log in logs.values():
        if log.times is None and "time" in log.origin.columns:
            raise InputError(
                f"{log.source}: the column {log.origin.columns['time'][0]!r} goes up by 1, like a "
                f"count of steps, but not in {next(iter(timed.values())).source}. If it is a time, "
                'set columns.time_unit. If not, set columns.time = "".'
            )
    periods = {name: _periods(log) for name, log in timed.items()}
    regular = {name: _is_regular(log, periods[name], settings) for name, log in timed.items()}
    longest = max(timed, key=lambda name: periods[name].max())
    most = periods[longest].max()
    if settings.period and settings.period < most * (1 - _ALIKE):
        raise InputError(
            f"columns.period is {duration(settings.period)}, but the rows of "
            f"{logs[longest].source} are {duration(most)} apart, and cannot be made closer."
        )
    slowest = np.concatenate([row[row >= most * (1 - _ALIKE)] for row in periods.values()])
    period = settings.period or _rounded(float(np.median(slowest)))
    cut = {name: _cut(log, period, periods[name], regular[name]) for name, log in timed.items()}
    found = {name: log for name, (log, _) in cut.items()}
    if any(log.origin.resampled_from for log in found.values()):
        for log in (logs[name] for name in logs if name not in timed):
            raise InputError(
                f"{log.source} has no times, so it cannot be brought to the {duration(period)} of "
                f"{logs[longest].source} like the others. Add them, or leave it out."
            )
        found = resampling.filter_noise(
            {name: resampling.resample(log, period, rows) for name, (log, rows) in cut.items()}
        )
        found = resampling.combine_rewards(found, settings)
    return {
        name: found.get(name, log)._replace(period=period, times=None) for name, log in logs.items()
    }


def _rounded(seconds: float) -> float:
    return float(f"{seconds:.3g}") if seconds < 100 else float(round(seconds))


def _intervals(log: Log) -> Array:
    """The time from each row to the next of its episode, or NaN."""
    if log.times is None:
        return np.full(len(log.episode_starts), np.nan)
    return np.where(log.acted, np.diff(log.times, append=np.nan), np.nan)


def _typical_interval(intervals: Array) -> float:
    """The mean interval, leaving out gaps. Jitter cancels in it."""
    intervals = intervals[np.isfinite(intervals)]
    middle = np.quantile(intervals, 0.5, method="lower")
    return float(intervals[np.abs(intervals - middle) <= 0.6 * middle].mean())


def _periods(log: Log) -> Array:
    """Each row's period: that of its file, unless its episode plainly has another."""
    intervals = _intervals(log)
    periods = np.full(len(intervals), usual := _typical_interval(intervals))
    for start, length in zip(np.flatnonzero(log.episode_starts), log.lengths, strict=True):
        rows = slice(start, start + length)
        period = _typical_interval(intervals[rows]) if length > _ENOUGH + 1 else usual
        if abs(period - usual) > 0.2 * usual:
            periods[rows] = period
    return periods


def _is_regular(log: Log, periods: Array, settings: ColumnSettings) -> bool:
    intervals = _intervals(log)
    known, odd = np.isfinite(intervals), np.abs(intervals - periods) >= _JITTER * periods
    if odd.sum() <= max((1 - _REGULAR) * known.sum(), 1) and periods.all():
        return True
    if settings.period and periods.all():
        return False
    low, high = map(duration, np.quantile(intervals[known], (0.1, 0.9)))
    remedy = "set columns.period to resample them, or " if periods.all() else ""
    raise InputError(
        f"{log.source}: by the column {log.origin.columns['time'][0]!r}, its rows have no one "
        f"period: from row {log.row_number(int(odd.argmax()))} on, they are {low} to {high} apart. "
        f'To use them, {remedy}set columns.time = "" if each row is one decision.'
    )


def _cut(log: Log, period: float, periods: Array, regular: bool) -> tuple[Log, Array]:
    """Cut a log at its gaps. Also returns each row's period if it needs resampling, or else 0."""
    intervals, faster = _intervals(log), (periods < period * (1 - _ALIKE)) | (not regular)
    widest = np.maximum(1.5 * periods, period * (1 if regular else 1.5) * faster)
    gaps = (intervals > widest) | (~faster & (intervals < 0.5 * periods))
    cut = log.ended_after(gaps)
    kept = cut.acted | ~cut.episode_starts
    cut = cut.rows(kept).with_origin(
        cuts=log.origin.cuts + int(gaps.sum()),
        resampled_from=tuple(sorted({*map(_rounded, np.unique(periods[faster]))})),
    )
    return cut, np.repeat(periods * faster, 1 + gaps)[kept]
