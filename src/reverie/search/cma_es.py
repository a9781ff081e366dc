"""CMA-ES with active covariance updates, after Hansen's tutorial (arXiv:1604.00772).

It is written here, in float64, because the libraries either keep their state only as a pickle or
decompose the covariance in every generation. The separable form (Ros and Hansen, 2008) keeps only
the diagonal, and learns it faster.
"""

import math
from typing import ClassVar, NamedTuple

import numpy as np

from reverie.core.arrays import Array
from reverie.search.settings import StrategyName
from reverie.search.strategy import Search, Strategy

_LARGE = 600
_STEP_SIZES = 1e-30, 1e6  # a converged or a flat search would otherwise reach 0 or infinity


class CMASearch(Search):
    covariance: Array  # only its diagonal, if separable
    axes: Array | None  # eigenvectors of a full covariance, as of its last decomposition
    scales: Array  # the square roots of its eigenvalues
    step_path: Array
    covariance_path: Array
    decomposed_at: int


class _Rates(NamedTuple):
    weights: Array  # by rank: positive for the parents and summing to 1, negative for the rest
    mu_eff: float
    c_sigma: float
    d_sigma: float
    c_c: float
    c_1: float
    c_mu: float


def _rates(n: int, population: int, parents: int, separable: bool) -> _Rates:
    raw = math.log(parents + 0.5) - np.log(np.arange(1, population + 1))
    good, bad = raw[:parents], raw[parents:]
    mu_eff, mu_eff_bad = (part.sum() ** 2 / np.square(part).sum() for part in (good, bad))
    c_sigma = (mu_eff + 2) / (n + mu_eff + 5)
    d_sigma = 1 + 2 * max(0, math.sqrt((mu_eff - 1) / (n + 1)) - 1) + c_sigma
    if n >= _LARGE:  # at the tutorial's rates, the step size would trail by hundreds of generations
        c_sigma, d_sigma = max(c_sigma, 1 / (1 + math.sqrt(n / mu_eff))), d_sigma / 2
    c_c = (4 + mu_eff / n) / (n + 4 + 2 * mu_eff / n)
    speed_up = (n + 2) / 3 if separable else 1
    c_1 = speed_up * 2 / ((n + 1.3) ** 2 + mu_eff)
    c_mu = min(1 - c_1, speed_up * 2 * (0.25 + mu_eff + 1 / mu_eff - 2) / ((n + 2) ** 2 + mu_eff))
    # The negative weights' total is limited so that the covariance stays positive definite.
    bad_total = min(
        1 + c_1 / c_mu, 1 + 2 * mu_eff_bad / (mu_eff + 2), (1 - c_1 - c_mu) / (n * c_mu)
    )
    weights = np.concatenate([good / good.sum(), -bad_total * bad / bad.sum()])
    return _Rates(weights, mu_eff, c_sigma, d_sigma, c_c, c_1, c_mu)


def _update(search: CMASearch, candidates: Array, fitness: Array, parents: int) -> CMASearch:
    """Update the mean, covariance and step size. `candidates` is (population, n)."""
    population, n = candidates.shape
    generation, axes, scales = search["generation"] + 1, search["axes"], search["scales"]
    weights, mu_eff, c_sigma, d_sigma, c_c, c_1, c_mu = _rates(n, population, parents, axes is None)

    y = (candidates[np.argsort(-fitness, kind="stable")] - search["mean"]) / search["step_size"]
    z = (y if axes is None else y @ axes) / scales
    y_mean, z_mean = weights[:parents] @ y[:parents], weights[:parents] @ z[:parents]

    step_path = (1 - c_sigma) * search["step_path"]
    whitened = z_mean if axes is None else axes @ z_mean
    step_path += math.sqrt(c_sigma * (2 - c_sigma) * mu_eff) * whitened
    expected_length = math.sqrt(n) * (1 - 1 / (4 * n) + 1 / (21 * n**2))
    path_length = float(np.linalg.norm(step_path)) / expected_length
    h_sigma = path_length / math.sqrt(1 - (1 - c_sigma) ** (2 * generation)) < 1.4 + 2 / (n + 1)
    covariance_path = (1 - c_c) * search["covariance_path"]
    covariance_path += h_sigma * math.sqrt(c_c * (2 - c_c) * mu_eff) * y_mean

    kept = 1 + c_1 * (not h_sigma) * c_c * (2 - c_c) - c_1 - c_mu * weights.sum()
    balanced = np.where(weights > 0, weights, weights * n / (np.square(z).sum(axis=1) + 1e-30))
    # The rank-one and rank-mu updates, as a single product.
    steps = np.vstack([covariance_path, y])
    shares = np.append(c_1, c_mu * balanced)
    covariance = shares @ np.square(steps) if axes is None else (steps.T * shares) @ steps
    covariance += kept * search["covariance"]

    decomposed_at = search["decomposed_at"]
    if axes is None:
        scales = np.sqrt(np.maximum(covariance, 1e-14 * covariance.max()))
    elif generation - decomposed_at >= 0.5 / (n * (c_1 + c_mu)):
        values, vectors = np.linalg.eigh(covariance)
        # In C order, as after a reload: the layout decides the order of BLAS's additions.
        axes = np.ascontiguousarray(vectors)
        scales, decomposed_at = np.sqrt(np.maximum(values, 1e-14 * values[-1])), generation

    step_size = search["step_size"] * math.exp(min(c_sigma / d_sigma * (path_length - 1), 1))
    return CMASearch(
        mean=search["mean"] + search["step_size"] * y_mean,
        step_size=float(np.clip(step_size, *_STEP_SIZES)),
        covariance=covariance,
        axes=axes,
        scales=scales,
        step_path=step_path,
        covariance_path=covariance_path,
        generation=generation,
        decomposed_at=decomposed_at,
    )


class CMA(Strategy[CMASearch]):
    name: ClassVar[StrategyName] = "cma"
    PARENT_SHARE = 0.5
    SEPARABLE: ClassVar[bool] = False

    def init(self, mean: Array, step_size: float) -> CMASearch:
        n = len(mean)
        return CMASearch(
            mean=np.array(mean, np.float64),
            step_size=step_size,
            covariance=np.ones(n) if self.SEPARABLE else np.eye(n),
            axes=None if self.SEPARABLE else np.eye(n),
            scales=np.ones(n),
            step_path=np.zeros(n),
            covariance_path=np.zeros(n),
            generation=0,
            decomposed_at=0,
        )

    def ask(self, search: CMASearch, population: int, random: np.random.Generator) -> Array:
        noise = self._noise(search, population, random)
        steps, axes = search["step_size"] * (noise * search["scales"]), search["axes"]
        return search["mean"] + (steps if axes is None else steps @ axes.T)

    def tell(self, search: CMASearch, candidates: Array, scores: Array) -> CMASearch:
        fitness = self._fitness(candidates, scores)
        return _update(search, candidates, fitness, self._parents(len(scores)))

    def moved_to(self, search: CMASearch, point: Array) -> CMASearch:
        zeros = np.zeros(len(point))
        return {**search, "mean": point, "step_path": zeros, "covariance_path": zeros}


class SeparableCMA(CMA):
    name = "sep-cma"
    SEPARABLE = True
