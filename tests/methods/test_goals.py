"""Goal environments, and hindsight replay."""

import numpy as np
import pytest
from helpers import TASKS, outcome
from sparse_toys import OneByOne, Puck, steer
from tiny import tiny

import reverie
from reverie.agents import agent_file
from reverie.data.hindsight import Hindsight
from reverie.data.sampler import Sampler
from reverie.envs.goals import GoalReward
from reverie.methods.common import goals
from reverie.spaces.goal_places import GoalPlaces

pytestmark = pytest.mark.usefixtures("inline")
SPARSE = f"{TASKS}/sparse_toys.py"
PUCK, PLACES = f"{SPARSE}:puck", GoalPlaces(slice(0, 2), slice(2, 4), np.zeros(5, np.float32))


def played(env, episodes=150):
    """A shard of noisy steering, which reaches some goals."""
    random, rows, lengths = np.random.default_rng(0), [], []
    for seed in range(episodes):
        seen, ended, before = env.reset(seed=seed)[0], False, len(rows)
        while not ended:
            action = np.float32(np.clip(0.3 * steer(seen) + random.normal(0, 0.4, 2), -1, 1))
            after, reward, terminated, truncated, _ = env.step(action)
            rows.append(
                (np.hstack([*seen.values()]), action, reward, terminated, len(rows) == before)
            )
            seen, ended = after, terminated or truncated
        rows.append((np.hstack([*seen.values()]), 0 * action, 0, False, False))
        lengths.append(len(rows) - before)
    names = "vector", "action", "reward", "terminated", "first"
    shard = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
    streams = {"stream": np.zeros(len(rows), int), "lengths": np.array(lengths)}
    return shard | streams | {"reward": np.float32(shard["reward"])}


def sampler_of(env):
    hindsight = Hindsight(PLACES, GoalReward(env), 0.8, 1)
    memory = Sampler.of_logs([shard := played(env)], hindsight.columns).memory
    found, warning = goals.relabelling(hindsight, memory)
    return Sampler(None, memory=memory, hindsight=found), shard, warning


@pytest.mark.parametrize(
    ("kind", "keywords"),
    [
        (Puck, {}),
        (Puck, {"ends": True}),
        (Puck, {"gain": 7.0}),
        (Puck, {"effort": 0.1, "ends": True}),
        (OneByOne, {}),
    ],
)
def test_relabelled_steps_are_what_the_environment_gives_under_that_goal(kind, keywords):
    sampler, shard, warning = sampler_of(env := kind(**keywords))
    drawn = sampler.transitions(400, np.random.default_rng(1), 3, 0.9)
    lasts, relabelled = np.cumsum(shard["lengths"]) - 1, []
    assert not warning
    for at, start in enumerate(drawn["obs"]):
        same = (shard["vector"][:, :2] == start[:2]) & (shard["action"] == drawn["action"][at])
        [row] = np.flatnonzero(same.all(axis=1))
        last = lasts[np.searchsorted(lasts, row)]
        env.place, env.goal, total, weight = start[:2], start[2:4], 0, 1
        for action in shard["action"][row : min(row + 3, last)]:
            seen, reward, terminated, *_ = env.step(action)
            total, weight = total + weight * reward, weight * 0.9 * (not terminated)
            if terminated:
                break
        assert drawn["reward"][at] == pytest.approx(total, abs=0.02)
        assert drawn["discount"][at] == pytest.approx(weight)
        assert (drawn["next_obs"][at] == np.hstack([*seen.values()])).all()
        if (shard["vector"][row, 2:4] != start[2:4]).any():
            relabelled.append((shard["vector"][row + 1 : last + 1, :2] == start[2:4]).all(1).any())
    assert all(relabelled)
    assert len(relabelled) == pytest.approx(320, abs=25)


@pytest.mark.parametrize(
    ("name", "keywords", "cause"),
    [
        ("puck", {"paid_within": 0.5}, "compute_reward disagrees with the rewards"),
        ("NeedsInfo", {}, "compute_reward raised KeyError"),
        ("IgnoresItsGoals", {}, "compute_reward"),
    ],
)
def test_a_compute_reward_that_cannot_be_trusted_is_named(name, keywords, cause, tmp_path, capsys):
    settings = {"env.kwargs": keywords, "env.max_steps": 20, "collect.warm_up": 600}
    train("sac", tmp_path, 1, settings, f"{SPARSE}:{name}")
    assert (
        f"Hindsight replay is off, and only the real goals are learned from, because {cause}"
        in (" ".join(capsys.readouterr().err.split()))
    )


def train(method, out, iterations, changes=None, env=PUCK):
    settings = tiny(method) | (changes or {})
    return reverie.train(method, env=env, out=out, iterations=iterations, settings=settings)


def success(run, **keywords):
    settings = {"env.kwargs": keywords}
    return reverie.evaluate(run, env=PUCK, episodes=40, settings=settings).success_rate


@pytest.mark.parametrize(("method", "ends"), [("sac", False), ("sac", True), ("tdmpc", True)])
def test_goals_are_reached_with_hindsight_and_not_without(method, ends, tmp_path):
    task = {"env.kwargs.ends": ends, "collect.novelty": 0}
    iterations = 24 if method == "tdmpc" else 14
    assert success(train(method, tmp_path / "on", iterations, task), ends=ends) > 0.8
    if method == "sac" and ends:
        off = train(method, tmp_path / "off", iterations, task | {"hindsight": 0})
        assert success(off, ends=ends) < 0.8


def test_it_resumes_exactly_and_the_two_goals_share_a_scale(tmp_path):
    whole = train("sac", tmp_path / "whole", 4)
    train("sac", tmp_path / "parts", 2)
    train("sac", tmp_path / "parts", 4)
    (rows, files), theirs = outcome(tmp_path / "parts"), outcome(whole.path)
    assert (rows, files | {"agent.safetensors": theirs[1]["agent.safetensors"]}) == theirs
    scale = agent_file.read(whole.path / "agent.safetensors").bundle.parameters["scale"]
    for moment in scale.values():
        assert moment[:2] == pytest.approx(moment[2:4], abs=1e-5)


def test_logs_of_aimless_play_teach_offline_to_reach_goals(tmp_path):
    logs = tmp_path / "logs.npz"
    reverie.record(lambda _: np.zeros(2), env=PUCK, episodes=150, noise=0.7, out=logs)
    assert success(train("offline", tmp_path / "run", 8, {"data": logs})) > 0.3  # theirs is 0.01


def test_demonstrations_are_relabelled_and_kept_up_with(tmp_path):
    reverie.record(steer, env=PUCK, episodes=10, out=(logs := tmp_path / "logs.csv"))
    changes = {"data": logs, "demonstrations": {"pretraining": 120, "fade": 240}}
    run = train("sac", tmp_path / "run", 8, changes)
    assert success(run) > 0.8


def test_success_leads_the_evaluation():
    found = reverie.evaluate(steer, env=PUCK, episodes=5)
    assert found.to_dict()["success_rate"] == 1
    assert str(found).startswith(f"{found.env}: 100% success")
    assert "success_rate" not in reverie.evaluate(lambda _: 0, env="CartPole-v1").to_dict()
