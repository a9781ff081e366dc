"""Where each episode of a collector stands, and when to give one up."""

import numpy as np

from reverie.agents.policy import agent_seeds
from reverie.core.arrays import Array
from reverie.envs.vector.vec_env import NewSlots


class Slots:
    """Columns with an entry for each slot, numbered as in a `VecEnv`."""

    def __init__(self, envs: int, agents: int, cap: int, history: int = 0) -> None:
        self.agents, self.count = agents, envs * agents
        self.live: Array = np.arange(0)
        self.seeds: Array = np.zeros(envs, int)  # alone among these, by env index
        self.returns: Array = np.zeros(self.count)
        self.steps: Array = np.zeros(self.count, int)  # of its environment's episode
        self.caps: Array = np.full(self.count, cap)
        self.history: Array = np.zeros((self.count, history), np.float32)  # an `ActionHistory`'s

    def by_env(self, column: Array) -> Array:
        """A view with a row for each copy of the environment."""
        return column.reshape(-1, self.agents)

    def begin(self, indices: list[int], seeds: Array) -> None:
        self.seeds[indices] = seeds
        self.by_env(self.returns)[indices] = self.by_env(self.steps)[indices] = 0
        self.history[indices] = 0  # which no team has

    def episode_steps(self) -> Array:
        return self.by_env(self.steps).max(axis=1)

    def join(self, new: NewSlots) -> list[NewSlots]:
        """Admit the agents that enter in mid-episode, unless it has just been cut off."""
        self.steps[new.slots] = self.episode_steps()[new.slots // self.agents]
        rows = np.flatnonzero((self.steps < self.caps)[new.slots]).tolist()
        return [NewSlots(new.slots[rows], [new.observations[row] for row in rows])] if rows else []

    def policy_seeds(self, slots: Array) -> Array:
        return agent_seeds(self.seeds[slots // self.agents], slots % self.agents)


class EarlyStopping:
    """Gives up training episodes that have stopped earning."""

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
