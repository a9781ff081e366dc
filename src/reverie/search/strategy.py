"""The ask and tell interface of every evolution strategy. All maximise, and none changes its input.

They are NumPy in float64, because a strategy runs in the coordinating process, where JAX's sums
would depend on the number of cores.
"""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Generic, TypedDict, TypeVar

import numpy as np

from reverie.core.arrays import Array
from reverie.search.settings import StrategyName, StrategySettings


class Search(TypedDict):
    mean: Array  # the parameters that it recommends
    step_size: float
    generation: int


S = TypeVar("S", bound=Search)


class Strategy(ABC, Generic[S]):
    """An evolution strategy. The size of the population may differ from call to call."""

    name: ClassVar[StrategyName]
    # Defaults, which the settings `mirrored` and `parent_share` override.
    MIRRORED: ClassVar[bool] = False
    PARENT_SHARE: ClassVar[float] = 0.1

    def __init__(self, settings: StrategySettings) -> None:
        self.settings = settings
        self.mirrored = self.MIRRORED if settings.mirrored is None else settings.mirrored

    @abstractmethod
    def init(self, mean: Array, step_size: float) -> S: ...

    @abstractmethod
    def ask(self, search: S, population: int, random: np.random.Generator) -> Array:
        """Draw candidates, as (population, parameters)."""

    @abstractmethod
    def tell(self, search: S, candidates: Array, scores: Array) -> S:
        """Update the search from those candidates and their scores, which are (population,)."""

    @abstractmethod
    def moved_to(self, search: S, point: Array) -> S:
        """Carry on from other parameters, with what has been learned of the step sizes."""

    def pairs(self, population: int) -> Array:
        """A number for each candidate, which its mirror image shares."""
        if not self.mirrored:
            return np.arange(population)
        half = population // 2
        return np.append(np.tile(np.arange(half), 2), [half] * (population % 2)).astype(int)

    def _noise(self, search: S, population: int, random: np.random.Generator) -> Array:
        """Standard normal noise. If mirrored, half of it is negated, and an odd one out has 0."""
        size = len(search["mean"])
        if not self.mirrored:
            return random.standard_normal((population, size))
        half = random.standard_normal((population // 2, size))
        return np.vstack([half, -half, np.zeros((population % 2, size))])

    def _fitness(self, candidates: Array, scores: Array) -> Array:
        """Shape the scores. Equal scores share a rank, so that flat fitness pushes nowhere."""
        from scipy.stats import rankdata  # late, as workers import this module and never rank

        if self.settings.rank_shaping:
            scores = (rankdata(scores) - 1) / (len(scores) - 1) - 0.5
        return scores - self.settings.weight_decay * np.square(candidates).mean(axis=1)

    def _parents(self, population: int) -> int:
        return max(int(population * (self.settings.parent_share or self.PARENT_SHARE)), 1)


AnyStrategy = Strategy[Any]
