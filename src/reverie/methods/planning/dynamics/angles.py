"""Finding the angles among the features of transitions, where no bounds declare them."""

import math

import numpy as np

from reverie.core.arrays import Array

Angles = dict[int, tuple[float | None, float]]
"""By their places: where each wraps, or None if it counts whole turns, and one turn."""

_MOST_ROWS, _MOST_FEATURES = 10_000, 64
_BETTER, _NO_BETTER = 0.1, 0.01  # shares of an outcome's variance


def wrapping(obs: Array, jumps: Array) -> Angles:
    """Find the features that stay within one turn, and now and then jump across nearly all."""
    found: Angles = {}
    for turn in math.tau, 360.0:
        shares = np.abs(jumps) / turn
        crossings = (shares > 0.85).mean(axis=0)
        within = (np.ptp(obs, axis=0) <= 1.001 * turn) & (np.abs(shares - 0.5) > 0.2).all(axis=0)
        for at in np.flatnonzero(within & (crossings > 0) & (crossings < 0.2)).tolist():
            found[at] = -turn / 2 if obs[:, at].min() < -0.1 * turn else 0.0, turn
    return found


def found_in(obs: Array, action: Array, next_obs: Array, reward: Array) -> Angles:
    """Find those that wrap, and those that count turns and matter only by sine and cosine."""
    found, rows = wrapping(obs, next_obs - obs), slice(None, None, len(obs) // _MOST_ROWS + 1)
    obs = obs[rows].astype(float)
    inputs = np.hstack([obs, action[rows]])
    if inputs.shape[1] > min(_MOST_FEATURES, len(obs) / 50):
        return found
    outcomes = np.column_stack([next_obs[rows] - obs, reward[rows]])
    inputs, outcomes = _standardised(inputs), _standardised(outcomes)

    def unexplained(*parts: Array) -> Array:
        terms = np.column_stack([*parts, np.ones(len(obs))])
        return (outcomes - terms @ np.linalg.lstsq(terms, outcomes)[0]).var(axis=0)

    for at in np.flatnonzero((obs % 1).any(axis=0)).tolist():
        others, powers = np.delete(inputs, at, axis=1), inputs[:, [at]] ** np.arange(1, 4)
        for turn in (whole for whole in (math.tau, 360.0) if np.ptp(obs[:, at]) > 1.1 * whole):
            waves = [wave(obs[:, at] * math.tau / turn) for wave in (np.sin, np.cos)]
            both = unexplained(others, powers, *waves)
            needs_waves = (unexplained(others, powers) - both).max() > _BETTER
            if needs_waves and (unexplained(others, *waves) - both).max() < _NO_BETTER:
                found[at] = None, turn
    return found


def _standardised(values: Array) -> Array:
    return (values - values.mean(axis=0)) / np.maximum(values.std(axis=0), 1e-30)
