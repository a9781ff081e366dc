"""The rows of vector environments, as a `VecEnv`."""

import random
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from reverie.core.arrays import Array
from reverie.envs.batched.pool import Pool
from reverie.envs.factory import EnvFactory, Keywords
from reverie.envs.vector import step_results
from reverie.envs.vector.gymnasium_vec_env import GymnasiumVecEnv, open_env
from reverie.envs.vector.info_totals import InfoTotals
from reverie.envs.vector.vec_env import NewSlots, Step
from reverie.runtime import watchdog
from reverie.spaces.actions import EXECUTED


class PoolVecEnv(GymnasiumVecEnv):
    """A slot whose first observation comes only with the next step is `born` in that step."""

    def __init__(self, factory: EnvFactory, count: int) -> None:
        super().__init__(factory, first=open_env(factory.make, num_envs=count))
        while (size := sum(env.unwrapped.pool.size for env in self.envs.values())) < count:
            self.envs[size] = open_env(self._maker, num_envs=count - size)
        self._pools: dict[int, Pool] = {at: env.unwrapped.pool for at, env in self.envs.items()}
        self.cost = sum(pool.cost for pool in self._pools.values() if pool.cost > 1)
        self._mask_methods = dict.fromkeys(range(count))
        self._waiting = np.arange(0)

    def _by_pool(self, slots: Array) -> Iterator[tuple[int, Pool, Array]]:
        """Each pool's first slot, the pool, and the places of its slots among these."""
        for first, pool in self._pools.items():
            if len(places := np.flatnonzero((first <= slots) & (slots < first + pool.size))):
                yield first, pool, places

    def start(
        self, indices: Sequence[int], seeds: Sequence[int], keywords: Sequence[Keywords] = ()
    ) -> NewSlots:
        watchdog.heartbeat()
        random.seed(seeds[0])
        np.random.seed(seeds[0] % 2**32)
        slots = np.array(indices)
        for first, pool, places in self._by_pool(slots):
            pool.start(slots[places] - first, [seeds[at] for at in places])
        self._waiting = np.union1d(self._waiting, slots)
        watchdog.pause()  # the policy may be compiled next
        return self._begun()

    def _begun(self) -> NewSlots:
        slots = []
        for first, pool, places in self._by_pool(self._waiting):
            for row, seen in pool.begun(self._waiting[places] - first).items():
                slots.append(slot := first + row)
                self._newest[slot], self._infos[slot] = seen
                self._steps[slot], self._totals[slot] = 0, InfoTotals()
        self._waiting = np.setdiff1d(self._waiting, slots)
        return NewSlots(np.array(slots, int), [self._newest[slot] for slot in slots])

    def step(self, slots: Array, actions: Array, repeat: int) -> Step:
        rewards, steps = np.zeros(len(slots)), np.zeros(len(slots), int)
        terminated, truncated = np.zeros((2, len(slots)), bool)
        for taken in range(1, repeat + 1):
            watchdog.heartbeat()
            going = np.flatnonzero(~(terminated | truncated))
            for first, pool, places in self._by_pool(slots[going]):
                at = going[places]
                seen, paid, terminated[at], truncated[at] = pool.step(
                    slots[at] - first, actions[at]
                )
                rewards[at], steps[at] = rewards[at] + paid, taken
                for row, slot, one in zip(at.tolist(), slots[at].tolist(), seen, strict=True):
                    self._newest[slot], self._infos[slot] = one
                    self._totals[slot].add(step_results.metrics_in(one[1]))
                    self._steps[slot] += 1
                    if self._steps[slot] == self.step_limit:
                        truncated[row] = True
            if taken < repeat and self._forbids_any(slots, actions, terminated | truncated):
                break
        infos: list[Any] = [self._infos[slot] for slot in slots.tolist()]
        executed = {at: one[EXECUTED] for at, one in enumerate(infos) if EXECUTED in one}
        observations = [self._newest[slot] for slot in slots.tolist()]
        born = self._begun() if len(self._waiting) else None
        born = born if born and len(born.slots) else None
        return Step(observations, rewards, terminated, truncated, steps, born, executed or None)

    def _forbids_any(self, slots: Array, actions: Array, ended: Array) -> bool:
        pairs = zip(slots[~ended].tolist(), actions[~ended], strict=True)
        return bool(self._masks.size) and any(
            self._masks.forbids(self.mask(slot), self.actions.native(row)) for slot, row in pairs
        )
