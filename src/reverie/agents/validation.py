"""What an agent file has to satisfy before anything is allocated or traced for it."""

import math
from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import jax
import numpy as np

from reverie.agents.model.world_model import Episodes, step_keys
from reverie.agents.policy import PolicyBundle
from reverie.agents.protocols import HasModel
from reverie.core.arrays import Tree
from reverie.nets.types import Observation
from reverie.spaces.actions import ActionLayout
from reverie.spaces.preprocessor import Preprocessor

_LARGEST_SIZE, _LONGEST_LIST, _MOST_ARRAYS = 2**24, 2**16, 2**13


@runtime_checkable
class ChecksItself(Protocol):
    def check(self, parameters: Tree) -> None:
        """Raise `ValueError` if the policy's settings would make its carry too large."""


def check_sizes(policy: object, layouts: Sequence[ActionLayout], name: str = "policy") -> None:
    """Check a policy's fields, as pydantic dumps them. Its settings have bounds of their own."""
    if isinstance(policy, dict):
        actions = policy.get("actions")
        if isinstance(actions, tuple | list) and tuple(actions) not in layouts:
            raise ValueError(f"its actions are {actions}, but its action space needs {layouts[0]}")
        for key in policy.keys() - {"settings"}:
            check_sizes(policy[key], layouts, key)
    elif isinstance(policy, tuple | list):
        if len(policy) > _LONGEST_LIST:
            raise ValueError(f"{name} has {len(policy):,} entries")
        for part in policy:
            check_sizes(part, layouts, name)
    elif (isinstance(policy, int) and not 0 <= policy <= _LARGEST_SIZE) or (
        isinstance(policy, float) and not math.isfinite(policy)
    ):
        raise ValueError(f"{name} is {policy}")


def check_arrays(bundle: PolicyBundle) -> None:
    leaves = jax.tree.leaves(bundle.parameters)
    if len(leaves) + len(jax.tree.leaves((bundle.model, bundle.carry))) > _MOST_ARRAYS:
        raise ValueError(f"it has more than {_MOST_ARRAYS:,} arrays")
    if not all(isinstance(leaf, np.ndarray) and np.isfinite(leaf).all() for leaf in leaves):
        raise ValueError("its parameters are not all arrays of finite numbers")
    if isinstance(bundle.policy, ChecksItself):
        bundle.policy.check(bundle.parameters)


def check_episodes(episodes: Episodes, preprocessor: Preprocessor) -> None:
    if type(episodes.step_limit) is not int or episodes.step_limit < 1:
        raise ValueError(f"its time limit is {episodes.step_limit!r}")
    if starts := dict(episodes.starts):
        [count] = {len(rows) for rows in starts.values()} - {0}
        blank = preprocessor.observations.blank()
        wanted = {key: ((count, *rows.shape[1:]), rows.dtype) for key, rows in blank.items()}
        found = {key: (rows.shape, rows.dtype) for key, rows in starts.items()}
        if found != wanted or not all(np.isfinite(rows).all() for rows in starts.values()):
            raise ValueError("its first observations do not fit its space")


def check_shapes(bundle: PolicyBundle) -> None:
    """Trace one step, so that weights which do not fit are found now rather than in mid-episode."""
    policy, seeds, preprocessor = bundle.policy, np.zeros(1, int), bundle.preprocessor
    blank, carry = preprocessor.observations.blank(), bundle.initial_carry(seeds)
    action, after, _ = jax.eval_shape(policy.step, bundle.parameters, carry, blank)
    if action.shape != (1, size := preprocessor.actions.layout.size):
        raise ValueError(f"its policy gives {action.shape[1:]} outputs for {size} actions")
    if not _shapes(after) == _shapes(carry) == _shapes(policy.initial_carry(seeds)):
        raise ValueError("its memory does not fit its policy")
    if bundle.model is not None and isinstance(policy, HasModel):
        model = policy.world_model

        def imagine(weights: object, action: jax.Array) -> Observation:
            first, keys = model.observe(weights, blank), step_keys(seeds, 0)
            return model.decode(weights, model.imagine(weights, first, action, keys).state)

        decoded = jax.eval_shape(imagine, bundle.model, action)
        if _shapes(decoded) != _shapes(blank):
            raise ValueError("its model does not fit its observations")


def _shapes(tree: object) -> object:
    return jax.tree.map(lambda leaf: leaf.shape, tree)
