"""Other people's environments: home-made games, odd spaces, rendered frames, Doom and Atari."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest
from helpers import BEACON, COMMAND, HERE, TASKS, TOYS, cli, is_gone, wait_until
from PIL import Image

import reverie
from reverie.envs.factory import EnvFactory
from reverie.envs.vector.gymnasium_vec_env import GymnasiumVecEnv
from reverie.envs.vector.vec_env_cache import vec_env_for
from reverie.training import check

CATCH = f"{HERE.parent}/examples/catch.py:Catch"
DOOM = "reverie/DoomTakeCover-v0"


def test_check_finds_the_habits_of_a_home_made_game():
    report = cli("check", "--env", CATCH, "--set", "env.kwargs.fps=120").stdout
    for finding in ("no time limit", "ignores the seed", "interfere", "one buffer", "sleeps"):
        assert finding in report
    assert "world-model, es, dip, ppo, pbt: will be slow" in report


def test_check_finds_nothing_wrong_with_cartpole():
    report = cli("check", "--env", "CartPole-v1").stdout
    assert "Findings: none" in report
    assert "steps/s" in report


def test_a_home_made_game_trains_one_copy_at_a_time_and_can_be_watched(
    tmp_path, caplog, monkeypatch
):
    run = reverie.train(BEACON, env=CATCH, out=tmp_path / "run", iterations=1, workers=1)
    assert "each process plays one at a time" in caplog.text
    # RolloutResult side by side, the copies would have drawn each other's balls from `random`.
    alone = reverie.evaluate(run, env=CATCH, episodes=16, seed=100_000, workers=1)
    assert run.score == alone.mean
    with Image.open(run.path / "seen.png") as seen:
        assert np.asarray(seen)[20:].std() > 20

    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    shown = cli("watch", run.path, "--env", CATCH, "--live", "--out", tmp_path / "catch.gif")
    assert shown.returncode == 0, shown.stderr
    with Image.open(tmp_path / "catch.gif") as gif:
        assert gif.n_frames > 15
    if sys.platform == "linux":
        for name in ("SDL_VIDEODRIVER", "DISPLAY", "WAYLAND_DISPLAY", "XDG_RUNTIME_DIR"):
            monkeypatch.delenv(name, raising=False)
        assert "no display" in cli("watch", run.path, "--env", CATCH, "--live").stderr


@pytest.mark.usefixtures("inline")
def test_it_learns_from_a_dict_with_an_image_and_acts_with_switches(tmp_path):
    settings = {"env.max_steps": 5, "rounds": 1}
    run = reverie.train(
        BEACON, env=f"{TOYS}:Mixed", out=tmp_path / "run", iterations=40, settings=settings
    )
    assert run.score == 10


@pytest.mark.usefixtures("inline")
def test_rendered_frames_can_replace_a_vector_state(tmp_path):
    settings = {"env.rendered": True, "eval.episodes": 2, "collect.episodes": 2}
    run = reverie.train(
        BEACON, env="CartPole-v1", out=tmp_path / "run", iterations=1, settings=settings
    )
    agent, env = reverie.load(run), gym.make("CartPole-v1", render_mode="rgb_array")
    env.reset(seed=0)
    assert agent.observation_space.contains(env.render())
    assert env.action_space.contains(agent.act(env.render()))
    assert reverie.evaluate(run, episodes=2, seed=100_000).mean == run.score


@pytest.mark.usefixtures("inline")
def test_the_disk_is_checked_before_collecting(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=100))
    with pytest.raises(reverie.RunError, match="24 episodes need about"):
        reverie.train(BEACON, out=tmp_path / "run")


def test_doom_held_for_four_tics_equals_four_steps_and_ends_on_a_real_frame():
    batch, random = vec_env_for(EnvFactory(DOOM)), np.random.default_rng(0)
    with gym.make(DOOM) as env:
        np.testing.assert_array_equal(batch.start([0], [5]).observations[0], env.reset(seed=5)[0])
        total = np.zeros(2)
        while True:
            action = random.integers(3)
            held = batch.step(np.array([0]), np.array([action]), 4)
            for _ in range(held.steps[0]):
                frame, reward, dead, _, _ = env.step(action)
                total[1] += reward
            total[0] += held.rewards[0]
            assert dead == held.terminated[0]
            if dead:
                break
            np.testing.assert_array_equal(held.observations[0], frame)
    batch.close()
    assert total[0] == total[1] > 50
    assert frame.any()


def test_dooms_limit_is_a_truncation():
    assert gym.spec(DOOM).max_episode_steps == 2100
    batch = vec_env_for(EnvFactory(DOOM, {"skill": 5}, max_steps=6))
    batch.start([0], [0])
    steps = [batch.step(np.array([0]), np.array([0]), 4) for _ in range(2)]
    batch.close()
    assert [(step.steps[0], step.terminated[0], step.truncated[0]) for step in steps] == [
        (4, False, False),
        (2, False, True),
    ]


@pytest.mark.parametrize("env", [DOOM, "VizdoomBasic-v1"])
def test_an_interrupted_doom_run_leaves_no_process_or_file(env, tmp_path):
    before = set(Path("/dev/shm").glob("ViZDoom*"))
    command = [
        *COMMAND,
        "train",
        "dream",
        "--env",
        env,
        "--set=job_size=2",
        "--workers=1",
        "--set=collect.episodes=500",
    ]
    with subprocess.Popen([*command, "--out", "run"], cwd=tmp_path) as process:
        wait_until(lambda: list(tmp_path.glob("run/episodes/*.safetensors")))
        family = psutil.Process(process.pid).children(recursive=True)
        assert "vizdoom" in [member.name() for member in family]
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    wait_until(lambda: all(map(is_gone, family)))
    wait_until(lambda: set(Path("/dev/shm").glob("ViZDoom*")) <= before, seconds=60)
    assert os.listdir(tmp_path) == ["run"]  # noqa: PTH208


def test_atari_ids_resolve_unaided_and_a_missing_extra_is_named(monkeypatch):
    with EnvFactory("ALE/SpaceInvaders-v5").make() as env:
        assert env.observation_space.shape == (210, 160, 3)
    monkeypatch.setitem(sys.modules, "ale_py", None)
    with pytest.raises(reverie.InputError, match=r'pip install ".\[atari\]"'):
        EnvFactory("ALE/Pong-v5").make()


def test_an_atari_game_restored_from_a_snapshot_plays_as_after_a_seeded_reset():
    factory, slots = EnvFactory("ALE/SpaceInvaders-v5"), np.arange(2)
    actions = np.random.default_rng(0).integers(6, size=150)

    def play(batch, seeds):
        frames = [batch.start(range(len(seeds)), seeds).observations]
        frames += [batch.step(slots, np.array([a, a]), 1).observations for a in actions]
        return np.array(frames)[:, 1]

    expected = play(GymnasiumVecEnv(factory), [1, 7])
    play(vec_env_for(factory), [2, 3])
    np.testing.assert_array_equal(play(vec_env_for(factory), [7, 7]), expected)


def test_the_shipped_doom_agent_outlives_random_play():
    result = reverie.evaluate("zoo:doom-dream", episodes=8, workers=1)
    assert (result.env, result.mean > 500) == (DOOM, True)  # random play: about 280


def test_mujoco_is_drawn_without_a_display_or_says_what_it_needs(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    assert "Findings: none" in check.check("InvertedPendulum-v5", {})
    monkeypatch.setenv("MUJOCO_GL", "glfw")
    done = cli("check", "--env", "InvertedPendulum-v5")
    assert "apt-get install libosmesa6" in done.stdout
    assert "Traceback" not in done.stderr


@pytest.mark.filterwarnings("ignore:.*out of date")
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("LunarLander-v2", "LunarLander-v3"),
        ("Ant-v2", "Ant-v5"),
        ("PongDeterministic-v0", "ALE/Pong"),
    ],
)
def test_an_id_from_the_old_gym_is_given_its_successor(old, new):
    with pytest.raises(reverie.InputError, match=new):
        EnvFactory(old).make()


@pytest.mark.filterwarnings("ignore:.*out of date")
def test_an_old_id_that_gymnasium_robotics_registers_again_is_given_its_successor_too():
    assert "Use Ant-v5" in cli("check", "--env", "gymnasium_robotics:Ant-v2").stderr


@pytest.mark.usefixtures("inline")
def test_copies_that_share_their_state_train_as_a_single_one_would(tmp_path, caplog):
    changes = {"job_size": 1, "ppo.envs": 3, "ppo.n_steps": 4, "report.page": False}
    changes |= {"eval.every": 2, "eval.episodes": 2, "env.max_steps": 6}
    apart, shared = (
        reverie.train(
            "ppo",
            env=f"{TASKS}/odd_toys.py:{name}",
            out=tmp_path / name,
            iterations=4,
            settings=changes | copies,
        )
        for name, copies in (("Signal", {"ppo.envs": 1, "ppo.n_steps": 12}), ("OneWorld", {}))
    )
    assert [row | {"seconds": 0} for row in shared.metrics] == [
        row | {"seconds": 0} for row in apart.metrics
    ]
    assert "share their state" in caplog.text
