"""A user's controller is an agent in every command, and a baseline for any other."""

import functools
import json

import controllers
import gymnasium as gym
import numpy as np
import pytest
from helpers import TASKS, TOYS, cli
from tiny import tiny
from toys import Slider, slide_home

import reverie
from reverie.evaluation.video.watch import watch

CODE, SLIDER, NIM = TASKS / "controllers.py", f"{TOYS}:Slider", f"{TASKS}/game_toys.py:Nim"
TEN = {"env.max_steps": 10}
evaluate = functools.partial(reverie.evaluate, env=SLIDER, episodes=6, settings=TEN, seed=0)


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def own_loop(env, act, seed, steps):
    observation, total = env.reset(seed=seed)[0], 0
    for step in range(steps):
        observation, reward, *_ = env.step(np.float32(act(observation, step)).reshape(1))
        total += reward
    return total


@pytest.mark.parametrize(
    "agent",
    [
        f"{CODE}:Counting",
        f"{CODE}:counting",
        "controllers:counting",
        controllers.Counting,
        controllers.counting,
    ],
    ids=["class in a file", "object in a file", "in a module", "class", "object"],
)
def test_each_form_scores_as_in_the_users_own_loop(agent, here):
    expected = [own_loop(Slider(), lambda _, step: (step + 1) / 10, seed, 10) for seed in range(6)]
    assert evaluate(agent).returns == pytest.approx(expected, rel=1e-12)


def test_an_action_beyond_open_bounds_is_passed_on_and_one_beyond_real_bounds_is_clipped(
    here, caplog
):
    def unbounded():
        env = Slider()
        env.action_space = gym.spaces.Box(-np.inf, np.inf, (1,))
        return env

    for env, executed in (unbounded, 50), (Slider, 1):
        expected = own_loop(Slider(), lambda *_, executed=executed: executed, 0, 10)
        assert evaluate(lambda _: 50, env=env, episodes=1).mean == pytest.approx(expected)
    assert "are clipped" in caplog.text


@pytest.mark.parametrize(
    ("agent", "env", "cause"),
    [
        (f"{CODE}:broken", SLIDER, r"ZeroDivisionError.*line \d+ of .*controllers.py"),
        (f"{CODE}:timd", SLIDER, "timid"),
        (f"{CODE}:timid", None, "Add --env"),
        ("no_such_module:rule", SLIDER, "Cannot import"),
        (lambda _: [0, 0], SLIDER, r"must lie in Box.*\[0, 0\]"),
        (lambda _: np.nan, SLIDER, "nan"),
        (lambda _: 2, "CartPole-v1", r"Discrete\(2\)"),
        (3, SLIDER, "neither a function"),
    ],
)
def test_a_fault_is_named(agent, env, cause, here):
    with pytest.raises(reverie.InputError, match=cause):
        evaluate(agent, env=env)


def test_the_baseline_is_paired_by_seed(here):
    ours, theirs = (np.array(evaluate(one).returns) for one in (slide_home, controllers.timid))
    arguments = ["--env", SLIDER, "--baseline", f"{CODE}:timid", "--set=env.max_steps=10", "--json"]
    done = cli("eval", f"{TOYS}:slide_home", *arguments, "--episodes=6", "--seed=0")
    found, gaps = json.loads(done.stdout)["baseline"], ours - theirs
    expected = theirs.mean(), gaps.mean(), 2.5706 * gaps.std(ddof=1) / 6**0.5
    assert (found["mean"], found["difference"], found["ci95"]) == pytest.approx(expected, rel=1e-4)


def test_a_controller_takes_either_side_of_a_game(here):
    perfect, first = f"{CODE}:nim", lambda _: 0
    games = functools.partial(reverie.evaluate, env=NIM, episodes=4, seed=0)
    assert games(perfect, opponent=perfect).returns == [1, -1, 1, -1]
    assert games(first, opponent=perfect).loss_rate == 1
    run = reverie.train("ppo", env=NIM, iterations=0, settings={"report.page": False})
    assert games(run, opponent=perfect).returns[1::2] == [-1, -1]
    assert games(perfect, opponent=run).returns[::2] == [1, 1]
    assert watch(perfect, 1, NIM, {}, None, False, False, perfect).score == -1


def test_it_is_recorded_and_keeps_to_limits(here):
    settings = TEN | {"limits.high": 0.45}
    path = reverie.record(
        controllers.Counting, env=SLIDER, out="a.npz", episodes=1, settings=settings
    )
    assert np.load(path)["actions"][:6, 0] == pytest.approx([0.1, 0.2, 0.3, 0.4, 0.45, 0.45])


@pytest.mark.parametrize("budget", [{"steps": 3000}, {"iterations": 8}])
def test_the_reports_first_line_compares_with_the_baseline(budget, here):
    settings = {key: value for key, value in tiny("sac").items() if key != "iterations"}
    settings |= TEN | budget | {"report.baseline": controllers.timid, "report.episodes": 20}
    run = reverie.train("sac", env=SLIDER, settings=settings)
    first = (run.path / "report.html").read_text().partition("</h1>")[2].partition("</p>")[0]
    assert "The agent beats the baseline timid by" in first
    assert run.real_steps <= budget.get("steps", np.inf)
    assert reverie.train("sac", env=SLIDER, settings=settings).real_steps == run.real_steps
