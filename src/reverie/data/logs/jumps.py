"""Resets that no column marks."""

import math

import numpy as np

from reverie.core.arrays import Array
from reverie.core.errors import InputError
from reverie.data.logs.log import Log

_PLAIN = 12  # times the error that three in four predictions stay within
_FITTED, _MOST_TERMS = 20_000, 28  # steps, and products of two inputs


def handle_jumps(log: Log) -> Log:
    """Refuse, cut or keep a log's unmarked resets, as `columns.jumps` says."""
    way = log.origin.settings.jumps
    if way == "keep" or (log.origin.marks_episodes and way == "refuse"):
        return log
    plain, likely = _jumps(log)
    if way == "cut":
        return log.cut_after(likely)
    if plain.any():
        row = log.row_number(int(plain.argmax()) + 1)
        raise InputError(
            f"{log.source}: the observation jumps in row {row}, and in {plain.sum() - 1} more, as "
            "if an episode began, and no column says so. Add a column `episode`, or set "
            'columns.jumps to "cut" if those are resets, or to "keep" if they are real.'
        )
    return log


def _jumps(log: Log) -> tuple[Array, Array]:
    """The steps that most of the predictable features jump after, and those that any does."""
    seen, none = log.observations, np.zeros(len(log.actions), bool)
    rows = np.flatnonzero(log.acted & ~log.unseen_steps)
    changes, spread = seen[rows + 1] - seen[rows], seen.std(axis=0)
    inputs = np.hstack([seen[rows], log.actions[rows]])
    inputs = (inputs - inputs.mean(axis=0)) / np.maximum(inputs.std(axis=0), 1e-300)
    inputs = np.hstack([inputs, np.ones((len(rows), 1))])
    if len(rows) < 5 * inputs.shape[1]:
        return none, none
    first, second = np.triu_indices(inputs.shape[1])
    if len(first) <= min(len(rows) / 20, _MOST_TERMS):
        inputs = inputs.astype(np.float32)
        inputs = inputs[:, first] * inputs[:, second]
    for turn in math.tau, 360:
        angles = np.abs(np.ptp(seen, axis=0) / turn - 0.95) <= 0.051
        changes[:, angles] -= turn * np.rint(changes[:, angles] / turn)
    errors = np.abs(changes - np.median(changes, axis=0))
    for _ in range(4):  # a model of the ordinary steps
        sizes = (errors / np.maximum(np.quantile(errors, 0.75, axis=0), 1e-300)).max(axis=1)
        fitted = np.flatnonzero(sizes <= np.quantile(sizes, 0.7))[:: len(rows) // _FITTED + 1]
        errors = np.abs(changes - inputs @ np.linalg.lstsq(inputs[fitted], changes[fitted])[0])
    bar = np.maximum(_PLAIN * np.quantile(errors, 0.75, axis=0), 0.1 * spread)
    predictable = (bar < 3 * spread) & ((changes != 0).mean(axis=0) > 0.2)
    # A wild reading is undone by the next one.
    undone = np.abs(changes + np.roll(changes, -1, axis=0)) < 0.3 * np.abs(changes)
    undone &= np.abs(changes) > bar
    jumped = (errors > bar) & predictable & ~undone & ~np.roll(undone, 1, axis=0)
    # Fast motion may be hard to predict too, but it does not begin and end in one step.
    around = np.maximum(np.roll(errors, 1, axis=0), np.roll(errors, -1, axis=0))
    sudden = (jumped & (errors > 3 * around)).sum(axis=1)
    plain, likely = none.copy(), none.copy()
    plain[rows], likely[rows] = sudden >= min(predictable.sum() // 2 + 1, 3), sudden > 0
    return plain, likely
