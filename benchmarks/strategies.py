"""Our CMA-ES beside pycma, on one thread: evaluations to reach a target, and time a generation.

Both start from the same point with the same step size and pycma's default population.
"""

import math
import statistics
import time
from collections.abc import Callable, Iterator

import cma
import numpy as np
from threadpoolctl import threadpool_limits

from reverie.search.settings import StrategySettings
from reverie.search.strategies import strategy_for

SEEDS, STEP_SIZE = range(1, 6), 0.5
ROTATION = np.linalg.qr(np.random.default_rng(0).normal(size=(20, 20)))[0]
Cost = Callable[[np.ndarray], np.ndarray]


def ellipsoid(x: np.ndarray) -> np.ndarray:
    return np.square(x @ ROTATION) @ np.logspace(0, 6, 20)


def rosenbrock(x: np.ndarray) -> np.ndarray:
    return (100 * np.square(x[:, 1:] - x[:, :-1] ** 2) + np.square(1 - x[:, :-1])).sum(axis=1)


def sphere(x: np.ndarray) -> np.ndarray:
    return np.square(x).sum(axis=1)


def ours(cost: Cost, start: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    strategy, random = strategy_for(StrategySettings(), len(start)), np.random.default_rng(seed)
    search = strategy.init(start, STEP_SIZE)
    while True:
        candidates = strategy.ask(search, 4 + int(3 * math.log(len(start))), random)
        yield (costs := cost(candidates))
        search = strategy.tell(search, candidates, -costs)


def pycma(cost: Cost, start: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    search = cma.CMAEvolutionStrategy(start, STEP_SIZE, {"seed": seed, "verbose": -9})
    while True:
        candidates = search.ask()
        yield (costs := cost(np.array(candidates)))
        search.tell(candidates, costs.tolist())


def solve(generations: Iterator[np.ndarray], target: float) -> tuple[float, float]:
    """Evaluations, infinite if it stays in a local minimum, and seconds a generation."""
    began, evaluations = time.process_time(), 0
    for count, costs in enumerate(generations, 1):
        evaluations += len(costs)
        if costs.min() < target or evaluations > 60_000:
            seconds = (time.process_time() - began) / count
            return evaluations if costs.min() < target else math.inf, seconds
    raise AssertionError


def main() -> None:
    problems = [(ellipsoid, np.ones(20), 1e-9), (rosenbrock, np.zeros(20), 1e-9)]
    for cost, start, target in [*problems, (sphere, np.ones(867), 1.0)]:
        with threadpool_limits(1):
            runs = [
                [solve(way(cost, start, seed), target) for way in (ours, pycma)] for seed in SEEDS
            ]
        (evaluations, seconds), (peer, peer_seconds) = (
            map(statistics.median, zip(*side, strict=True)) for side in zip(*runs, strict=True)
        )
        print(
            f"{cost.__name__}, {len(start)} parameters, to {target:g}: "
            f"{evaluations:,} evaluations against {peer:,} ({evaluations / peer:.2f}x); "
            f"{seconds * 1e3:.2f} ms a generation against {peer_seconds * 1e3:.2f} "
            f"({seconds / peer_seconds:.2f}x)"
        )


if __name__ == "__main__":
    main()
