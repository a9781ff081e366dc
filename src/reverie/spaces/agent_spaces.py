"""The agents of a PettingZoo environment, behind one observation space and one action space."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, flatdim, flatten, unflatten

from reverie.core.arrays import AnySpace, Array, Tree
from reverie.core.errors import InputError
from reverie.spaces import space_trees
from reverie.spaces.actions import ActionCodec
from reverie.spaces.masks import MaskCodec


class AgentSpaces:
    """Where agents' spaces differ, the common one is a vector as long as the longest of them."""

    def __init__(
        self,
        names: Sequence[object],
        observation_spaces: Sequence[AnySpace],
        action_spaces: Sequence[AnySpace],
    ) -> None:
        self.names = tuple(map(str, names))
        self.observation_spaces, self.action_spaces = observation_spaces, action_spaces
        self.codecs = [ActionCodec(space) for space in action_spaces]
        self.layouts = tuple(codec.layout for codec in self.codecs)
        self.masks = [MaskCodec(codec) for codec in self.codecs]
        self._see_alike = all(space == observation_spaces[0] for space in observation_spaces)
        self._act_alike = all(space == action_spaces[0] for space in action_spaces)
        self.alike = self._see_alike and self._act_alike
        self.observation_space, self.action_space = observation_spaces[0], action_spaces[0]
        if not self._see_alike:
            self.observation_space = Box(-np.inf, np.inf, (max(map(flatdim, observation_spaces)),))
        if not self._act_alike:
            self.action_space = Box(-1, 1, (max(layout.size for layout in self.layouts),))

    def common_observation(self, agent: int, observation: object) -> object:
        """An agent's observation, in the common space."""
        if self._see_alike:
            return observation
        space, common = self.observation_spaces[agent], np.zeros(flatdim(self.observation_space))
        try:
            size = flatdim(space)
            common[:size] = np.asarray(flatten(space, observation)).reshape(size)
        except (LookupError, TypeError, ValueError):
            raise InputError(f"The observation of {self.names[agent]} is not in {space}.") from None
        return common

    def own_observation(self, agent: int, common: Any) -> object:
        """The inverse of `common_observation`."""
        space = self.observation_spaces[agent]
        return common if self._see_alike else unflatten(space, common[: flatdim(space)])

    def agent_action(self, agent: int, action: Array) -> Array:
        """An action of the common space, as that agent takes it."""
        if self._act_alike:
            return self.codecs[0].native(action)
        codec = self.codecs[agent]
        return codec.native(codec.decode(codec.nearest(action[: codec.layout.size])[None])[0])

    def describe(self) -> Tree:
        agents = zip(self.names, self.observation_spaces, self.action_spaces, strict=True)
        return [
            [name, space_trees.describe(observed), space_trees.describe(acted)]
            for name, observed, acted in agents
        ]

    @classmethod
    def rebuild(cls, tree: Tree) -> "AgentSpaces":
        names, observed, acted = zip(*tree, strict=True)
        return cls(
            names, list(map(space_trees.rebuild, observed)), list(map(space_trees.rebuild, acted))
        )
