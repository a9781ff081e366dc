"""What `reverie record` writes is read back as it was played, whatever the spaces."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import TOYS
from tiny import tiny

import reverie
from reverie.data.logs import sources
from reverie.data.logs.settings import ColumnSettings, LogSource

pytestmark = pytest.mark.usefixtures("inline")


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def untrained(env, method="ppo"):
    return reverie.train(method, env=env, out="run", iterations=0, settings={"eval.episodes": 1})


def read(path):
    [log] = sources.read_all(LogSource(str(path), ColumnSettings())).values()
    return log


@pytest.mark.parametrize("suffix", ["csv", "npz"])
@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1", "Blackjack-v1", "FrozenLake-v1"])
def test_the_logged_actions_earn_the_logged_rewards(env, suffix):
    path = reverie.record(untrained(env), out=f"log.{suffix}", episodes=3, seed=5, noise=0.5)
    log, game, seed = read(path), gym.make(env), 5
    assert log.observed.shape == game.observation_space.shape
    assert log.action_space == game.action_space
    for actions, rewards in zip(
        *(np.split(rows, np.cumsum(log.lengths)[:-1]) for rows in (log.actions, log.rewards)),
        strict=True,
    ):
        game.reset(seed=seed)
        space, seed = game.action_space, seed + 1
        outcomes = [
            game.step(row.astype(space.dtype).reshape(space.shape)[()]) for row in actions[:-1]
        ]
        assert [outcome[1] for outcome in outcomes] == pytest.approx(rewards[:-1], rel=1e-5)
        assert any(outcomes[-1][2:4])
    assert seed == 8


def test_a_method_trains_on_a_log_of_images_and_numbers():
    env = f"{TOYS}:Mixed"
    path = reverie.record(untrained(env), env=env, out="log.npz", episodes=1, noise=1)
    settings = tiny("dreamer") | {"iterations": 2, "data": str(path), "collect.envs": 1}
    run = reverie.train(
        "dreamer", env=env, out="next", settings=settings | {"collect.warm_up": 100}
    )
    assert run.metrics[0]["env_steps"] == 0
    assert run.metrics[1]["reconstruction_loss"] > 0


def test_noise_is_a_share_of_half_the_range():
    run = untrained("Pendulum-v1")
    plain, noisy = (read(reverie.record(run, out=f"{x}.npz", noise=x)) for x in (0, 0.2))
    assert plain.actions[plain.acted].std() < 0.1
    assert noisy.actions[noisy.acted].std() == pytest.approx(0.4, abs=0.04)


def test_an_earlier_file_is_kept_and_images_are_refused_as_csv(tmp_path):
    run, env = untrained(f"{TOYS}:Beacon"), f"{TOYS}:Beacon"
    (tmp_path / "log.npz").write_text("mine")
    reverie.record(run, env=env, out="log.npz", episodes=1)
    assert b"mine" in [path.read_bytes() for path in tmp_path.glob("log*")]
    with pytest.raises(reverie.InputError, match=r"cannot hold images.*\.npz"):
        reverie.record(run, env=env, out="log.csv")
    assert not list(tmp_path.glob("*.csv*"))
