"""What random play shows of an environment's rules, beyond its spaces."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reverie.core.arrays import Array


class Rules(NamedTuple):
    masked: bool = False
    turn_based: bool = False
    competitive: bool = False
    state_size: int = 0  # the numbers in a team's `state()`, if it has one

    def explained(self) -> list[str]:
        texts = {
            "It has an action mask, which every method obeys.": self.masked,
            "Its players take turns.": self.turn_based,
            "What one player wins, the others lose.": self.competitive,
        }
        return [text for text, applies in texts.items() if applies]


def is_competitive(rewards: Sequence[Array], turn_based: bool) -> bool:
    """Whether the players are opponents, judging by their rewards in each step.

    Those must sum to zero. A turn-based game may pay only at an end that random play has not
    reached, or pay only the winner, so it is enough that its players never gain or lose together.
    """
    shared = [paid for paid in rewards if len(paid) > 1]
    if turn_based:
        return bool(shared) and not any((paid > 0).all() or (paid < 0).all() for paid in shared)
    balanced = all(abs(paid.sum()) <= 1e-6 * np.abs(paid).sum() for paid in rewards)
    return balanced and any(paid.any() for paid in shared)
