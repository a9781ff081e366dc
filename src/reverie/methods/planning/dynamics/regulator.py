"""A linear-quadratic regulator, fitted to recorded transitions.

In an unstable system, such as a balanced pole, nearly every sampled plan falls over within the
horizon. The regulator supplies one that does not.
"""

import numpy as np

from reverie.core.arrays import Array

_HORIZON = 100
_RIDGE = 1e-3


def gain(offsets: Array, actions: Array, changes: Array) -> Array:
    """Return the matrix K for which `offset @ K` is the action that brings the offset back to zero.

    Offsets and actions are measured from their means. One standard deviation of any costs the same.
    """
    size, inputs = offsets.shape[1], np.hstack([offsets, actions], dtype=float)
    spread = np.where(inputs.std(axis=0) > 1e-6, inputs.std(axis=0), 1)
    inputs, outputs = inputs / spread, (changes - changes.mean(axis=0)) / spread[:size]
    ridge = _RIDGE * np.eye(len(spread))
    slopes = np.linalg.solve(inputs.T @ inputs + ridge, inputs.T @ outputs).T
    a, b, cost = np.eye(size) + slopes[:, :size], slopes[:, size:], np.eye(size)
    with np.errstate(all="ignore"):  # the cost grows without bound where nothing can be done
        for _ in range(_HORIZON):
            k = np.linalg.solve(np.eye(b.shape[1]) + b.T @ cost @ b, b.T @ cost @ a)
            cost = np.eye(size) + a.T @ cost @ (a - b @ k)
            if not np.abs(cost).max() < 1e9:
                break
    return (-k.T * spread[size:] / spread[:size, None]).astype(np.float32)
