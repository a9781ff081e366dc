"""The numbers in `info` count in every step of an episode."""

import json

import pytest
from helpers import TASKS

import reverie
from reverie.envs.factory import EnvFactory
from reverie.envs.vector.parallel_vec_env import open_vec_env
from reverie.evaluation.scores import full_summary

TOYS = TASKS / "info_toys.py"
COST = {"sum": 12, "mean": 2, "max": 5, "last": 1}
SMALL = {
    "es": {"search.population": 4},
    "ppo": {"ppo.envs": 2, "ppo.n_steps": 4, "ppo.epochs": 1},
}


def train(folder, method, toy, **settings):
    settings |= SMALL[method] | {"eval.every": 1, "eval.episodes": 2, "report.video": False}
    settings |= {"report.episodes": 2}
    return reverie.train(method, env=f"{TOYS}:{toy}", out=folder, iterations=2, settings=settings)


@pytest.mark.parametrize("repeat", [1, 4])
def test_eval_the_report_and_training_count_every_step(repeat, tmp_path, here):
    run = train(tmp_path, "es", "Costly", action_repeat=repeat)
    result = reverie.evaluate(run, env=f"{TOYS}:Costly", episodes=4)
    info = json.loads(json.dumps(result.to_dict()))["info"]
    assert info == {
        "cost": COST,
        "hot": {"sum": 2, "mean": pytest.approx(1 / 3), "max": 1, "last": 0},
        "fine": {"sum": 4, "mean": 8, "max": 8, "last": 8},
        "skid": {"sum": 0.5, "mean": pytest.approx(1 / 12), "max": 0.5, "last": 0},
    }
    assert result.metrics == {"cost": 1, "hot": 0}
    assert "cost: sum 12, mean 2, max 5, last 1" in full_summary(result)
    for purpose in "train", "eval":
        assert {key: run.metrics[-1][f"{purpose}/cost/{key}"] for key in COST} == COST
    page = (tmp_path / "report.html").read_text()
    assert "<td>cost</td><td>12</td><td>2</td><td>5</td><td>1</td>" in page
    assert reverie.evaluate(run, env=f"{TOYS}:Costly", episodes=2, adapt=True).info["cost"] == COST


def test_an_episode_that_spans_two_iterations_is_counted_whole(tmp_path, inline):
    row = train(tmp_path, "ppo", "Costly").metrics[-1]
    assert (row["train/cost/sum"], row["train/cost"]) == (12, 1)


@pytest.mark.parametrize(
    ("toy", "cost"),
    [
        ("Pair", {"sum": 9, "mean": 1.5, "max": 3, "last": 2}),
        ("Turns", {"sum": 4, "mean": 1, "max": 1, "last": 1}),
    ],
)
def test_each_agent_of_a_team_counts_once_for_each_of_its_steps(toy, cost):
    vec_env = open_vec_env(EnvFactory(f"{TOYS}:{toy}"))
    slots = vec_env.start([0], [0]).slots
    while len(slots):
        slots = vec_env.step(slots, vec_env.actions.sample(len(slots)), 2).survivors(slots)
    assert vec_env.info(0, 0) == {"cost": cost}
