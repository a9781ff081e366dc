"""What the training loop needs from a method, and what it gives one to work with."""

import math
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from reverie.agents.policy import PolicyBundle
from reverie.core import registry
from reverie.core.arrays import Array, Columns
from reverie.data.logs.log import Log
from reverie.data.replay_buffer import ReplayBuffer
from reverie.engines import Engine
from reverie.envs.probe.game_rules import Rules
from reverie.methods.common.config import RunConfig
from reverie.rollouts.runner import RolloutRunner
from reverie.rollouts.spec import RolloutResult
from reverie.spaces.preprocessor import Preprocessor
from reverie.storage.episodes import ShardStore
from reverie.storage.events import Histogram
from reverie.storage.logs import Row

S = TypeVar("S")

_SHORTEST_EPISODE = 10  # decisions, to which a small budget may cut one


@dataclass(frozen=True)
class RunContext:
    preprocessor: Preprocessor
    step_limit: int
    engine: Engine
    accelerated: Engine  # for gradients and dreams: `engine`, or the learner's own process
    runner: RolloutRunner
    store: ShardStore
    logs: Mapping[str, Log] = field(default_factory=dict)  # those that `data` names
    rules: Rules = field(default_factory=Rules)


class StepLog(NamedTuple):
    """What an iteration, or a part of one, adds to the run's logs."""

    metrics: dict[str, float]
    env_steps: int = 0
    notes: tuple[str, ...] = ()  # shown to the user
    tables: Mapping[str, Sequence[Row]] = MappingProxyType({})  # rows for the CSVs
    histograms: Mapping[str, Histogram] = MappingProxyType({})  # for TensorBoard
    warnings: Mapping[str, str] = MappingProxyType({})  # kept for the report, by topic. "" clears.

    def joined(self, other: "StepLog") -> "StepLog":
        return StepLog(
            self.metrics | other.metrics,
            self.env_steps + other.env_steps,
            self.notes + other.notes,
            {
                name: [*self.tables.get(name, ()), *other.tables.get(name, ())]
                for name in (*self.tables, *other.tables)
            },
            {**self.histograms, **other.histograms},
            {**self.warnings, **other.warnings},
        )


class Demand(NamedTuple):
    """What an iteration plays in the real environment, for planning a budget of steps."""

    episodes: int = 0  # whole ones
    decisions: int = 0  # in segments
    fewest_decisions: int = 0  # to which those may be shortened
    share: float = 1  # the most of the whole budget that it may take
    endless: bool = False  # it is past the last stage, and neither it nor a later one plays

    def least(self, step_limit: int, repeat: int) -> int:
        """Return the steps without which it is of no use."""
        shortest = min(_SHORTEST_EPISODE, math.ceil(step_limit / repeat))
        return (self.fewest_decisions + self.episodes * shortest) * repeat


class Method(ABC, Generic[S]):
    """It is made from its config and a context, and keeps nothing between calls.

    All that changes is in its state `S`, a tree.
    """

    context: RunContext
    DIVERGED: ClassVar[Mapping[str, float]] = {}  # for some metrics, a finite value that shows it
    HELD_OUT: ClassVar[str] = ""  # what an evaluation without an environment gives the negative of

    @abstractmethod
    def init(self) -> S: ...

    @abstractmethod
    def step(self, state: S, iteration: int) -> tuple[S, StepLog]:
        """Do one iteration, counted from 1. It may be abandoned, so `state` must stay as it is."""

    @abstractmethod
    def stage(self, iteration: int) -> str:
        """Say what that iteration does, in a few words."""

    @abstractmethod
    def agent(self, state: S) -> PolicyBundle:
        """Return the agent as it stands. There is one from the start, however poor."""

    def players(self, state: S) -> list[PolicyBundle]:
        """Return the agents that will play, for hardware to compile before its first reset."""
        return [self.agent(state)]

    def first_useful_iteration(self) -> int:
        """Before it, nothing that chooses actions has been trained."""
        return 1

    def shards(self, state: S) -> list[str]:
        """Name the stored episodes that this state relies on."""
        return []

    def first_observations(self, state: S) -> Columns:
        """Return the observations with which the dreams of `agent.model` begin."""
        buffer = ReplayBuffer(self.context.store, self.shards(state))
        return buffer.first_observations(self.context.preprocessor.observations.image_shape)

    def without(self, state: S, lost: Collection[str], iteration: int) -> S | None:
        """Remove lost shards from the state, or return None if too few would be left."""
        return None

    def demand(self, iteration: int) -> Demand:
        """`context.runner` keeps to the budget whatever this says, and cuts what does not fit."""
        return Demand(episodes=1)

    def games(self, state: S) -> int:
        """Count the episodes that an evaluation plays on each seed, with those of `on_eval`."""
        return 1

    def evaluate(self, state: S, seeds: Array) -> RolloutResult:
        """Play the agent on held-out seeds."""
        return self.context.runner.collect_episodes(self.as_scored(self.agent(state)), seeds)

    def as_scored(self, agent: PolicyBundle) -> PolicyBundle:
        """Add the agent's opponent, if it needs one."""
        return agent

    def on_eval(self, state: S, result: RolloutResult) -> tuple[S, StepLog]:
        """Let the method take in an evaluation.

        A metric `rating` chooses the best agent in place of the score.
        """
        return state, StepLog({})


AnyMethod = Method[Any]


def build_method(config: RunConfig, context: RunContext) -> AnyMethod:
    return pkgutil.resolve_name(registry.METHODS[config.method].method)(config, context)
