"""Everything that stands between an environment and a policy."""

from typing import Protocol

from reverie.arrays import AnySpace, Tree
from reverie.envs import spaces
from reverie.envs.actions import ActionCodec
from reverie.envs.agent_spaces import AgentSpaces
from reverie.envs.observations import ObservationCodec, ObservationSettings
from reverie.errors import InputError


class HasSpaces(Protocol):
    @property
    def observation_space(self) -> AnySpace: ...

    @property
    def action_space(self) -> AnySpace: ...

    @property
    def team(self) -> AgentSpaces | None: ...


class Preprocessor:
    def __init__(
        self,
        observation_space: AnySpace,
        action_space: AnySpace,
        settings: ObservationSettings,
        action_repeat: int,
        team: AgentSpaces | None = None,
    ) -> None:
        self.observations = ObservationCodec(observation_space, settings)
        self.actions = ActionCodec(action_space)
        self.action_repeat, self.team = action_repeat, team

    def fitted_to(self, name: str, env: HasSpaces) -> "Preprocessor":
        """The same for another environment, whose images and team may differ in size."""
        ours = self.observations
        other = Preprocessor(
            env.observation_space, env.action_space, ours.settings, self.action_repeat, env.team
        )
        theirs = other.observations
        if (theirs.channels, theirs.vector_size) != (ours.channels, ours.vector_size):
            raise InputError(f"The agent observes {ours}, but {name} gives {theirs}.")
        if other._layouts != self._layouts:
            mine, wanted = (
                side.team.action_spaces if side.team and not side.team.alike else side.actions.space
                for side in (self, other)
            )
            raise InputError(f"The agent acts in {mine}, but {name} expects {wanted}.")
        return other

    @property
    def agents(self) -> int:
        return len(self.team.names) if self.team else 1

    @property
    def _layouts(self) -> object:
        return self.team.layouts if self.team and not self.team.alike else self.actions.layout

    def describe(self) -> Tree:
        return {
            "observation_space": spaces.describe(self.observations.space),
            "action_space": spaces.describe(self.actions.space),
            "observation": self.observations.settings.model_dump(mode="json"),
            "action_repeat": self.action_repeat,
            "team": self.team and self.team.describe(),
        }

    @classmethod
    def rebuild(cls, tree: Tree) -> "Preprocessor":
        return cls(
            spaces.rebuild(tree["observation_space"]),
            spaces.rebuild(tree["action_space"]),
            ObservationSettings.model_validate(tree["observation"]),
            int(tree["action_repeat"]),
            AgentSpaces.rebuild(tree["team"]) if tree.get("team") else None,
        )


def agents_per_env(env: HasSpaces) -> int:
    return len(env.team.names) if env.team else 1
