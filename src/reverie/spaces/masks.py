"""Action masks: which of its discrete actions an environment allows now."""

import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from reverie.core.arrays import AnySpace, Array
from reverie.core.errors import InputError
from reverie.spaces.actions import ActionCodec

KEY, _METHOD = "action_mask", "action_masks"

MaskMethod = Callable[..., Any] | None


def method_of(env: object) -> MaskMethod:
    """The environment's `action_masks` method, found through any wrappers."""
    if isinstance(env, gymnasium.Env):
        found = env.get_wrapper_attr(_METHOD) if env.has_wrapper_attr(_METHOD) else None
    else:
        found = getattr(env, _METHOD, None)
    return found if callable(found) else None


def is_observed(space: AnySpace) -> bool:
    return isinstance(space, spaces.Dict) and KEY in space.spaces


class MaskCodec:
    """Encodes an environment's action masks, which cover only its choices and switches.

    An encoded mask has an entry for each of the action vector's, true where that may be set.
    """

    def __init__(self, actions: ActionCodec) -> None:
        self._actions, self._discrete = actions, ~actions.layout.continuous()
        self.size = int(self._discrete.sum())

    def find(self, observation: object, info: object, method: MaskMethod = None) -> Array | None:
        """The encoded mask from the observation, or else from `info`, or else from the method."""
        if not self.size:
            return None
        for source in observation, info:
            if isinstance(source, Mapping) and source.get(KEY) is not None:
                return self.encode(source[KEY])
        return None if method is None or (mask := method()) is None else self.encode(mask)

    def find_for(self, agent: object, seen: Any, infos: object, method: MaskMethod) -> Array | None:
        """`find` for one agent of a team. The method takes the agent, or returns masks by agent."""

        def by_method() -> object:
            if method is None or inspect.signature(method).parameters:
                return method and method(agent)
            return found.get(agent) if isinstance(found := method(), Mapping) else found

        info = infos.get(agent) if isinstance(infos, Mapping) else None
        return self.find(seen.get(agent), info, by_method)

    def encode(self, mask: object) -> Array:
        try:
            values = np.concatenate([*_leaves(mask, self._actions.space)], dtype=float)
        except (LookupError, TypeError, ValueError):
            values = np.zeros(0)
        if len(values) == len(self._discrete):
            values = values[self._discrete]
        if len(values) != self.size or not self.size or (values * values != values).any():
            raise InputError(
                f"An action mask for {self._actions.space} must have {self.size} entries, each 1 "
                f"for an allowed action or 0 for another. It was {str(mask)[:100]}. If "
                f"{KEY} or {_METHOD} means something else in your environment, rename it."
            )
        return self.expanded(values != 0)

    def expanded(self, allowed: Array, xp: ModuleType = np) -> Array:
        """Encode a flat mask without checking it. With JAX as `xp` it can be traced.

        Where no choice is allowed, as for an agent that is out of the game, any is.
        """
        pieces, at = [], 0
        for _, part in self._actions.layout.split():
            if part.kind == "range":
                pieces.append(np.ones(part.size, bool))
                continue
            edges = itertools.accumulate(part.groups or [part.size], initial=at)
            for start, at in itertools.pairwise(edges):
                group = allowed[start:at]
                pieces.append(group | ~group.any() if part.groups else group)
        return xp.concatenate(pieces)

    def forbids(self, mask: Array | None, action: object) -> bool:
        """Whether an encoded mask rules out an action, given as the environment takes it."""
        if mask is None:
            return False
        [vector] = self._actions.encode([action])
        return bool(vector[~mask[: len(vector)]].any())

    def sample(self, mask: Array | None) -> Any:
        """An allowed action, drawn with the space's own generator."""
        actions = self._actions
        if mask is None:
            return actions.space.sample()
        scores = np.where(mask, actions.space.np_random.random(len(mask)), -1)
        return actions.native(actions.decode(actions.nearest(scores)[None])[0])


def _leaves(mask: Any, space: AnySpace) -> Iterator[Array]:
    """A mask may be one array, or have parts as `Space.sample` takes them."""
    if isinstance(mask, Mapping) and isinstance(space, spaces.Dict):
        for key, part in space.items():
            yield from _leaves(mask.get(key), part)
    elif isinstance(mask, tuple | list) and not all(map(np.isscalar, mask)):
        for part in mask:
            yield from _leaves(part, space)
    elif mask is not None:
        yield np.ravel(mask)


def padded(mask: Array | None, size: int) -> Array:
    """Extend a mask with allowed entries, to the size of a team's common action vector."""
    whole = np.ones(size, bool)
    if mask is not None:
        whole[: len(mask)] = mask
    return whole
