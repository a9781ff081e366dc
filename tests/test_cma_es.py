import cma
import numpy as np
import pytest

from reverie import InputError
from reverie.search import cma_es

N = 10
ROTATION = np.linalg.qr(np.random.default_rng(0).normal(size=(N, N)))[0]


def ellipsoid(x):
    return np.square(x @ ROTATION) @ np.logspace(0, 6, N)


def our_generations(seed):
    search, random = cma_es.start(np.ones(N), 0.5), np.random.default_rng(seed)
    for generation in range(1, 2000):
        candidates = cma_es.ask(search, 10, random)
        if ellipsoid(candidates).min() < 1e-9:
            return generation
        search = cma_es.tell(search, candidates, -ellipsoid(candidates))
    return np.inf


def test_it_solves_a_rotated_ellipsoid_about_as_soon_as_pycma():
    options = {"popsize": 10, "ftarget": 1e-9, "verbose": -9}
    theirs = [
        cma.CMAEvolutionStrategy(np.ones(N), 0.5, options | {"seed": seed})
        .optimize(ellipsoid)
        .countiter
        for seed in range(1, 6)
    ]
    assert np.median([our_generations(seed) for seed in range(5)]) < 1.25 * np.median(theirs)


def test_it_climbs_to_a_peak_while_the_population_changes():
    search, random = cma_es.start(np.zeros(3), 0.3), np.random.default_rng(0)
    for population in [4, 7, 32] * 30:
        candidates = cma_es.ask(search, population, random)
        before = {name: np.copy(value) for name, value in search.items()}
        following = cma_es.tell(search, candidates, -np.square(candidates - 3).sum(axis=1))
        np.testing.assert_equal(search, before)
        search = following
    np.testing.assert_allclose(search["mean"], 3, atol=1e-3)


def test_a_search_too_large_for_memory_is_refused():
    with pytest.raises(InputError, match=r"100,000 parameters needs 80\.0 GB"):
        cma_es.require_room(100_000, "")
