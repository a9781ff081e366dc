"""Learning from a replay buffer. It needs no environment, and no collector."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from reverie import engines
from reverie.agents.policy import PolicyBundle
from reverie.data.demonstrations import Demonstrations
from reverie.data.sampler import Sampler
from reverie.methods.common.exploration import Strength
from reverie.storage.episodes import Shard

S = TypeVar("S")
Job = Callable[[], Any]
Metrics = dict[str, float]
Streams = Sequence[np.random.Generator]


class Learner(ABC, Generic[S]):
    """All that changes is in its state `S`. It sees each shard once, and then only samples."""

    NEEDS_REWARDS: ClassVar[bool] = True  # in all that the replay buffer holds

    @abstractmethod
    def init(self) -> S:
        """Begin with the weights of `start.agent`, if they fit."""

    def imitating(
        self, state: S, shown: Demonstrations, random: np.random.Generator, engine: engines.Engine
    ) -> tuple[S, Metrics]:
        """Take in the demonstrations, before any shard."""
        return state, {}

    @abstractmethod
    def faded(self, state: S, share: float) -> S:
        """Imitate less as `share` goes from 0 to 1. From -1 to 0, the learner is in pretraining."""

    @abstractmethod
    def with_bonus(self, state: S, strength: Strength | None) -> S:
        """Seek what is new in the next updates, or stop that."""

    @abstractmethod
    def measure(self, state: S, shard: Shard) -> S:
        """Add a new shard to the statistics of the data, and let the weights follow their units."""

    @abstractmethod
    def jobs(self, state: S, sampler: Sampler, streams: Streams) -> list[Job]:
        """Sample, and return one iteration's updates, which may run side by side.

        `streams` are two random generators.
        """

    @abstractmethod
    def with_results(self, state: S, results: list[Any]) -> tuple[S, Metrics]:
        """Take in what those jobs returned."""

    @abstractmethod
    def agent(self, state: S) -> PolicyBundle:
        """Return the agent with the weights as the last update left them."""

    def learn(
        self, state: S, sampler: Sampler, streams: Streams, engine: engines.Engine
    ) -> tuple[S, Metrics]:
        """Do one iteration of updates."""
        jobs = self.jobs(state, sampler, streams)
        return self.with_results(state, engines.run_all(engine, jobs))
