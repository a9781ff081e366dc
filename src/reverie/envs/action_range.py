"""`env.action_range`: the part of an action space that an agent is to use."""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from reverie.core.arrays import AnySpace, Array, Env
from reverie.core.errors import InputError
from reverie.spaces.actions import OPEN_SPAN, UNBOUNDED
from reverie.spaces.parts import parts_of

_Side = float | tuple[float, ...]
ActionRange = tuple[_Side, _Side]
"""The low and the high end: of all the continuous actions, or of each in turn."""


def narrow_actions(env: Env, wanted: ActionRange, name: str) -> Env:
    """Narrow the action spaces. Actions keep their units, and reach the environment unchanged."""
    if isinstance(env, gymnasium.Env):
        wrapper: Any = gymnasium.Wrapper(env)
        wrapper.action_space = _narrow_space(env.action_space, wanted, name)
        return wrapper
    by_agent = {
        agent: _narrow_space(env.action_space(agent), wanted, name) for agent in env.possible_agents
    }
    env.action_space = by_agent.__getitem__
    return env


def _bounds(space: AnySpace) -> Array:
    """The low and high bounds of all the space's continuous actions, as (2, actions)."""
    boxes = [part for _, part in parts_of(space) if isinstance(part, spaces.Box)]
    sides = [np.stack([box.low, box.high]).reshape(2, -1) for box in boxes]
    return np.hstack([np.zeros((2, 0)), *sides])


def _narrow_space(space: AnySpace, wanted: ActionRange, name: str) -> AnySpace:
    if not (count := (bounds := _bounds(space)).shape[1]):
        raise InputError(f"env.action_range needs continuous actions, and {name} has {space}.")
    if any(np.ndim(side) and np.size(side) != count for side in wanted):
        raise InputError(f"Each end of env.action_range needs one number, or a list of {count}.")
    low, high = np.maximum(bounds[0], wanted[0]), np.minimum(bounds[1], wanted[1])
    if ((low >= high) & (bounds[0] < bounds[1])).any():
        raise InputError(
            f"env.action_range is [low, high], and {wanted} leaves nothing of {space}."
        )
    if (bounds == [low, high]).all() and ((low > wanted[0]) | (high < wanted[1])).any():
        raise InputError(f"env.action_range can only narrow {space}, and {wanted} does not.")
    sides = iter(zip(low, high, strict=True))

    def rebuilt(part: AnySpace) -> AnySpace:
        if isinstance(part, spaces.Dict):
            return spaces.Dict([(key, rebuilt(child)) for key, child in part.items()])
        if isinstance(part, spaces.Tuple):
            return spaces.Tuple(map(rebuilt, part))
        if not isinstance(part, spaces.Box):
            return part
        ends = np.reshape([next(sides) for _ in range(math.prod(part.shape))], (*part.shape, 2))
        least, most = np.asarray(ends[..., 0], part.dtype), np.asarray(ends[..., 1], part.dtype)
        return spaces.Box(least, most, dtype=part.dtype.type)

    return rebuilt(space)


def findings(*action_spaces: AnySpace) -> list[str]:
    """Warnings about unbounded or very wide spaces that `env.action_range` has not narrowed."""
    bounds = np.hstack([_bounds(space) for space in action_spaces])
    remedy = "set env.action_range = [LOW, HIGH]."
    if (np.abs(bounds) >= UNBOUNDED).any():
        return [
            f"An action has no bound, so it is taken to reach {OPEN_SPAN:g} at most. If useful "
            f"actions are larger or far smaller, {remedy}"
        ]
    if (widths := bounds[1] - bounds[0]).max(initial=0) > 2 * OPEN_SPAN:
        low, high = bounds[:, widths.argmax()]
        return [
            f"An action's bounds, {low:g} to {high:g}, may be far too wide, as training explores "
            f"all of that range. If useful actions lie in a small part of it, {remedy}"
        ]
    return []
