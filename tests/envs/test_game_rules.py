"""What is found out about games: who opposes whom, when they end, and what is on the screen."""

import json
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import TASKS

import reverie
from reverie.agents import agent_file
from reverie.envs.factory import EnvFactory
from reverie.envs.probe.description import describe
from reverie.envs.probe.examination import Plan, examine
from reverie.envs.settings import EnvSettings
from reverie.spaces.observation_settings import ObservationSettings
from reverie.storage import migrations

TOYS, ASTEROIDS = f"{TASKS}/task_toys.py", "ALE/Asteroids-v5"


def test_each_player_draws_for_itself_so_a_symmetric_game_is_seen_to_be_opposed():
    assert examine(Plan(ObservationSettings()), EnvFactory("classic/rps-v2")).rules.competitive


@pytest.mark.usefixtures("inline")
def test_the_last_moves_of_a_truncated_game_are_learned_from(tmp_path):
    small = {"envs": 8, "n_steps": 16, "batch_size": 32, "learning_rate": 0.01}
    settings = {"policy.hidden": 16, "ppo": small, "eval.episodes": 2, "self_play.mode": "off"}
    run = reverie.train(
        "ppo", env=f"{TOYS}:OneMoveEach", out=tmp_path, iterations=6, settings=settings
    )
    assert run.score == 6  # random play has 4


@pytest.mark.parametrize(
    ("name", "keywords", "limit"),
    [
        ("sisl/pursuit-v6", {"max_cycles": 5000}, 5000),
        ("sisl/multiwalker-v10", {"max_cycles": 5000}, 5000),
        ("butterfly/cooperative_pong-v6", {"max_cycles": 5000}, 5000),
        ("BabyAI-BossLevel-v0", {}, 8 * 8**2 * 9),
        (f"{TOYS}:Literal", {}, 3000),
        (f"{TOYS}:Constant", {}, 2600),
        (f"{TOYS}:Year", {}, 8760),
        (f"{TOYS}:Endless", {}, None),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_games_own_limit_is_read_without_playing(name, keywords, limit):
    found = describe(None, EnvFactory(name, keywords))
    assert (found.own_step_limit, found.step_limit) == (limit, limit or 2000)


def frames(env, actions):
    with env:
        first = env.reset(seed=3)[0]
        steps = [env.step(action)[:2] for action in actions]
    return np.array([first, *(step[0] for step in steps)]), [step[1] for step in steps]


@pytest.mark.parametrize("skip", [4, 1])
def test_an_atari_image_is_the_maximum_of_the_emulators_last_two_frames(skip):
    actions = np.random.default_rng(0).integers(14, size=100)
    made = EnvSettings(id=ASTEROIDS, kwargs={} if skip == 4 else {"frameskip": 1})
    pooled, rewards = frames(made.training().make(), actions)
    every, each = frames(gym.make(ASTEROIDS, frameskip=1), np.repeat(actions, skip))
    np.testing.assert_array_equal(pooled[1:], np.maximum(every[1:], every[:-1])[skip - 1 :: skip])
    assert rewards == np.reshape(each, (-1, skip)).sum(axis=1).tolist()
    assert (pooled[20:, 20:].any(axis=-1).sum(axis=(1, 2)) > 300).all()  # the rocks


def test_frames_are_pooled_beneath_a_users_wrappers_and_not_for_older_agents():
    def grey():
        return gym.wrappers.GrayscaleObservation(gym.make(f"ale_py:{ASTEROIDS}"))

    agent = {"kind": "network", "env": json.dumps({"id": "game.py:grey"})}
    old = migrations.agent_from_2(agent, Path())["env"]
    lit = [
        (frames(env.scoring(grey).make(), [0] * 30)[0][-1, 20:] > 0).sum()
        for env in (EnvSettings(id="grey"), EnvSettings(**json.loads(old) | {"id": "grey"}))
    ]
    assert lit[0] > 300 > lit[1]


def test_a_loaded_agent_pools_the_frames_that_it_is_given(tmp_path, monkeypatch, caplog):
    saved, path, seen = agent_file.read(agent_file.locate("zoo:doom-dream")), tmp_path / "a", []
    monkeypatch.setattr(reverie.Agent, "act", lambda _, frame, *rest: seen.append(frame.max()))
    for kwargs in {"frameskip": 1}, {}:
        env = EnvSettings(id=ASTEROIDS, kwargs=kwargs)
        path.write_bytes(agent_file.pack(replace(saved, env=env)))
        agent = reverie.load(path)
        for value in 5, 1, 2:
            agent.act(np.full((2, 2), value))
    assert seen == [5, 5, 2, 5, 1, 2]
    assert caplog.text.count("MaxAndSkipObservation") == 1


def test_an_error_with_no_message_is_shown_with_its_line():
    factory = EnvFactory(f"{TOYS}:Paid", {"locked": True, "db": {"password": "wrong"}})
    with pytest.raises(
        reverie.InputError, match=r"line \d+ of .*task_toys.py.*\n  assert not lock"
    ):
        factory.make()
