"""What the training loop needs from a method, and what it gives one to work with."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

from reverie.agents.policy import Brain
from reverie.arrays import Array, Tree
from reverie.engines import Engine
from reverie.envs.faults import Situation
from reverie.envs.interface import Interface
from reverie.rollouts.arena import Arena
from reverie.rollouts.player import Played
from reverie.storage.episodes import EpisodeStore
from reverie.storage.events import Histogram


@dataclass(frozen=True)
class Workshop:
    interface: Interface
    step_limit: int
    engine: Engine
    accelerated: Engine  # for gradients and dreams: this process if it has a GPU, else `engine`
    arena: Arena
    store: EpisodeStore


class Report(NamedTuple):
    metrics: dict[str, float]
    env_steps: int = 0
    notes: tuple[str, ...] = ()  # shown to the user
    tables: Mapping[str, Sequence[Mapping[str, Any]]] = MappingProxyType({})  # rows for the CSVs
    histograms: Mapping[str, Histogram] = MappingProxyType({})  # for TensorBoard

    def joined(self, other: "Report") -> "Report":
        return Report(
            self.metrics | other.metrics,
            self.env_steps + other.env_steps,
            self.notes + other.notes,
            {
                name: [*self.tables.get(name, ()), *other.tables.get(name, ())]
                for name in (*self.tables, *other.tables)
            },
            {**self.histograms, **other.histograms},
        )


class Method(ABC):
    """A method keeps nothing between calls: all that changes is in the state, a tree."""

    workshop: Workshop
    situations: Sequence[Situation] = ()  # those that its agent tells apart

    @abstractmethod
    def start(self) -> Tree: ...

    @abstractmethod
    def step(self, state: Tree, iteration: int) -> tuple[Tree, Report]:
        """Do one iteration, counted from 1. It may be abandoned, so `state` must stay as it is."""

    @abstractmethod
    def stage(self, iteration: int) -> str:
        """What that iteration does, in a few words."""

    @abstractmethod
    def agent(self, state: Tree) -> Brain:
        """The agent as it stands. There is one from the start, however poor."""

    def shards(self, state: Tree) -> list[str]:
        """The stored episodes that this state relies on."""
        return []

    def trial(self, state: Tree, seeds: Array) -> Played:
        """A held-out check of the agent."""
        return self.workshop.arena.play(self.agent(state), seeds)

    def review(self, state: Tree, real: Played) -> tuple[Tree, Report]:
        """Whatever the method makes of that check."""
        return state, Report({})
