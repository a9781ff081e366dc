"""Logs at a longer period than their own."""

from typing import Any

import numpy as np

from reverie.core.arrays import Array
from reverie.data.logs.log import Log
from reverie.data.logs.settings import ColumnSettings

_NOISY = 0.4  # filtering must leave less than this share of what a linear model cannot explain
_MATCHED = 500  # steps whose rewards are compared between logs


def resample(log: Log, period: float, periods: Array) -> tuple[Log, Array]:
    """Resample a log. `periods` has each row's period, or 0 in episodes that stay as they are.

    A step gets the mean action of the rows that it spans, and the sum of their rewards. In place of
    `times`, the result has how many rows that is. The second result holds its observations
    filtered: as means over the two periods around each.
    """
    if log.unseen is None:
        log = log._replace(unseen=np.zeros(len(periods), bool))
    # A choice, or an angle as it wraps, has no values between those of two rows.
    whole = ~(log.observations % 1).any(axis=0)
    widest = np.where(whole, 0, 0.8 * np.ptp(log.observations, axis=0))
    parts, filtered = [], []
    for start, length in zip(np.flatnonzero(log.episode_starts), log.lengths, strict=True):
        episode = log.rows(slice(start, start + length))
        if periods[start]:
            part, smooth = _resample_episode(episode, period, periods[start], widest)
        else:
            part, smooth = episode._replace(times=np.ones(length)), _filtered(episode, widest)
        parts.append(part)
        filtered.append(smooth)
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name, column in log._asdict().items()
        if isinstance(column, np.ndarray)
    }
    return log._replace(**columns), np.concatenate(filtered)


def _filtered(episode: Log, widest: Array) -> Array:
    seen, end = episode.observations.copy(), -1 - int(episode.unseen_steps.any())
    changes = np.diff(seen[: len(seen) + end + 1], axis=0)
    steady = np.abs(changes) <= widest
    seen[1:end] += (steady[1:] & steady[:-1]) * np.diff(changes, axis=0) / 4
    return seen


def _resample_episode(
    log: Log, period: float, row_period: float, widest: Array
) -> tuple[Log, Array]:
    assert log.times is not None
    assert log.unseen is not None
    times, rows = log.times.copy(), np.arange(len(log.times))
    times[-1] = times[-1] if np.isfinite(times[-1]) else times[-2] + row_period
    spanned = round(period / row_period)
    if abs(period / row_period / spanned - 1) < 0.01:  # then keep in step with its rows
        period = row_period * spanned
    steps = period * np.arange(int((times[-1] - times[0] + 0.25 * row_period) / period) + 1)
    ends = log.terminated is not None and log.terminated.any()
    grid = np.clip(times[-1] - steps[::-1] if ends else times[0] + steps, times[0], times[-1])
    places = np.interp(grid, times, rows)
    nearest = np.rint(places).astype(int)
    places = np.where(np.abs(places - nearest) < 1e-3, nearest, places)

    def totals(values: Array, at: Array) -> Array:
        """The sums of the rows before those places."""
        return _interpolate(np.cumsum(values, axis=0) - values, at)

    intervals = np.diff(times, append=times[-1])[:, None]
    lasted = np.diff(totals(intervals, places), axis=0)
    actions = np.diff(totals(log.actions * intervals, places), axis=0) / lasted
    held = log.actions[nearest[:-1]]  # exactly, where it did not change
    actions = np.where(np.isclose(actions, held, rtol=1e-9), held, actions)

    seen, changes = log.observations, np.diff(log.observations, axis=0, append=0)
    changes[-1] = 0
    jumps = np.abs(changes) > widest
    exact = np.where(jumps[places.astype(int)], seen[nearest], _interpolate(seen, places))
    reach = np.minimum(period, np.minimum(grid - times[0], times[-1] - grid))
    around = [np.interp(grid + side * reach, times, rows) for side in (-1, 1)]
    before, after = (totals((seen + changes / 2) * intervals, at) for at in around)
    means = (after - before) / np.maximum(2 * reach, 1e-300)[:, None]
    spans_jump = totals(1.0 * jumps, around[1]) > totals(1.0 * jumps, around[0])
    unfit = spans_jump | (reach[:, None] < row_period / 2)

    part, numbers = log.rows(nearest), np.arange(len(places))
    part = part._replace(
        observations=exact,
        actions=np.vstack([actions, 0 * log.actions[:1]]),
        episode_starts=numbers == 0,
        unseen=(numbers == len(places) - 1) & log.unseen[-1] & (places[-1] > rows[-2] + 0.25),
        times=np.diff(places, append=places[-1] + 1),
    )
    if log.rewards is not None:
        rewards = np.diff(totals(log.rewards[:, None], places)[:, 0])
        part = part._replace(rewards=np.append(rewards, 0))
    if log.terminated is not None:
        part = part._replace(terminated=(numbers == len(places) - 2) & ends)
    return part, np.where(unfit, exact, means)


def _interpolate(rows: Array, places: Array) -> Array:
    below = places.astype(int)
    above = np.minimum(below + 1, len(rows) - 1)
    return rows[below] + (places - below)[:, None] * (rows[above] - rows[below])


def filter_noise(logs: dict[str, tuple[Log, Array]]) -> dict[str, Log]:
    """Filter, in every log alike, the features in which a faster log shows mostly noise.

    Once sampled, noise and vibration would pass for motion.
    """
    noisy = np.any([_noisy(*pair) for pair in logs.values()], axis=0)
    found = {}
    for name, (log, filtered) in logs.items():
        for at in np.flatnonzero(noisy):
            log = log.with_note(
                f"the noise in {log.origin.columns['observations'][at]!r} is filtered"
            )
        log = log._replace(observations=np.where(noisy, filtered, log.observations))
        found[name] = log.without_empty_episodes()
    return found


def _noisy(log: Log, filtered: Array) -> Array:
    rows = np.flatnonzero(log.acted & ~log.unseen_steps)
    inputs = np.hstack([filtered[rows], log.actions[rows]])
    if not log.origin.resampled_from or len(rows) < 10 * inputs.shape[1]:
        return np.zeros(filtered.shape[1], bool)
    inputs -= inputs.mean(axis=0)
    changes = [seen[rows + 1] - seen[rows] for seen in (log.observations, filtered)]
    raw, left = ((y - inputs @ np.linalg.lstsq(inputs, y)[0]).var(axis=0) for y in changes)
    return (left < _NOISY * raw) & (raw > 0.1 * changes[0].var(axis=0))


def combine_rewards(logs: dict[str, Log], settings: ColumnSettings) -> dict[str, Log]:
    """Sum or average the rewards of a step's rows, as they are amounts or rates."""
    paid = {name: log for name, log in logs.items() if log.rewards is not None}
    if not any(log.origin.resampled_from for log in paid.values()):
        return logs
    way = settings.resampled_reward or ("mean" if _are_rates([*paid.values()]) else "sum")
    for name, log in paid.items():
        assert log.rewards is not None
        assert log.times is not None
        paid[name] = log._replace(rewards=log.rewards / log.times) if way == "mean" else log
    note = f"a step's reward is the {way} of its rows' (columns.resampled_reward)"
    return logs | {name: log.with_note(note) for name, log in paid.items()}


def _are_rates(logs: list[Log]) -> bool:
    """Whether the summed rewards of like steps grow with the number of rows that they span."""
    from scipy.spatial import KDTree  # late, as it is slow to import

    seen, actions, rewards, spans = (
        np.concatenate([getattr(log, name)[log.acted] for log in logs])
        for name in ("observations", "actions", "rewards", "times")
    )
    fine = spans > np.sqrt(spans.min(initial=np.inf) * spans.max(initial=1))
    if fine.all() or not fine.any() or spans.max() < 1.2 * spans.min():
        return False
    steps = np.hstack([seen, actions])
    steps /= np.maximum(steps.std(axis=0), 1e-300)
    ours, theirs = np.flatnonzero(fine), np.flatnonzero(~fine)
    ours, theirs = ours[:: len(ours) // _MATCHED + 1], theirs[:: len(theirs) // 20_000 + 1]
    distances, found = KDTree(steps[theirs]).query(steps[ours])
    near = distances <= np.median(distances)
    ours, theirs = ours[near], theirs[found[near]]
    both = rewards[ours] * rewards[theirs] > 0
    if both.mean() < 0.5:
        return False
    ours, theirs = ours[both], theirs[both]
    powers = np.log(rewards[ours] / rewards[theirs]) / np.log(spans[ours] / spans[theirs])
    return bool(np.median(powers) > 0.5)
