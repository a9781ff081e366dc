"""`steps` is a cap, and the total is true: by the count that the environment itself keeps."""

import json
import re
import time

import pytest
from helpers import TASKS, cli, outcome, snapshot, table
from tiny import PLAYING, tiny

import reverie
from reverie.core.registry import METHODS
from reverie.engines.inline import InlineEngine
from reverie.training.request import SessionOptions
from reverie.training.run import train_on
from reverie.training.sweeps import grid

pytestmark = pytest.mark.xdist_group("every method")  # which compiles the same networks
TOYS = TASKS / "counting_toys.py"
NO_PAGE = {"report.page": False}


class Counter:
    def __init__(self, home):
        self.tally, self.out = home / "tally", home / "run"
        home.mkdir(exist_ok=True)
        self.tally.touch()

    @property
    def steps(self):
        return self.tally.stat().st_size

    def train(self, method, settings, toy="Counted", shrunk=True, **options):
        small = tiny(method) if shrunk else {}
        small.pop("iterations", None)
        settings = small | NO_PAGE | {"env.kwargs.tally": str(self.tally)} | settings
        return reverie.train(
            method, env=f"{TOYS}:{toy}", out=self.out, settings=settings, **options
        )


@pytest.fixture
def counter(tmp_path):
    return Counter(tmp_path)


@pytest.mark.parametrize("length", [10, 50_000])
@pytest.mark.parametrize("method", PLAYING)
def test_every_method_keeps_to_the_cap_and_tells_the_truth(method, length, counter, here, capsys):
    cap = 900 if METHODS[method].real_steps == "few" else 4000
    settings = {"steps": cap, "env.kwargs.length": length, "env.max_steps": length}
    settings |= {"mpc": {"fit.steps": 5}, "dreamer": {"collect.per_update": 1}}.get(method, {})
    run = counter.train(method, settings)
    assert run.real_steps == counter.steps <= cap
    said = capsys.readouterr().err
    assert f"and {counter.steps:,} steps" in said
    assert ("that of the latest training episodes" in said) == (length > cap / 10)
    assert "untrained" not in (run.path / "report/verdict.json").read_text() + said
    if length > cap or method not in ("famle", "dream"):  # which end with their last stage
        assert run.metrics[-1]["env_steps"] > (0.6 if method == "dip" else 0.75) * cap

    before = outcome(run.path)
    assert counter.train(method, settings) == run
    assert (counter.steps, outcome(run.path)) == (run.real_steps, before)


@pytest.mark.parametrize(("preset", "cap"), [("auto", 1000), ("ppo", 3000), ("es", 8000)])
def test_a_full_sized_preset_does_so_with_its_report(preset, cap, counter, here):
    settings = {"steps": cap, "env.kwargs.length": 50, "report.page": True}
    settings |= {"fit.steps": 5, "planner.horizon": 3} if preset == "auto" else {}  # for speed
    run = counter.train(preset, settings, shrunk=False)
    assert 0.75 * cap <= run.metrics[-1]["env_steps"] < run.real_steps == counter.steps <= cap
    page = (run.path / "report.html").read_text()
    assert f"<b>{counter.steps:,}</b>" in page
    assert "chose the agent" in page
    assert ("The world model" in page) == (preset == "auto")
    assert (
        counter.train(preset, settings, shrunk=False).real_steps == counter.steps == run.real_steps
    )


def test_a_sweep_counts_the_choice_of_auto_and_does_not_choose_again(counter, inline, monkeypatch):
    monkeypatch.chdir(counter.tally.parent)
    changes = {"env.id": f"{TOYS}:Counted", "env.kwargs.tally": str(counter.tally)}
    changes |= {"steps": 2000, "ppo.n_steps": 8}
    for _ in range(2):
        [cell] = grid.cells("auto", None, changes, [0], {})
        run = train_on(InlineEngine(), cell, SessionOptions(time.monotonic()))
        assert run.real_steps == counter.steps <= 2000


@pytest.mark.parametrize("budget", [{"iterations": 2}, {"minutes": 1e-3}])
def test_the_total_is_true_under_any_budget_and_has_the_reports_steps(budget, counter, here):
    settings = {"report": {"page": True, "episodes": 3}}
    run = counter.train("es", settings, **budget)
    verdict = json.loads((run.path / "report/verdict.json").read_text())
    assert run.real_steps == counter.steps == verdict["env_steps"]
    assert verdict["score"]["episodes"] == 3
    assert counter.train("es", settings, **budget).real_steps == run.real_steps == counter.steps


@pytest.mark.parametrize("method", ["ppo", "es", "pbt"])
def test_held_actions_and_extensions_stay_within_the_cap(method, counter, inline):
    settings = {"action_repeat": 3, "env.kwargs.length": 100, "search.population": 4}
    settings = {key: own for key, own in settings.items() if method == "es" or "search" not in key}
    for cap in 2001, 2050, 4001:
        run = counter.train(method, settings | {"steps": cap})
        assert 0.8 * cap < run.real_steps == counter.steps <= cap


def test_a_replay_is_counted_and_is_left_out_where_it_would_use_up_the_budget(
    counter, inline, monkeypatch, capsys
):
    settings = {"env.kwargs.length": 50_000, "env.max_steps": 50_000}
    for cap, replays in (1000, False), (5000, True), (6000, False):
        monkeypatch.setattr(
            "reverie.envs.vector.vec_env_cache._reserved", {}
        )  # as in a new process
        run = counter.train("ppo", settings | {"steps": cap})
        assert 0.9 * cap < run.real_steps == counter.steps <= cap
        assert ("were given up" in capsys.readouterr().err) == (cap == 6000)
        assert cap == 6000 or (run.real_steps - run.metrics[-1]["env_steps"] > 800) == replays


@pytest.mark.parametrize(("method", "shared"), [("ppo", True), ("pbt", False)])
def test_the_steps_do_not_follow_the_workers(method, shared, tmp_path, monkeypatch, request):
    settings = {"steps": 4000, "env.kwargs.shared": shared, "env.kwargs.length": 100}
    many, one = Counter(tmp_path / "many"), Counter(tmp_path / "one")
    run = many.train(method, settings, workers=2)
    request.getfixturevalue("inline")
    again = one.train(method, settings)
    assert run.real_steps == many.steps == again.real_steps == one.steps <= 4000
    assert outcome(run.path)[0] == outcome(again.path)[0]
    assert run.metrics[-1]["env_steps"] > (3200 if shared else 2500)


def test_self_play_counts_the_games_that_rate_it(counter, inline):
    run = counter.train("ppo", {"steps": 5000, "eval.every": 5}, "Duel")
    assert any("new_anchor" in row for row in run.metrics)
    assert run.real_steps == counter.steps <= 5000


@pytest.mark.parametrize("fault", ["raise", "die", "kill the run"])
def test_the_steps_of_a_failed_job_or_a_killed_run_count(fault, counter):
    arguments = ["train", "es", "--env", f"{TOYS}:Counted", "--out", counter.out, "--workers=1"]
    keys = f"tally={counter.tally}", "fuse=2700", f"fault={fault}"
    arguments += [f"--set=env.kwargs.{key}" for key in keys]
    arguments += ["--set=steps=3000", "--set=report.page=false"]
    done = cli(*arguments)
    if fault == "kill the run":
        assert done.returncode == -9
        done = cli(*arguments)
    assert done.returncode == 0, done.stderr
    assert f"and {counter.steps:,} steps" in done.stderr
    assert 2700 < counter.steps <= 3000


@pytest.mark.parametrize("method", ["es", "dip", "pbt", "world-model", "dream", "famle", "ppo"])
def test_a_budget_that_is_too_small_is_refused_with_one_that_is_enough(method, counter, inline):
    with pytest.raises(reverie.InputError, match="needs at least") as refusal:
        counter.train(method, {"steps": 200}, shrunk=False)
    assert counter.steps <= 10
    assert not counter.out.exists()
    if method == "es":
        enough = int(re.search("at least ([0-9,]+)", str(refusal.value))[1].replace(",", ""))
        assert counter.train(method, {"steps": enough}, shrunk=False).iteration == 1


def test_the_closing_evaluation_reaches_the_callback(counter, inline):
    rows = []
    run = counter.train("es", {}, iterations=2, callback=rows.append)
    assert rows[:2] == run.metrics
    assert [(row["iteration"], row["eval_mean"], row["closing"]) for row in rows[2:]] == [
        (2, run.score, True)
    ]


def test_an_edited_data_file_is_noticed_and_the_best_agent_is_scored_again(
    counter, inline, tmp_path, capsys
):
    (prices := tmp_path / "prices").write_text("1")
    settings = {"env.kwargs.prices": str(prices), "eval.every": 2}
    first = counter.train("es", settings, iterations=3)
    counter.train("es", settings, iterations=4)
    assert "has changed" not in capsys.readouterr().err
    prices.write_text("100")  # so that every later score is below the stored ones
    run = counter.train("es", settings, iterations=15)
    assert "The environment has changed" in capsys.readouterr().err
    fair = reverie.evaluate(run, env=f"{TOYS}:Counted", episodes=32, seed=100_000)
    assert run.score == pytest.approx(fair.mean, rel=1e-4)
    assert run.score == max(float(row["mean"]) for row in table(run.path, "tests")[-7:])
    assert 100 * first.score < run.score
    before = snapshot(run.path)
    assert counter.train("es", settings, iterations=15) == run
    assert snapshot(run.path) == before
