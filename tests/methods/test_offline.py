"""Policies and estimates from logs alone."""

import functools
import json

import controllers
import numpy as np
import pytest
from helpers import TASKS, TOYS, cli, outcome
from tiny import tiny
from toys import slide_home

import reverie
from reverie.export.writing import export

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.xdist_group("starting")]
SLIDER, QUIZ, TEN = f"{TOYS}:Slider", f"{TOYS}:Quiz", {"env.max_steps": 10}
UNREPORTED = {"report": {"page": False, "estimate": False}}
record = functools.partial(reverie.record, out="log.npz", progress=False)


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def train(method, data, out=None, iterations=None, **changes):
    settings = tiny(method) | UNREPORTED | {"data": data} | changes
    return reverie.train(method, out=out or method, iterations=iterations, settings=settings)


def score(agent, env=SLIDER):
    return reverie.evaluate(agent, env=env, episodes=100, settings=TEN, progress=False).mean


def test_clone_matches_the_logs_and_offline_improves_on_them(tmp_path):
    logs = record(controllers.timid, env=SLIDER, episodes=200, noise=0.3, settings=TEN)
    theirs = score(controllers.timid)
    assert score(train("clone", logs)) == pytest.approx(theirs, rel=0.1)
    run = train("offline", logs)
    assert score(run) > 0.7 * theirs
    assert export(str(run.path), tmp_path / "agent.onnx", {}, False).exists()
    for method, stops in ("clone", [1]), ("offline", [1, 4]):
        for stop in stops:
            train(method, logs, f"{method}-parts", stop)
        assert outcome(train(method, logs, f"{method}-parts").path) == outcome(tmp_path / method)


def test_offline_finds_the_right_choices_in_logs_of_mostly_wrong_ones():
    def wrong(observation):
        return np.array([4, -1]) if controllers.echo(observation)[1] == 0 else np.array([4, 0])

    logs = record(wrong, env=QUIZ, episodes=300, noise=0.7)
    assert score(train("clone", logs), QUIZ) == 0
    assert score(train("offline", logs), QUIZ) == 3


def test_clone_learns_from_images_and_with_a_memory_and_auto_picks_by_the_logs():
    catch = f"{TASKS.parents[1]}/examples/catch.py:Catch"

    def brightest_column(image):
        return int(image.sum(axis=(0, 2)).argmax() * 3 // image.shape[1])

    images = record(brightest_column, env=catch, episodes=10)
    run = train("clone", images, **{"observation.size": 32})
    agent, rows = reverie.load(run), np.load(images)
    agreed = [agent.act(image) == brightest_column(image) for image in rows["observations"][::5]]
    assert np.mean(agreed) > 0.9

    counted = record(controllers.Counting, env=SLIDER, out="counted.npz", episodes=50, settings=TEN)
    agent = reverie.load(train("clone", counted, "memory", **{"policy.memory": 16}))
    assert agent.act([0])[0] == pytest.approx(0.1, abs=0.05)
    assert agent.act([0.05])[0] == pytest.approx(0.2, abs=0.05)

    for logs, method in (images, "clone"), (counted, "offline"):
        run = reverie.train(
            "auto", iterations=0, out=f"auto-{method}", settings=UNREPORTED | {"data": logs}
        )
        assert f'method = "{method}"' in (run.path / "config.toml").read_text()


def test_an_estimate_holds_the_truth_or_says_that_the_logs_do_not_cover_it():
    logs = record(controllers.timid, env=SLIDER, episodes=200, noise=0.3, settings=TEN)
    estimate = functools.partial(reverie.evaluate, data=logs, progress=False)
    bolder = estimate(lambda seen: -0.7 * seen)
    assert bolder.covered
    assert bolder.logged_mean < bolder.mean
    assert bolder.low < score(lambda seen: -0.7 * seen) < bolder.high
    fleeing = estimate(lambda seen: -slide_home(seen))
    assert not fleeing.covered
    assert fleeing.mean < fleeing.logged_mean
    assert "do not cover what the agent does" in str(fleeing)


def test_the_controller_that_logged_gets_the_logs_return():
    logs = record(controllers.Counting, env=SLIDER, out="log.csv", episodes=20, settings=TEN)
    done = cli("eval", f"{TASKS}/controllers.py:Counting", "--data", logs, "--json")
    found = json.loads(done.stdout)
    assert found["covered"]
    assert found["low"] < found["mean"] == found["logged_mean"] < found["high"]


def test_a_run_on_logs_ends_with_the_estimate(capsys):
    logs = record(controllers.timid, env=SLIDER, episodes=200, noise=0.3, settings=TEN)
    run = train("offline", logs, report={"page": True, "estimate": True})
    assert "From the logs alone, the agent's return is estimated at" in capsys.readouterr().err
    assert "From the logs alone" in (run.path / "report.html").read_text()
    assert run.score == pytest.approx(score(run), rel=0.3)
