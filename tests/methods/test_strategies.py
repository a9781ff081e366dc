import copy
from typing import get_args

import cma
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as some

from reverie import InputError
from reverie.methods.common import evolving
from reverie.methods.evolution.dip import pareto_fronts
from reverie.search.settings import StrategyName, StrategySettings
from reverie.search.strategies import strategy_for

N = 10
ROTATION = np.linalg.qr(np.random.default_rng(0).normal(size=(N, N)))[0]
every_strategy = pytest.mark.parametrize("name", get_args(StrategyName))


def make(name, size=3, **options):
    return strategy_for(StrategySettings(strategy=name, **options), size)


def evolve(strategy, start, score, populations, seed=0):
    search, random = strategy.init(start, 0.3), np.random.default_rng(seed)
    for population in populations:
        candidates, before = strategy.ask(search, population, random), copy.deepcopy(search)
        following = strategy.tell(search, candidates, score(candidates))
        np.testing.assert_equal(search, before)
        yield (search := following)


def peak_at_3(candidates):
    return -np.square(candidates - 3).sum(axis=1)


@pytest.mark.parametrize(("name", "rotation"), [("cma", ROTATION), ("sep-cma", np.eye(N))])
def test_cma_es_solves_an_ellipsoid_about_as_soon_as_pycma(name, rotation):
    def ellipsoid(x):
        return np.square(x @ rotation) @ np.logspace(0, 6, N)

    def ours(seed):
        searches = evolve(make(name, N), np.ones(N), lambda x: -ellipsoid(x), [10] * 2000, seed)
        return next(each["generation"] for each in searches if ellipsoid(each["mean"]) < 1e-9)

    options = {"popsize": 10, "ftarget": 1e-9, "verbose": -9, "CMA_diagonal": name == "sep-cma"}
    theirs = [
        cma.CMAEvolutionStrategy(np.ones(N), 0.3, options | {"seed": seed})
        .optimize(ellipsoid)
        .countiter
        for seed in range(1, 6)
    ]
    assert np.median([ours(seed) for seed in range(5)]) < 1.25 * np.median(theirs)


@every_strategy
@pytest.mark.parametrize(
    "options", [{}, {"rank_shaping": False, "mirrored": False}, {"mirrored": True}]
)
def test_it_climbs_to_a_peak_while_the_population_changes(name, options):
    strategy = make(name, step_decay=0.99, **options)
    *_, search = evolve(strategy, np.zeros(3), peak_at_3, [4, 7, 32] * 150)
    np.testing.assert_allclose(search["mean"], 3, atol=0.1)


@pytest.mark.parametrize(
    ("name", "mean", "spread"),
    [
        # The two best, with the weights ln(2.5) and ln(2.5) - ln(2).
        ("cma", [0.804163, -0.391674], None),
        ("sep-cma", [0.804163, -0.391674], None),
        # Adam's first step is its learning rate, along the sign of the gradient.
        ("open-es", [0.03, -0.03], [1, 1]),
        # The far pair did better along the first axis: 0.2 * (1/3) * (1 - 0) / 8 wider.
        ("pepg", [0.03, -0.03], [1 + 0.2 / 24, 1 - 0.8 / 24]),
        ("simple-es", [1, 0], [1 + 0.2 / 24, 1 - 0.8 / 24]),
        ("simple-ga", [1, 0], [1, 1]),
    ],
)
def test_one_tell_has_its_known_result(name, mean, spread):
    """By rank, the candidates' fitness is 1/2, -1/2, -1/6 and 1/6."""
    strategy, candidates = (
        make(name, 2, step_decay=1),
        np.array([[1.0, 0], [0, 2], [-1, 0], [0, -2]]),
    )
    search = strategy.tell(strategy.init(np.zeros(2), 1), candidates, np.array([90.0, -5, 0, 1]))
    assert search["mean"] == pytest.approx(mean, abs=1e-6)
    if spread:
        assert search["spread"] == pytest.approx(spread)
    else:  # it narrows along the axis of the worst
        covariance = search["covariance"]
        first, second = np.diag(covariance) if name == "cma" else covariance
        assert first > second


@every_strategy
def test_weight_decay_shrinks_the_weights_on_flat_fitness(name):
    strategy = make(name, weight_decay=0.01)
    *_, search = evolve(strategy, np.full(3, 2.0), lambda x: np.zeros(len(x)), [20] * 150)
    assert np.abs(search["mean"]).max() < 0.5


@pytest.mark.parametrize("name", ["open-es", "simple-ga"])
def test_the_step_size_decays_to_its_floor(name):
    strategy = make(name, step_decay=0.5, step_floor=0.05)
    sizes = [search["step_size"] for search in evolve(strategy, np.zeros(3), peak_at_3, [8] * 4)]
    assert sizes == pytest.approx([0.15, 0.075, 0.05, 0.05])


def test_pepg_narrows_only_the_weight_that_matters():
    searches = evolve(
        make("pepg", step_decay=1), np.zeros(3), lambda x: -(x[:, 0] ** 2), [64] * 100
    )
    spread = [*searches][-1]["spread"]
    assert spread[0] < 0.1 < 0.25 < spread[1:].min()


def test_an_odd_mirrored_population_is_pairs_and_the_mean():
    strategy = make("pepg")
    offsets = strategy.ask(strategy.init(np.ones(3), 0.3), 7, np.random.default_rng(0)) - 1
    np.testing.assert_allclose(offsets[3:], [*-offsets[:3], [0, 0, 0]], atol=1e-12)
    assert strategy.pairs(7).tolist() == [0, 1, 2, 0, 1, 2, 3]


@every_strategy
def test_a_check_that_fails_to_improve_returns_to_the_best(name):
    strategy = make(name, return_to_best=True)
    early, *_, late = evolve(strategy, np.zeros(3), peak_at_3, [16] * 40)
    best = evolving.after_eval(strategy, {"search": early, "best": None}, 5)["best"]
    assert evolving.after_eval(strategy, {"search": late, "best": best}, 6)["search"] is late
    back = evolving.after_eval(strategy, {"search": late, "best": best}, 4)["search"]
    np.testing.assert_array_equal(back["mean"], early["mean"])
    around = strategy.ask(back, 2000, np.random.default_rng(0)).mean(axis=0)
    np.testing.assert_allclose(around, early["mean"], atol=0.05)


def test_a_search_too_large_for_a_full_covariance_is_refused_or_made_diagonal():
    with pytest.raises(InputError, match=r"100,000 parameters needs 80\.0 GB.*sep-cma"):
        make("cma", 100_000)
    assert make(None, 100_000).init(np.zeros(100_000), 0.1)["covariance"].shape == (100_000,)


@settings(derandomize=True, database=None, deadline=None)
@given(some.lists(some.tuples(some.integers(0, 4), some.integers(0, 4)), min_size=1))
def test_a_members_front_follows_the_last_one_that_dominates_it(members):
    ages, scores = np.array(members).T
    fronts = pareto_fronts(ages, scores)
    for (age, score), front in zip(members, fronts, strict=True):
        better = (ages <= age) & (scores >= score) & ((ages < age) | (scores > score))
        assert front == fronts[better].max(initial=-1) + 1
