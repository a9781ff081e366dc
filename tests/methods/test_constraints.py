"""Constraints on states, and the counting of violations."""

import numpy as np
import pytest
from helpers import TOYS

import reverie
from reverie.evaluation.scores import full_summary

SLIDER, WALL = f"{TOYS}:Slider", f"{TOYS}:past_the_wall"
pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.xdist_group("constraints")]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Its reward draws it to 3, and its constraint is a wall at 2."""
    settings = {
        "env.max_steps": 20,
        "model": {"hidden": 16, "members": 1},
        "fit": {"steps": 300, "learning_rate": 0.01},
        "planner": {"horizon": 6, "passes": 2},
        "reward": {"function": "reach", "goal": 3},
        "constraint": {"function": WALL, "margin": 0.1},
        "limits.rate": 0.5,
        "report.page": False,
    }
    out = tmp_path_factory.mktemp("wall")
    return reverie.train("mpc", env=SLIDER, out=out, iterations=1, workers=1, settings=settings)


@pytest.mark.parametrize("adapt", [False, True])
def test_it_stops_at_the_wall_and_eval_counts_what_it_would_break_without(run, adapt):
    named = {"constraint.function": WALL}
    result = reverie.evaluate(run, env=SLIDER, episodes=2, settings=named, adapt=adapt)
    own, free = result.violations["constrained"], result.violations["unconstrained"]
    assert own == {"mean": result.mean, "decisions": 40, "constraint": 0, "rate": 0}
    assert own["mean"] < -25  # the environment's own reward is minus the distance from 0
    assert free["constraint"] > 20
    assert free["rate"] >= 2
    assert "40 decisions: constraint 0, rate 0" in full_summary(result)


def test_beyond_the_wall_it_comes_back_and_nan_is_no_licence(run):
    def with_a_hole(observation, action, following, goal):
        return np.where(np.asarray(action)[:, 0] > 0, np.nan, np.asarray(following)[:, 0] - 2)

    agent = reverie.load(run, constraint=with_a_hole, settings={"limits.rate": []})
    assert agent.act([3.0]) < -0.7
    assert agent.act([0.0]) <= 0


def test_a_constraint_is_never_run_unasked_nor_dropped_nor_misread(run):
    with pytest.raises(reverie.InputError, match=r"--set constraint.function=\S+past_the_wall"):
        reverie.evaluate(run, env=SLIDER)
    with pytest.raises(reverie.InputError, match=r"load\(path, constraint=function\)"):
        reverie.load(run)
    with pytest.raises(reverie.InputError, match="either could mean safe"):
        reverie.load(run, constraint=lambda _, __, following, goal: following[:, 0] < 2)
