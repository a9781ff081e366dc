"""Where a collector's actions come from: the policy, or controllers in its place."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from reverie.agents.controller import Chosen, Players
from reverie.agents.policy import Extras, PolicyBundle, compiled_step, with_last_action
from reverie.agents.random_policy import RandomPolicy
from reverie.core.arrays import Array, Columns, Tree
from reverie.rollouts.slots import Slots
from reverie.runtime import watchdog
from reverie.spaces.parts import Observations

# As episodes end, the policy's batch shrinks in steps of this many rows: each size is compiled.
_ROWS_STEP = 8


class PolicyActions:
    """One compiled step for all the live slots. Its batch has those, and then padding."""

    def __init__(self, bundle: PolicyBundle, slots: Slots, members: Tree = None) -> None:
        self._bundle, self._slots, self._rows = bundle, slots, 0
        self._carry: Tree = None
        self._players = Players(bundle.controllers, bundle.preprocessor)
        self._raw: dict[int, object] = {}
        self._chosen: dict[int, Chosen] = {}  # by the row
        self._shared, self._by_env = jax.device_put(bundle.parameters), stacked(members) or {}

    @property
    def is_random(self) -> bool:
        """A controller counts too: what matters of either is what is executed."""
        return isinstance(self._bundle.policy, RandomPolicy)

    def switch_to(self, bundle: PolicyBundle) -> bool:
        """Go on with this agent. Returns whether it is another policy, whose carry is new."""
        is_new, seeds = (
            bundle.policy != self._bundle.policy,
            self._slots.policy_seeds(self._slots.live),
        )
        carry = bundle.initial_carry(seeds) if is_new else self.carry
        self._bundle, self._shared = bundle, jax.device_put(bundle.parameters)
        self.carry = carry
        return is_new

    def executed(self, actions: Array) -> None:
        """Take note that these were the live slots' last actions, whatever `act` gave."""
        self._carry = with_last_action(self._carry, actions[self._padded])

    def note(self, slots: Array, raw: Observations) -> None:
        """Take note of these slots' newest observations, as the environment gave them."""
        if self._bundle.controllers:
            self._raw.update(zip(slots.tolist(), raw, strict=True))

    def regroup(self, kept: Array, new: Sequence[Array], order: Array) -> None:
        """The live slots are now these rows of the last ones and then the `new`, in this order."""
        for slot in itertools.chain(*new) if self._bundle.controllers else ():
            index, agent = divmod(int(slot), self._slots.agents)
            seed = int(self._slots.seeds[index])
            self._players.begin(int(slot), seed, agent, self._slots.count > 1)
        parts = [_rows(self._carry, kept)] if len(kept) else []
        parts += [self._bundle.initial_carry(self._slots.policy_seeds(slots)) for slots in new]
        self.carry = jax.tree.map(lambda *leaves: np.concatenate(leaves)[order], *parts)

    @property
    def carry(self) -> Tree:
        """The carry of the live slots."""
        return _rows(self._carry, np.arange(len(self._slots.live)))

    @carry.setter
    def carry(self, carry: Tree) -> None:
        live = self._slots.live
        rows = min(self._slots.count, -(-len(live) // _ROWS_STEP) * _ROWS_STEP)
        if rows != self._rows:
            watchdog.pause()  # the policy may be compiled next
        self._rows, self._padded = rows, np.resize(np.arange(len(live)), rows)
        members = _rows(self._by_env, live[self._padded] // self._slots.agents)
        self._parameters = self._shared | jax.device_put(members) if members else self._shared
        self._carry = _rows(carry, self._padded)

    def act(self, observations: Columns) -> tuple[Array, Extras]:
        """An action vector for each live slot. The extras may have further rows."""
        live = len(self._slots.live)
        batch = observations if live == self._rows else _rows(observations, self._padded)
        actions, self._carry, extras = compiled_step(
            self._bundle.policy, self._parameters, self._carry, batch
        )
        vectors = np.asarray(actions)[:live]
        return self._controlled(vectors, observations) if self._raw else (vectors, extras)

    def _controlled(self, vectors: Array, observations: Columns) -> tuple[Array, Any]:
        """Under noise, the extras have the action that was `meant`, for a clone to learn."""
        vectors, meant, self._chosen = vectors.copy(), vectors.copy(), {}
        turns, masks = observations.get("turn"), observations.get("mask")
        for row, slot in enumerate(self._slots.live.tolist()):
            if slot in self._players and (turns is None or turns[row]):
                mask = None if masks is None else masks[row]
                self._chosen[row] = self._players.act(slot, self._raw[slot], mask)
                vectors[row], _, meant[row] = self._chosen[row]
        return vectors, {"meant": meant} if self._bundle.controllers[0].noise else {}

    def exact(self, decoded: Array, sent: Array) -> Array:
        """Put the controllers' own actions in the batch, where no limit has changed them."""
        for row, chosen in self._chosen.items():
            if chosen.exact is not None and (sent[row] == chosen.vector).all():
                decoded[row] = chosen.exact
        return decoded


def stacked(members: Tree) -> Tree:
    """With a row for each episode, also where they are given as functions."""
    if not isinstance(members, list):
        return members
    return jax.tree.map(lambda *rows: np.stack(rows), *(make() for make in members))


def _rows(tree: Tree, rows: Array) -> Tree:
    return jax.tree.map(lambda leaf: np.asarray(leaf)[rows], tree)
