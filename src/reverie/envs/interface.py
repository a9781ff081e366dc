"""Everything that stands between an environment and a policy."""

from typing import Any

from gymnasium import Space

from reverie.arrays import Tree
from reverie.envs import spaces
from reverie.envs.actions import ActionCodec
from reverie.envs.observations import ObservationCodec, ObservationSettings
from reverie.errors import InputError


class Interface:
    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        settings: ObservationSettings,
        action_repeat: int,
    ) -> None:
        self.observations = ObservationCodec(observation_space, settings)
        self.actions = ActionCodec(action_space)
        self.action_repeat = action_repeat

    def fitted_to(
        self, name: str, observation_space: Space[Any], action_space: Space[Any]
    ) -> "Interface":
        """The same interface for another environment, whose images may differ in size."""
        ours = self.observations
        other = Interface(observation_space, action_space, ours.settings, self.action_repeat)
        theirs = other.observations
        if (theirs.channels, theirs.vector_size) != (ours.channels, ours.vector_size):
            raise InputError(f"The agent observes {ours}, but {name} gives {theirs}.")
        if other.actions.layout != self.actions.layout:
            raise InputError(
                f"The agent acts in {self.actions.space}, but {name} expects {action_space}."
            )
        return other

    def describe(self) -> Tree:
        return {
            "observation_space": spaces.describe(self.observations.space),
            "action_space": spaces.describe(self.actions.space),
            "observation": self.observations.settings.model_dump(mode="json"),
            "action_repeat": self.action_repeat,
        }

    @classmethod
    def rebuild(cls, tree: Tree) -> "Interface":
        return cls(
            spaces.rebuild(tree["observation_space"]),
            spaces.rebuild(tree["action_space"]),
            ObservationSettings.model_validate(tree["observation"]),
            int(tree["action_repeat"]),
        )
