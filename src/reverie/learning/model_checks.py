"""What the evaluations of every learned model share."""

import numpy as np

from reverie.arrays import Array, Columns


def outcome_errors(
    rewards: Array, real: Array, continues: Array, terminated: Array, weights: Array | None = None
) -> Columns:
    """For each step, the squared errors of its reward and of its chance of ending.

    The baselines always guess the average of these very steps.
    """
    ended = terminated.astype(float)
    return {
        "reward_error": np.square(rewards - real),
        "reward_baseline": np.square(real - np.average(real, weights=weights)),
        "end_error": np.square(1 - continues - ended),
        "end_baseline": np.square(ended - np.average(ended, weights=weights)),
    }


def flatters(imagined: Array, real: Array, share: float) -> bool:
    """Whether the imagined returns exceed the real ones by this share, and by more than chance."""
    dream, reality = float(imagined.mean()), float(real.mean())
    chance = np.sqrt(imagined.var() / imagined.size + real.var() / real.size)
    return bool(dream - reality > max(share * max(abs(dream), abs(reality)), 2 * chance))
