"""Everything that stands between an environment and a policy."""

import copy
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from reverie.core.arrays import AnySpace, Tree
from reverie.core.errors import InputError
from reverie.spaces import column_names, space_trees
from reverie.spaces.action_history import ActionHistory
from reverie.spaces.action_limits import NO_LIMITS, ActionLimits, LimitSettings
from reverie.spaces.actions import ActionCodec, ActionLayout
from reverie.spaces.agent_spaces import AgentSpaces
from reverie.spaces.observation_settings import ObservationSettings
from reverie.spaces.observations import ObservationCodec
from reverie.spaces.readings import READINGS, Reading, declared


class HasSpaces(Protocol):
    @property
    def observation_space(self) -> AnySpace: ...

    @property
    def action_space(self) -> AnySpace: ...

    @property
    def team(self) -> AgentSpaces | None: ...


class Spaces(NamedTuple):
    observation_space: AnySpace
    action_space: AnySpace
    team: AgentSpaces | None = None


class Preprocessor:
    def __init__(
        self,
        observation_space: AnySpace,
        action_space: AnySpace,
        settings: ObservationSettings,
        action_repeat: int,
        team: AgentSpaces | None = None,
        readings: Sequence[Reading] | None = None,
        masked: bool = False,
        limits: LimitSettings = NO_LIMITS,
    ) -> None:
        """`masked` says that the environment of training had an action mask."""
        self.actions = ActionCodec(action_space)
        observed = settings.last_actions * self.actions.layout.size
        self.observations = ObservationCodec(observation_space, settings, readings, observed)
        self.action_repeat, self.team, self.masked = action_repeat, team, masked
        self.history = self._history_under(limits)
        self.period: float | None = None  # seconds between decisions, in its logs or on hardware
        self.columns: tuple[str, ...] = ()  # the logs' observation columns, if they gave the space

    def _history_under(self, settings: LimitSettings) -> ActionHistory:
        limits = ActionLimits(self.actions.bounds, settings)
        limits.require_possible(self.actions.layout)
        history = ActionHistory(limits, self.observations.settings.last_actions)
        if self.team and history.size:
            raise InputError(
                "limits and observation.last_actions need an environment of one agent."
            )
        return history

    @property
    def limits(self) -> LimitSettings:
        return self.history.limits.settings

    def with_limits(self, limits: LimitSettings) -> "Preprocessor":
        other = copy.copy(self)
        other.history = self._history_under(limits)
        return other

    def fitted_to(self, name: str, env: HasSpaces, who: str = "The agent") -> "Preprocessor":
        """Adapt it to another environment, whose images and team may differ in size."""
        ours = self.observations
        same_spaces = (env.observation_space, env.action_space) == (ours.space, self.actions.space)
        if same_spaces and not (env.team or self.team):
            return copy.copy(self)
        plain = ours.with_offset(0 * ours.offset).readings if ours.offset.any() else ours.readings
        readings = None if plain == declared(ours.space) else plain
        spaces = column_names.in_order_of(self.columns, env.observation_space), env.action_space
        repeat, masked, limits = self.action_repeat, self.masked, self.limits
        other = Preprocessor(*spaces, ours.settings, repeat, env.team, readings, masked, limits)
        other.period, theirs = self.period, other.observations
        if (theirs.channels, theirs.vector_size) != (ours.channels, ours.vector_size):
            raise InputError(f"{who} observes {ours}, but {name} gives {theirs}.")
        if other._layouts != self._layouts:
            mine, wanted = (
                side.team.action_spaces if side.team and not side.team.alike else side.actions.space
                for side in (self, other)
            )
            raise InputError(f"{who} acts in {mine}, but {name} expects {wanted}.")
        if ours.offset.any():
            other.observations = theirs.with_offset(ours.offset)
        return other

    @property
    def spaces(self) -> Spaces:
        return Spaces(self.observations.space, self.actions.space, self.team)

    @property
    def agents(self) -> int:
        return len(self.team.names) if self.team else 1

    @property
    def action_layouts(self) -> list[ActionLayout]:
        """Every action layout that one of the agent's networks may have."""
        return [self.actions.layout, *(self.team.layouts if self.team else ())]

    @property
    def _layouts(self) -> object:
        return self.team.layouts if self.team and not self.team.alike else self.actions.layout

    def describe(self) -> Tree:
        optional = {"masked": self.masked, "period": self.period, "columns": list(self.columns)}
        limits = self.limits.model_dump(mode="json", exclude_defaults=True)
        return {
            "observation_space": space_trees.describe(self.observations.space),
            "action_space": space_trees.describe(self.actions.space),
            "observation": self.observations.settings.model_dump(mode="json"),
            "readings": [reading.model_dump(mode="json") for reading in self.observations.readings],
            "action_repeat": self.action_repeat,
            "team": self.team and self.team.describe(),
        } | {key: value for key, value in (optional | {"limits": limits}).items() if value}

    @classmethod
    def rebuild(cls, tree: Tree) -> "Preprocessor":
        space_trees.check_size([tree["observation_space"], tree["action_space"], tree["team"]])
        if type(tree["action_repeat"]) is not int or not 1 <= tree["action_repeat"] <= 10**6:
            raise ValueError(f"action_repeat is {tree['action_repeat']!r}")
        rebuilt = cls(
            space_trees.rebuild(tree["observation_space"]),
            space_trees.rebuild(tree["action_space"]),
            ObservationSettings.model_validate(tree["observation"]),
            tree["action_repeat"],
            AgentSpaces.rebuild(tree["team"]) if tree["team"] else None,
            READINGS.validate_python(tree["readings"]),
            tree.get("masked") is True,
            LimitSettings.model_validate(tree.get("limits", {})),
        )
        rebuilt.period = float(tree["period"]) if "period" in tree else None
        rebuilt.columns = tuple(map(str, tree.get("columns", ())))
        return rebuilt


def agents_per_env(env: HasSpaces) -> int:
    return len(env.team.names) if env.team else 1
