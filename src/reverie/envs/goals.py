"""Goal environments: those that observe a goal, and can say what any other would have paid."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from reverie.core.arrays import AnySpace, Array
from reverie.spaces.goal_places import ACHIEVED, DESIRED

_CHECKED = 6  # rows of each batch, which are also computed one by one


class GoalError(Exception):
    """Why an environment's `compute_reward` cannot be used."""


def observes_goals(space: AnySpace) -> bool:
    return isinstance(space, spaces.Dict) and {ACHIEVED, DESIRED} <= space.spaces.keys()


def has_goals(env: Any) -> bool:
    return observes_goals(env.observation_space) and env.has_wrapper_attr("compute_reward")


class GoalReward:
    """An environment's `compute_reward`, for rows of flat goals. It is given an empty `info`."""

    def __init__(self, env: Any) -> None:
        if not env.has_wrapper_attr("compute_reward"):
            raise GoalError("the environment has no compute_reward(achieved, desired, info)")
        self._env, self._function = env, env.get_wrapper_attr("compute_reward")
        self._spaces = [env.observation_space[key] for key in (ACHIEVED, DESIRED)]
        is_numbers = all(isinstance(one, spaces.Box | spaces.MultiBinary) for one in self._spaces)
        if not is_numbers or self._spaces[0].shape != self._spaces[1].shape:
            raise GoalError(f"{ACHIEVED} and {DESIRED} are not arrays of numbers of one shape")

    def __call__(self, achieved: Array, desired: Array) -> Array:
        """A batch's result counts only if it agrees with some of its rows' own."""
        achieved, desired = self._native(achieved, desired)

        def each(rows: Array) -> Array:
            return np.array([_one(self._function, achieved[row], desired[row]) for row in rows])

        with contextlib.suppress(Exception):  # of any kind, since it may take no batch
            rewards = np.asarray(self._function(achieved.copy(), desired.copy(), {}), np.float32)
            rewards = rewards.reshape(len(achieved))
            spread = np.linspace(0, len(rewards) - 1, _CHECKED).astype(int)
            gaps = np.square(np.subtract(achieved, desired, dtype=float)).reshape(len(rewards), -1)
            rows = np.append(spread, [rewards.argmin(), rewards.argmax(), gaps.sum(1).argmin()])
            if np.allclose(rewards[rows], each(rows), 1e-4, 1e-6):
                return rewards
        return each(np.arange(len(achieved))).astype(np.float32)

    def ends_at(self, goal: Array) -> bool:
        """Whether `compute_terminated`, if there is one, ends an episode right at the goal."""
        with contextlib.suppress(Exception):  # such as a base class's NotImplementedError
            achieved, desired = self._native(goal[None], goal[None])
            return bool(self._env.get_wrapper_attr("compute_terminated")(*achieved, *desired, {}))
        return False

    def _native(self, *goals: Array) -> list[Array]:
        pairs = zip(goals, self._spaces, strict=True)
        return [rows.reshape(len(rows), *one.shape).astype(one.dtype) for rows, one in pairs]


def _one(function: Callable[..., Any], achieved: Array, desired: Array) -> float:
    try:
        reward = float(np.asarray(function(achieved.copy(), desired.copy(), {})).item())
    except Exception as error:
        raise GoalError(
            f"compute_reward raised {type(error).__name__}: {error}. It must give one number from "
            "the two goals alone, as its info is empty"
        ) from None
    if not np.isfinite(reward):
        raise GoalError(f"compute_reward gave {reward} for {achieved} and {desired}")
    return reward
