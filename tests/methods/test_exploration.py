"""Looking for a reward that random play never meets, and what the user is told meanwhile."""

import itertools

import numpy as np
import pytest
from helpers import TASKS, TOYS, outcome, table
from tiny import tiny

import reverie
from reverie.data.reward_search import RewardSearch
from reverie.methods.common.exploration import Strength
from reverie.nets import disagreement
from reverie.rollouts import verdicts

HALL = f"{TASKS}/sparse_toys.py:hall"
SEARCH = RewardSearch(np.zeros(1), 1, 50)


def train(method, out, iterations, changes=None, **keywords):
    settings = tiny(method) | {"env.kwargs": keywords, "eval.episodes": 2} | (changes or {})
    return reverie.train(method, env=HALL, out=out, iterations=iterations, settings=settings)


def shard_paying(pay, ends=False):
    """Ten episodes of random actions. `pay` is given them, and the steps' numbers."""
    actions, steps = np.random.default_rng(0).uniform(-1, 1, (510, 1)), np.arange(510)
    shard = {"action": actions, "lengths": np.full(10, 51), "terminated": ends & (steps % 51 == 49)}
    return shard | {
        "first": steps % 51 == 0,
        "reward": np.float32(pay(actions[:, 0], steps) + 0 * steps),
    }


@pytest.mark.parametrize(
    ("pay", "ends", "met"),
    [
        (lambda action, step: 0, False, False),
        (lambda action, step: -1, False, False),
        (lambda action, step: -1 - 0.1 * action**2, False, False),
        (lambda action, step: 100 * (step == 70) - np.abs(action), False, True),
        (lambda action, step: np.sin(step), False, None),
        (lambda action, step: action, False, None),
        (lambda action, step: 1, True, None),  # for surviving
    ],
)
def test_constants_and_costs_of_acting_are_no_reward(pay, ends, met):
    found = SEARCH.begun(shard := shard_paying(pay, ends), may_be_good=False)
    assert (found and SEARCH.advanced(found, shard)["any"]) == met


def test_the_bonus_is_never_worth_more_than_a_prize_that_ends_the_episode():
    for prize, discount in itertools.product([0.01, 1, 1000], [0.9, 0.999]):
        assert 0 < Strength(1, 1, prize).gain(2, discount) * 2 / (1 - discount) < prize


def test_a_noisy_outcome_is_not_novel():
    random = np.random.default_rng(0)
    ensemble = disagreement.new_ensemble(random, 1, 1)
    for _ in range(12):
        inputs = np.float32(random.uniform(-1, 1, (32 * disagreement.BATCH, 2)))
        noise = (inputs[:, :1] > 0) * random.normal(0, 0.3, (len(inputs), 1))
        ensemble = disagreement.trained(ensemble, inputs, np.float32(0.1 * inputs[:, 1:] + noise))
    plain, noisy = (
        disagreement.predicted(ensemble["train_state"]["weights"], inputs * (0.3, 1) + (at, 0))[1]
        for at in (-0.6, 0.6)
    )
    assert noisy.mean() < plain.mean() / 3


@pytest.mark.usefixtures("inline")
@pytest.mark.parametrize(
    ("method", "iterations", "keywords"),
    [
        ("sac", 90, {"screen": "goes", "effort": 0.02}),
        ("dreamer", 40, {"choices": True}),
        ("ppo", 120, {"screen": "goes", "choices": True}),
    ],
)
def test_a_distant_reward_is_found_and_kept(method, iterations, keywords, tmp_path):
    changes = {"collect.warm_up": 120} if method == "dreamer" else {}  # It holds its actions.
    run = train(method, tmp_path, iterations, changes, **keywords)
    weights = [row["novelty_weight"] for row in run.metrics if "novelty_weight" in row]
    assert not run.metrics[0]["reward_met"]
    assert run.score > 8
    assert weights[0] == 1 > 0.7 > min(weights)


@pytest.mark.usefixtures("inline")
def test_the_planner_finds_it_only_with_the_bonus(tmp_path):
    for weight in 0, 1:
        run = train("tdmpc", tmp_path / str(weight), 8, {"collect.novelty": weight})
        assert run.metrics[-1]["reward_met"] == weight


@pytest.mark.usefixtures("inline")
@pytest.mark.parametrize("method", ["sac", "dreamer", "ppo"])
def test_it_resumes_exactly_while_it_explores(method, tmp_path):
    whole = train(method, tmp_path / "whole", 5, pays=False)
    train(method, tmp_path / "parts", 3, pays=False)
    train(method, tmp_path / "parts", 5, pays=False)
    (rows, files), theirs = outcome(tmp_path / "parts"), outcome(whole.path)
    assert rows[-1]["novelty_weight"] == 1
    assert (rows, files | {"agent.safetensors": theirs[1]["agent.safetensors"]}) == theirs


@pytest.mark.usefixtures("inline")
@pytest.mark.parametrize(("method", "key"), [("sac", "collect.novelty"), ("ppo", "ppo.novelty")])
def test_a_task_that_pays_from_the_start_is_learned_as_without_a_bonus(method, key, tmp_path):
    def rows(weight):
        settings, out = tiny(method) | {key: weight}, tmp_path / str(weight)
        reverie.train(method, env=f"{TOYS}:Slider", out=out, iterations=3, settings=settings)
        return outcome(out)[0]

    assert rows(1) == rows(0)


@pytest.mark.usefixtures("here")
def test_a_run_without_a_reward_says_so_and_shows_where_it_has_been(tmp_path, capsys, caplog):
    run = train("ppo", tmp_path, 4, pays=False)
    said, page = " ".join(capsys.readouterr().err.split()), (tmp_path / "report.html").read_text()
    for text in caplog.text, page:
        assert all(words in text for words in ("never met a reward", "data=LOGS", "--from"))
    assert "no reward yet, finding new states" in said
    assert "Where it has been" in page
    assert len(table(tmp_path, "coverage")) == run.metrics[-1]["distinct_states"]
    assert verdicts.of_search({"reward_met": 0, "finding_states": 0}).endswith("no new states")
