"""Learning from a replay buffer. It needs no environment, and no collector."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from reverie import engines
from reverie.agents.policy import PolicyBundle
from reverie.data.sampler import Sampler
from reverie.storage.episodes import Shard

S = TypeVar("S")
Job = Callable[[], Any]
Metrics = dict[str, float]
Streams = Sequence[np.random.Generator]


class Learner(ABC, Generic[S]):
    """All that changes is in its state `S`. It sees each shard once, and then only samples."""

    @abstractmethod
    def init(self) -> S: ...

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
