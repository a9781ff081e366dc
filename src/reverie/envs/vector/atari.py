"""Copies of an Atari game."""

import copy

import numpy as np

from reverie.core.arrays import Array
from reverie.envs.vector.gymnasium_vec_env import GymnasiumVecEnv


class AtariVecEnv(GymnasiumVecEnv):
    """A seeded reset loads the cartridge again, so a repeated seed restores a snapshot instead."""

    _snapshot: tuple[object, object, object, Array] = None, None, None, np.zeros(0)

    def _start(self, slot: int, seed: int) -> Array:
        game = self.envs[slot].unwrapped
        key, (known, state, random, first) = (seed, self._keywords[slot]), self._snapshot
        if key != known:
            first = super()._start(slot, seed)
            random = copy.deepcopy(game.np_random)
            self._snapshot = key, game.clone_state(include_rng=True), random, first
        else:
            self._newest[slot] = first
            self.envs[slot].reset()  # the snapshot leaves out which action would stick
            game.restore_state(state)
            game.np_random = copy.deepcopy(random)
            self.envs[slot].set_wrapper_attr("frame", first, force=False)  # if they are pooled
        return first.copy()
