"""The strategies with a step size for each weight, after David Ha's estool."""

from typing import ClassVar, TypeVar

import numpy as np

from reverie.core.arrays import Array
from reverie.search.settings import StrategyName, decayed
from reverie.search.strategy import Search, Strategy


class DiagonalSearch(Search):
    spread: Array


class GradientSearch(DiagonalSearch):
    gradient: Array  # Adam's moments
    gradient_square: Array


class GeneticSearch(DiagonalSearch):
    parents: Array


D = TypeVar("D", bound=DiagonalSearch)


class _Diagonal(Strategy[D]):
    def _initial(self, mean: Array, step_size: float) -> DiagonalSearch:
        spread = np.full(len(mean), float(step_size))
        return DiagonalSearch(
            mean=np.array(mean, float), step_size=step_size, generation=0, spread=spread
        )

    def ask(self, search: D, population: int, random: np.random.Generator) -> Array:
        return search["mean"] + search["spread"] * self._noise(search, population, random)

    def _best(self, candidates: Array, fitness: Array) -> Array:
        return candidates[np.argsort(-fitness, kind="stable")[: self._parents(len(fitness))]]

    def _next(self, search: D, mean: Array, spread: Array) -> DiagonalSearch:
        settings, generation = self.settings, search["generation"] + 1
        spread = np.maximum(spread * settings.step_decay, np.minimum(spread, settings.step_floor))
        return DiagonalSearch(
            mean=mean, step_size=float(spread.mean()), generation=generation, spread=spread
        )

    def _adapted_spread(self, search: D, candidates: Array, fitness: Array) -> Array:
        """PEPG's rule (Sehnke et al., 2010): widen where the far candidates did better."""
        settings, population, spread = self.settings, len(fitness), search["spread"]
        baseline = fitness[-1] if self.mirrored and population % 2 else fitness.mean()
        unit = 1 if settings.rank_shaping else fitness.std() + 1e-12
        excess = (candidates - search["mean"]) ** 2 - spread**2
        gradient = (fitness - baseline) @ excess / (2 * population * unit * spread)
        limit = settings.step_change * spread
        return spread + np.clip(settings.step_rate * gradient, -limit, limit)


class SimpleES(_Diagonal[DiagonalSearch]):
    """Moves the mean to that of the best candidates."""

    name: ClassVar[StrategyName] = "simple-es"
    MIRRORED = True

    def init(self, mean: Array, step_size: float) -> DiagonalSearch:
        return self._initial(mean, step_size)

    def tell(self, search: DiagonalSearch, candidates: Array, scores: Array) -> DiagonalSearch:
        fitness = self._fitness(candidates, scores)
        mean = self._best(candidates, fitness).mean(axis=0)
        return self._next(search, mean, self._adapted_spread(search, candidates, fitness))

    def moved_to(self, search: DiagonalSearch, point: Array) -> DiagonalSearch:
        return {**search, "mean": point}


class OpenES(_Diagonal[GradientSearch]):
    """Follows the estimated gradient with Adam (Salimans et al., 2017)."""

    name: ClassVar[StrategyName] = "open-es"
    MIRRORED = True
    ADAPTS_SPREAD: ClassVar[bool] = False

    def init(self, mean: Array, step_size: float) -> GradientSearch:
        zeros = np.zeros(len(mean))
        return {**self._initial(mean, step_size), "gradient": zeros, "gradient_square": zeros}

    def tell(self, search: GradientSearch, candidates: Array, scores: Array) -> GradientSearch:
        settings, steps = self.settings, search["generation"] + 1
        fitness, offsets = self._fitness(candidates, scores), candidates - search["mean"]
        advantage = (fitness - fitness.mean()) / (fitness.std() + 1e-12)
        gradient = advantage @ offsets / (len(fitness) * search["spread"].mean())
        first = settings.beta1 * search["gradient"] + (1 - settings.beta1) * gradient
        second = settings.beta2 * search["gradient_square"] + (1 - settings.beta2) * gradient**2
        rate = decayed(settings.learning_rate, settings.rate_decay, settings.rate_floor, steps - 1)
        scale = np.sqrt(second / (1 - settings.beta2**steps)) + 1e-8
        mean = search["mean"] + rate * first / (1 - settings.beta1**steps) / scale
        spread = search["spread"]
        if self.ADAPTS_SPREAD:
            spread = self._adapted_spread(search, candidates, fitness)
        return {**self._next(search, mean, spread), "gradient": first, "gradient_square": second}

    def moved_to(self, search: GradientSearch, point: Array) -> GradientSearch:
        return {**search, "mean": point, "gradient": 0 * search["gradient"]}


class PEPG(OpenES):
    """Follows the gradient as `OpenES` does, and adapts each weight's step size too."""

    name = "pepg"
    ADAPTS_SPREAD = True


class SimpleGA(_Diagonal[GeneticSearch]):
    """Children are noisy crosses of the best. It recommends the best candidate."""

    name = "simple-ga"

    def init(self, mean: Array, step_size: float) -> GeneticSearch:
        first = self._initial(mean, step_size)
        return {**first, "parents": first["mean"][None]}

    def ask(self, search: GeneticSearch, population: int, random: np.random.Generator) -> Array:
        noise, parents = self._noise(search, population, random), search["parents"]
        mothers, fathers = parents[random.integers(len(parents), size=(2, population))]
        crossed = np.where(random.random(noise.shape) < 0.5, mothers, fathers)
        children = crossed[self.pairs(population)] + search["spread"] * noise
        # Parents earn their place again, so that a lucky score does not keep one for ever.
        kept = parents[: population // 2 if self.settings.keep_parents else 0]
        return np.vstack([children[: population - len(kept)], kept])

    def tell(self, search: GeneticSearch, candidates: Array, scores: Array) -> GeneticSearch:
        parents = self._best(candidates, self._fitness(candidates, scores))
        return {**self._next(search, parents[0], search["spread"]), "parents": parents}

    def moved_to(self, search: GeneticSearch, point: Array) -> GeneticSearch:
        return {**search, "mean": point, "parents": point[None]}
