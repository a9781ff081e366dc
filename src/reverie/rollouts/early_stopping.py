"""Giving up training episodes that have stopped earning."""

import numpy as np

from reverie.core.arrays import Array
from reverie.rollouts.slots import Slots


class EarlyStopping:
    def __init__(self, slots: Slots, patience: int) -> None:
        self._slots, self._patience = slots, patience
        self._rewarded_at = np.zeros(slots.count, int)  # the step of the last positive reward
        self._return_then = np.zeros(slots.count)

    def stop(self, rewards: Array, ended: Array) -> Array:
        """Find the hopeless live slots, and charge each what idling to the limit would cost it."""
        slots = self._slots
        rewarded = slots.live[rewards > 0]
        self._rewarded_at[rewarded] = slots.steps[rewarded]
        self._return_then[rewarded] = slots.returns[rewarded]
        idle = slots.steps - self._rewarded_at
        hopeless = (idle[slots.live] >= self._patience) & ~ended
        for slot in slots.live[hopeless]:
            rate = (slots.returns[slot] - self._return_then[slot]) / idle[slot]
            slots.returns[slot] += rate * max(slots.caps[slot] - slots.steps[slot], 0)
        return hopeless
