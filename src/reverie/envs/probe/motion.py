"""How the observed numbers move in random play."""

import numpy as np

from reverie.core.arrays import Array

MOST_NUMBERS = 64  # that the steps of an examination are enough to fit


def measure(episodes: list[list[Array]], numbers: int) -> tuple[float, bool]:
    """The typical size of a step, and whether the state is partly hidden.

    Each row of an episode is an observation of so many `numbers`, and the action that led to it.

    Where velocities are observed, a linear fit to the present explains the change of the positions.
    Memory is needed where it explains no change well, and the step before explains them far better.
    """
    triples = [rows[at : at + 3] for rows in episodes for at in range(len(rows) - 2)]
    if not triples or len(triples) < min(100, 6 * len(triples[0][0])):
        return 1.0, False
    before, now, after = np.array(triples, float).swapaxes(0, 1)
    change = (after - now)[:, :numbers]
    moves = change.std(axis=0) > 1e-6 * np.abs(now[:, :numbers]).max(axis=0)
    if not moves.any():
        return 1.0, False

    def unexplained(*inputs: Array) -> Array:
        columns, target = np.hstack([*inputs, np.ones((len(now), 1))]), change[:, moves]
        residual = target - columns @ np.linalg.lstsq(columns, target)[0]
        return residual.var(axis=0) / target.var(axis=0)

    present = unexplained(now[:, :numbers], after[:, numbers:])
    history = unexplained(now, after[:, numbers:], before[:, :numbers])
    size = change.std(axis=0)[moves] / (now[:, :numbers].std(axis=0)[moves] + 1e-12)
    return float(np.median(size)), bool(present.min() > 0.1 and np.median(history / present) < 0.1)
