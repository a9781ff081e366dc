"""The one interface through which episodes are played, whatever the environment.

A `VecEnv` has copies of an environment, each with an episode. A slot is one agent's place in one
copy: number `env index * agents + agent index`. Calls name the live slots, in order, and answer
with a row for each. No copy resets by itself, so the observation that comes with an ending is the
episode's true final one.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from reverie.core.arrays import Array, Columns
from reverie.envs.factory import Keywords
from reverie.envs.vector.info_totals import InfoSummary, InfoTotals
from reverie.spaces.actions import ActionCodec
from reverie.spaces.masks import MaskCodec
from reverie.spaces.parts import Observations
from reverie.spaces.preprocessor import HasSpaces


class NewSlots(NamedTuple):
    slots: Array
    observations: Observations


class Step(NamedTuple):
    observations: Observations
    rewards: Array
    terminated: Array
    truncated: Array
    steps: Array  # fewer than the action repeat where the episode ended, or a mask intervened
    born: NewSlots | None = None
    executed: Mapping[int, object] | None = None  # the actions that `info` reports, by row

    def survivors(self, slots: Array) -> Array:
        """The slots for the next step, given those of this one."""
        going = slots[~(self.terminated | self.truncated)]
        return np.union1d(going, self.born.slots) if self.born else going


class VecEnv(HasSpaces, Protocol):
    step_limit: int

    def start(
        self, indices: Sequence[int], seeds: Sequence[int], keywords: Sequence[Keywords] = ()
    ) -> NewSlots:
        """Begin an episode in each of these copies, optionally with keywords of its own."""

    def step(self, slots: Array, actions: Array, repeat: int) -> Step:
        """Hold each slot's action for `repeat` steps, or until it is masked or its episode ends."""

    def metrics(self, index: int, /) -> dict[str, float]:
        """What the environment itself reported about a finished episode."""


def conditions(vec_env: VecEnv, slots: Array) -> Columns:
    """What a policy must obey in these live slots, from the `VecEnv`'s method of this name, if any.

    `mask` is there while any of them has an action mask. In a turn-based game, `turn` says whose
    action will be played.
    """
    return method(slots) if (method := getattr(vec_env, "conditions", None)) else {}


def info(vec_env: VecEnv, index: int, steps: int) -> InfoSummary:
    """The summary of `info` over a copy's episode, from the `VecEnv`'s method of this name.

    A `VecEnv` without that method reports only at the episode's end.
    """
    if method := getattr(vec_env, "info", None):
        return method(index, steps)
    totals = InfoTotals(steps - 1)
    totals.add(vec_env.metrics(index))
    return totals.summary()


def random_actions(vec_env: VecEnv, codec: ActionCodec, slots: Array) -> Array:
    """Draw an allowed action for each slot, with the generator of the codec's space."""
    if (masks := conditions(vec_env, slots).get("mask")) is None:
        return codec.sample(len(slots))
    return codec.rows(list(map(MaskCodec(codec).sample, masks)))
