"""Six evolution strategies behind one ask/tell interface. All maximise, and none changes its input.

A search is a tree with at least `mean`, the parameters that it recommends, and `step_size`.
The four besides CMA-ES follow David Ha's estool. They are NumPy in float64, because a strategy
runs in the coordinating process, where JAX's sums would depend on the number of cores.
"""

import numpy as np

from reverie.arrays import Array, Tree
from reverie.errors import InputError
from reverie.search import cma_es
from reverie.search.settings import StrategySettings, decayed

_FULL_BY_DEFAULT, _FULL_AT_MOST = 2_000, 10_000  # parameters with a full covariance
_MOMENTA = ("step_path", "covariance_path", "gradient")


class Strategy:
    def __init__(self, settings: StrategySettings, parameters: int) -> None:
        self._settings = settings
        self.name = settings.strategy or ("cma" if parameters <= _FULL_BY_DEFAULT else "sep-cma")
        self._is_cma = self.name in ("cma", "sep-cma")
        by_default = self.name in ("pepg", "open-es", "simple-es")
        self.mirrored = by_default if settings.mirrored is None else settings.mirrored
        if self.name == "cma" and parameters > _FULL_AT_MOST:
            raise InputError(
                f"CMA-ES on {parameters:,} parameters needs {8 * parameters**2 / 1e9:,.1f} GB for "
                f"each copy of its covariance. The limit is {_FULL_AT_MOST:,} parameters. Choose "
                "a diagonal strategy, such as sep-cma or pepg, or a smaller network."
            )

    def start(self, mean: Array, step_size: float) -> Tree:
        if self._is_cma:
            return cma_es.start(mean, step_size, separable=self.name == "sep-cma")
        mean = np.array(mean, np.float64)
        search = {"mean": mean, "step_size": step_size, "generation": 0}
        search["spread"] = np.full(len(mean), float(step_size))
        if self.name in ("pepg", "open-es"):
            search |= {"gradient": 0 * mean, "gradient_square": 0 * mean}
        return search | ({"parents": mean[None]} if self.name == "simple-ga" else {})

    def pairs(self, population: int) -> Array:
        """A number for each candidate, which its mirror image shares."""
        if not self.mirrored:
            return np.arange(population)
        return np.append(
            np.tile(np.arange(population // 2), 2), [population // 2] * (population % 2)
        ).astype(int)

    def ask(self, search: Tree, population: int, random: np.random.Generator) -> Array:
        """If mirrored, the second half mirrors the first, and an odd one out has no noise."""
        n = len(search["mean"])
        if self.mirrored:
            half = random.standard_normal((population // 2, n))
            noise = np.vstack([half, -half, np.zeros((population % 2, n))])
        else:
            noise = random.standard_normal((population, n))
        if self._is_cma:
            return cma_es.ask(search, noise)
        if self.name != "simple-ga":
            return search["mean"] + search["spread"] * noise
        parents = search["parents"]
        mothers, fathers = parents[random.integers(len(parents), size=(2, population))]
        crossed = np.where(random.random((population, n)) < 0.5, mothers, fathers)
        children = crossed[self.pairs(population)] + search["spread"] * noise
        # Parents earn their place again, so that a lucky score does not keep one for ever.
        kept = parents[: population // 2 if self._settings.keep_parents else 0]
        return np.vstack([children[: population - len(kept)], kept])

    def tell(self, search: Tree, candidates: Array, scores: Array) -> Tree:
        """The population may differ from call to call."""
        settings = self._settings
        fitness = _centred_ranks(scores) if settings.rank_shaping else scores
        fitness = fitness - settings.weight_decay * np.square(candidates).mean(axis=1)
        share = settings.parent_share or (0.5 if self._is_cma else 0.1)
        count = max(int(len(candidates) * share), 1)
        if self._is_cma:
            return cma_es.tell(search, candidates, fitness, count)

        offsets, spread = candidates - search["mean"], search["spread"]
        parents = candidates[np.argsort(-fitness, kind="stable")[:count]]
        if self.name == "simple-ga":
            changes = {"parents": parents, "mean": parents[0]}
        elif self.name == "simple-es":
            changes = {"mean": parents.mean(axis=0)}
        else:
            advantage = (fitness - fitness.mean()) / (fitness.std() + 1e-12)
            changes = self._ascend(search, advantage @ offsets / (len(fitness) * spread.mean()))
        if self.name in ("pepg", "simple-es"):
            spread = self._adapted(spread, offsets, fitness)
        spread = np.maximum(spread * settings.step_decay, np.minimum(spread, settings.step_floor))
        changes |= {"spread": spread, "step_size": float(spread.mean())}
        return search | changes | {"generation": search["generation"] + 1}

    def moved_to(self, search: Tree, point: Array) -> Tree:
        """Carry on from other parameters, with what has been learned of the step sizes."""
        changes = {key: 0 * search[key] for key in _MOMENTA if key in search} | {"mean": point}
        return search | changes | ({"parents": point[None]} if "parents" in search else {})

    def _ascend(self, search: Tree, gradient: Array) -> Tree:
        """A step of Adam."""
        settings, steps = self._settings, search["generation"] + 1
        first = settings.beta1 * search["gradient"] + (1 - settings.beta1) * gradient
        second = settings.beta2 * search["gradient_square"] + (1 - settings.beta2) * gradient**2
        rate = decayed(settings.learning_rate, settings.rate_decay, settings.rate_floor, steps - 1)
        scale = np.sqrt(second / (1 - settings.beta2**steps)) + 1e-8
        mean = search["mean"] + rate * first / (1 - settings.beta1**steps) / scale
        return {"mean": mean, "gradient": first, "gradient_square": second}

    def _adapted(self, spread: Array, offsets: Array, fitness: Array) -> Array:
        """PEPG's rule (Sehnke et al., 2010): widen where the far candidates did better."""
        settings, population = self._settings, len(fitness)
        baseline = fitness[-1] if self.mirrored and population % 2 else fitness.mean()
        unit = 1 if settings.rank_shaping else fitness.std() + 1e-12
        gradient = (
            (fitness - baseline) @ (offsets**2 - spread**2) / (2 * population * unit * spread)
        )
        limit = settings.step_change * spread
        return spread + np.clip(settings.step_rate * gradient, -limit, limit)


def _centred_ranks(scores: Array) -> Array:
    """Equal scores share a rank, so that flat fitness pushes nowhere."""
    _, group, counts = np.unique(scores, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts + 1) / 2)[group] / (len(scores) - 1) - 0.5
