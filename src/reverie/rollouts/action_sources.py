"""Where a collector's actions come from: the policy, or a behaviour policy in its place."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

import jax
import numpy as np

from reverie.agents.agent import Agent
from reverie.agents.policy import Extras, PolicyBundle, compiled_step, with_last_action
from reverie.agents.random_policy import RandomPolicy
from reverie.core import user_code
from reverie.core.arrays import Array, Columns, Tree
from reverie.envs.vector.vec_env import VecEnv
from reverie.rollouts.slots import Slots
from reverie.runtime import watchdog
from reverie.spaces.actions import ActionCodec
from reverie.spaces.parts import Observations

BehaviourPolicy = user_code.Bundle | PolicyBundle
"""`file.py:policy`, a function from a raw observation to an action, or an earlier agent."""

# As episodes end, the policy's batch shrinks in steps of this many rows: each size is compiled.
_ROWS_STEP = 8


class ActionSource(Protocol):
    @property
    def is_random(self) -> bool: ...

    def note(self, slots: Array, raw: Observations) -> None:
        """Take note of these slots' newest observations, as the environment gave them."""

    def regroup(self, kept: Array, new: Sequence[Array], order: Array) -> None:
        """The live slots are now these rows of the last ones and then the `new`, in this order."""

    def act(self, observations: Columns) -> tuple[Array, Extras]:
        """An action vector for each live slot. The extras may have further rows."""

    def executed(self, actions: Array) -> None:
        """Take note that these were the live slots' last actions, whatever `act` gave."""


class PolicyActions:
    """One compiled step for all the live slots. Its batch has those, and then padding."""

    def __init__(self, bundle: PolicyBundle, slots: Slots, members: Tree = None) -> None:
        self._bundle, self._slots, self._rows = bundle, slots, 0
        self._carry: Tree = None
        if isinstance(members, list):
            members = jax.tree.map(lambda *rows: np.stack(rows), *(make() for make in members))
        self._shared, self._by_env = jax.device_put(bundle.parameters), members or {}

    @property
    def is_random(self) -> bool:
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
        self._carry = with_last_action(self._carry, actions[self._padded])

    def note(self, slots: Array, raw: Observations) -> None:
        pass

    def regroup(self, kept: Array, new: Sequence[Array], order: Array) -> None:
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
        live = len(self._slots.live)
        batch = observations if live == self._rows else _rows(observations, self._padded)
        actions, self._carry, extras = compiled_step(
            self._bundle.policy, self._parameters, self._carry, batch
        )
        return np.asarray(actions)[:live], extras


def _rows(tree: Tree, rows: Array) -> Tree:
    return jax.tree.map(lambda leaf: np.asarray(leaf)[rows], tree)


class BehaviourActions:
    """A function for each slot, which is asked once a decision, whatever its own action repeat."""

    is_random = False

    def __init__(
        self, policy: BehaviourPolicy, slots: Slots, vec_env: VecEnv, name: str, seeds: Array
    ) -> None:
        self._slots, self._codec = slots, ActionCodec(vec_env.action_space)
        self._raw: dict[int, object] = {}
        self._functions: list[Callable[[object, object], object]]
        if isinstance(policy, user_code.Bundle):
            function = policy.load()
            self._functions = [lambda seen, _: function(seen)] * len(seeds)
            return
        preprocessor = policy.preprocessor.fitted_to(name, vec_env)
        preprocessor.action_repeat = 1
        agents = [Agent(replace(policy, preprocessor=preprocessor)) for _ in seeds]
        for agent, seed in zip(agents, seeds.tolist(), strict=True):
            agent.reset(seed)
        self._functions = [agent.act for agent in agents]

    def note(self, slots: Array, raw: Observations) -> None:
        self._raw.update(zip(slots.tolist(), raw, strict=True))

    def regroup(self, kept: Array, new: Sequence[Array], order: Array) -> None:
        pass

    def executed(self, actions: Array) -> None:
        pass

    def act(self, observations: Columns) -> tuple[Array, Extras]:
        live = self._slots.live.tolist()
        pairs = zip(live, observations.get("mask", [None] * len(live)), strict=True)
        chosen = [self._functions[slot](self._raw[slot], mask) for slot, mask in pairs]
        return self._codec.encode(chosen), {}
