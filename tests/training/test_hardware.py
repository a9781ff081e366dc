"""One real machine: opened once, never replayed, within its limits, and with every step kept."""

import collections
import json
import os
import signal

import gymnasium as gym
import numpy as np
import pytest
from hardware_toys import Plant, plant
from helpers import HERE, TASKS, cli, rig, start_cli, wait_until
from tiny import tiny

import reverie
from reverie.core.registry import METHODS
from reverie.envs.hardware.timing import Timing
from reverie.evaluation.video.watch import watch
from reverie.training.check import check

PLANT = f"{TASKS}/hardware_toys.py:plant"
RIG = f"{HERE.parent}/examples/rig_env.py:make"
ABLE = [name for name, entry in METHODS.items() if entry.hardware]


class Journal:
    def __init__(self, path):
        self.path = path

    @property
    def entries(self):
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        return [json.loads(line) for line in lines]

    @property
    def events(self):
        return [entry["event"] for entry in self.entries]

    @property
    def counts(self):
        return tuple(map(collections.Counter(self.events).get, ("open", "close", "step")))

    @property
    def episodes(self):
        """The actions of each."""
        episodes = []
        for entry in self.entries:
            if entry["event"] == "reset":
                episodes.append([])
            elif entry["event"] == "step":
                episodes[-1].append(entry["action"])
        return episodes

    def settings(self, hardware=True, **keywords):
        keywords["journal"] = str(self.path)
        return {"env.kwargs": keywords} | ({"env.hardware": True} if hardware else {})


@pytest.fixture
def journal(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Journal(tmp_path / "journal.jsonl")


def small(method, steps=400):
    """The method's tiny settings, for one copy and a budget of steps."""
    settings = {key: value for key, value in tiny(method).items() if key != "iterations"}
    if "collect.warm_up" in settings:
        settings["collect.warm_up"] = 100
    if method == "ppo":
        settings |= {"ppo.envs": 1, "ppo.n_steps": 64}
    if method in ("mpc", "famle"):
        del settings["job_size"]
        settings["collect.steps" if method == "mpc" else "collect.episodes"] = 10
    return settings | {"steps": steps}


def logged(folder):
    files = [np.load(path) for path in sorted(folder.glob("*.npz"))]
    columns = {key: np.concatenate([file[key] for file in files]) for key in ("actions", "rewards")}
    acted = ~np.roll(np.concatenate([file["episode_starts"] for file in files]), -1)
    return {key: column[acted] for key, column in columns.items()}


@pytest.mark.parametrize("method", ABLE)
def test_it_is_opened_once_and_every_step_is_counted_limited_and_logged(method, journal, inline):
    limits = {"limits.low": [-0.8], "limits.high": [0.6], "limits.rate": [0.3]}
    settings = small(method) | journal.settings() | limits
    run = reverie.train(method, env=PLANT, out="run", settings=settings)
    assert journal.counts == (1, 1, run.real_steps)
    assert journal.events[-1] == "close"
    assert 100 <= run.real_steps <= 400
    assert {entry["process"] for entry in journal.entries} == {os.getpid()}
    for actions in filter(None, journal.episodes):
        assert min(actions) >= -0.8 - 1e-6
        assert max(actions) <= 0.6 + 1e-6
        assert np.abs(np.diff([0, *actions])).max() <= 0.3 + 1e-6
    sent = np.concatenate(journal.episodes)
    assert logged(run.path / "logs")["actions"][:, 0] == pytest.approx(sent)

    reverie.train(method, env=PLANT, out="run", settings=settings)
    assert journal.counts[2] == run.real_steps


@pytest.mark.parametrize("method", ["sac", "ppo"])
def test_looking_for_a_reward_keeps_within_the_limits(method, journal, inline):
    settings = small(method) | journal.settings() | {"limits.high": [0.6], "limits.rate": [0.3]}
    run = reverie.train(method, env=f"{TASKS}/hardware_toys.py:unpaid", settings=settings)
    assert run.metrics[-1]["novelty_weight"] == 1
    for actions in filter(None, journal.episodes):
        assert max(actions) <= 0.6 + 1e-6
        assert np.abs(np.diff([0, *actions])).max() <= 0.3 + 1e-6


@pytest.mark.parametrize("method", sorted(METHODS.keys() - ABLE))
def test_other_methods_name_one_that_can(method, journal):
    with pytest.raises(reverie.InputError, match=r"Use auto, or one of .*sac"):
        reverie.train(method, env=PLANT, settings=journal.settings())
    assert not journal.events


def test_it_learns_from_what_a_guard_executed_and_its_logs_serve_another_method(journal, inline):
    settings = small("sac", 1500) | journal.settings(guard=0.5)
    run = reverie.train("sac", env=PLANT, out="run", settings=settings)
    sent = np.concatenate(journal.episodes)
    assert np.abs(sent).max() > 0.9
    assert logged(run.path / "logs")["actions"][:, 0] == pytest.approx(sent.clip(-0.5, 0.5))
    warm_up = np.array(journal.episodes[:10])
    assert np.corrcoef(warm_up[:, 1:].ravel(), warm_up[:, :-1].ravel())[0, 1] > 0.7
    assert reverie.evaluate("run", env=PLANT, episodes=20).mean > -2  # at rest: -5

    settings = tiny("mpc") | {"data": "run/logs"}
    planner = reverie.train("mpc", out="from-logs", settings=settings)
    assert reverie.evaluate(planner, env=PLANT, episodes=20, settings=journal.settings()).mean > -3


def test_an_exception_ends_the_run_at_once_and_it_continues_with_every_step(journal, inline):
    def train(**keywords):
        env = plant(journal=journal.path, **keywords)
        return reverie.train("sac", env=env, out="run", settings=small("sac"))

    with pytest.raises(reverie.RunError, match="emergency stop"):
        train(stop_at=255)
    assert journal.counts == (1, None, 255)
    assert journal.events[-1] == "step"
    assert len(logged(journal.path.with_name("run") / "logs")["actions"]) == 254
    before = len(journal.events)
    run = train()
    assert journal.events[before : before + 2] == ["open", "reset"]
    assert run.real_steps == journal.counts[2] <= 400


def test_an_instance_is_stepped_with_its_wrappers_and_left_open(journal, inline):
    env = gym.wrappers.TransformReward(plant(journal=journal.path), lambda reward: 1)
    run = reverie.train("sac", env=env, out="run", settings=small("sac", 200))
    assert reverie.evaluate(run.path, env=env, episodes=3).returns == [10] * 3
    assert journal.counts == (1, None, run.real_steps + 30)


@pytest.fixture
def trained(journal, inline):
    settings = small("sac", 200) | journal.settings()
    run = reverie.train("sac", env=PLANT, out="run", settings=settings)
    journal.path.unlink()
    return run.path


@pytest.mark.parametrize(
    ("command", "steps"),
    [
        (lambda run: reverie.evaluate(run, env=PLANT), 100),
        (lambda run: reverie.record(run, env=PLANT, out="log.csv", episodes=3), 30),
        (lambda run: watch(str(run), 0, PLANT, {}, run / "video.mp4", False, False, None), 10),
    ],
    ids=["eval", "record", "watch"],
)
def test_the_other_commands_know_that_it_is_hardware(command, steps, trained, journal):
    command(trained)
    assert journal.counts == (1, 1, steps)
    assert len(logged(trained / "eval-logs")["actions"]) == steps


def test_check_finds_the_period_and_times_each_method(journal, here):
    text = check(PLANT, journal.settings(period=0.02))
    assert journal.counts == (1, 1, 10)
    assert journal.episodes == [[0] * 10]
    assert "sac: A decision takes" in text
    assert " Hz)" in text


def test_a_planner_shrinks_to_fit_the_period(journal, inline, caplog):
    settings = small("mpc", 60) | journal.settings() | {"env.period": 0.002}
    run = reverie.train(
        "mpc", env=PLANT, out="run", settings=settings | {"planner.samples": 20_000}
    )
    assert "The planner shrinks to" in caplog.text
    assert reverie.load(run.path).period == 0.002


@pytest.mark.parametrize("exclusive", [False, True, "waits"])
def test_without_the_flag_it_is_refused(exclusive, journal, inline, monkeypatch):
    monkeypatch.setattr("reverie.envs.probe.copies._LEAST_WAIT", 1)
    settings = journal.settings(False, exclusive=exclusive)
    with pytest.raises(reverie.InputError, match="--hardware"):
        reverie.train("sac", env=PLANT, out="run", settings=settings)
    assert journal.events.count("step") < 400


def test_what_does_not_repeat_is_neither_retried_nor_replayed(journal):
    settings = tiny("sac") | journal.settings(False, shared=False, stop_at=150)
    with pytest.raises(reverie.RunError, match="emergency stop"):
        reverie.train("sac", env=PLANT, out="run", workers=1, settings=settings)
    assert len({entry["process"] for entry in journal.entries}) == 1
    last = max(at for at, event in enumerate(journal.events) if event == "step")
    assert "reset" not in journal.events[last:]
    assert {len(actions) for actions in journal.episodes if len(actions) > 40} == set()


@pytest.mark.parametrize(
    ("in_step", "busy", "between", "period"),
    [(0.045, 0, 0.005, 0.05), (0.001, 0.001, 0.005, None), (0.02, 0.02, 0, None)],
    ids=["it waits for its clock", "a quick simulator", "a slow one"],
)
def test_the_period_is_measured(in_step, busy, between, period, monkeypatch):
    now = {"perf_counter": 0, "thread_time": 0}
    for name in now:
        monkeypatch.setattr(f"time.{name}", lambda name=name: now[name])
    timing = Timing(None, None)
    for step in range(20):
        now["perf_counter"] += between + (0.05 if step == 15 else 0)
        timing.begin_call()
        now["perf_counter"] += in_step
        now["thread_time"] += busy
        timing.end_call(True)
    assert timing.period == period
    assert timing.lateness() == (period and pytest.approx((0.05, 20, 1, 0.05)))


def options(settings):
    return [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]


def test_the_rig_is_stopped_interrupted_killed_and_finished(tmp_path):
    out = tmp_path / "run"
    with rig("--hertz=400", "--stop-after=250") as (port, counts):
        arguments = ["--env", RIG, "--hardware", f"--set=env.kwargs.port={port}"]
        command = ["train", "sac", *arguments, "--out", out, *options(small("sac", 3000))]
        done = cli(*command)
        assert done.returncode == 1
        assert "the emergency stop is pressed" in done.stderr
        assert counts().items() >= {"opens": 1, "closes": 1, "resets": 2, "steps": 251}.items()

        steps = 251
        for number, status in (signal.SIGINT, 130), (signal.SIGKILL, -9):
            kept = len(logged(out / "logs")["actions"])
            process = start_cli(*command)
            wait_until(lambda kept=kept: len(logged(out / "logs")["actions"]) > kept)
            os.killpg(process.pid, number)
            process.communicate()
            before, steps = steps, counts()["steps"]
            lost = steps - before - (len(logged(out / "logs")["actions"]) - kept)
            assert process.returncode == status
            assert 0 <= lost <= (1 if status > 0 else 200)

        done = cli(*command)
        total = counts()
    assert done.returncode == 0, done.stderr
    assert total.items() >= {"opens": 4, "closes": 4, "refused": 0}.items()
    assert f"and {total['steps']:,} steps." in done.stderr
    assert total["steps"] <= 3000
    assert "steps left" in done.stderr
    assert "of steps late" in done.stderr
    assert "more than half a period late" in (out / "report.html").read_text()


def test_a_bare_instance_is_accepted_without_a_time_limit(journal, inline):
    run = reverie.train("ppo", env=Plant(journal.path), out="run", settings=small("ppo", 200))
    assert journal.counts == (1, None, run.real_steps)
