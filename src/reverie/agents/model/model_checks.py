"""What the evaluations of every learned model share."""

import numpy as np

from reverie.core.arrays import Array
from reverie.storage import episodes
from reverie.storage.episodes import Shard


def evaluation_rows(shard: Shard, most: int) -> tuple[Array, Array]:
    """Choose up to `most` evenly spaced decisions and every ending. Returns rows and weights."""
    rows, endings = episodes.action_rows(shard), np.flatnonzero(shard["terminated"])
    others = np.setdiff1d(rows, endings)
    chosen = others[np.linspace(0, len(others) - 1, min(most, len(others))).astype(int)]
    weights = np.full(len(chosen), len(others) / max(len(chosen), 1))
    return np.append(chosen, endings), np.append(weights, np.ones(len(endings)))


def outcome_errors(name: str, guessed: Array, real: Array, weights: Array) -> dict[str, float]:
    """The mean squared error of rewards or chances of ending, and that of guessing their mean."""
    guesses = {"error": guessed, "baseline": np.average(real, weights=weights)}
    return {
        f"{name}_{key}": float(np.average(np.square(guess - real.astype(float)), weights=weights))
        for key, guess in guesses.items()
    }


def flatters(imagined: Array, real: Array, share: float) -> bool:
    """Whether the imagined returns exceed the real ones by this share, and by more than chance."""
    dream, reality = float(imagined.mean()), float(real.mean())
    chance = np.sqrt(imagined.var() / imagined.size + real.var() / real.size)
    return bool(dream - reality > max(share * max(abs(dream), abs(reality)), 2 * chance))
