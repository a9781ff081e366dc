"""Loading, acting and scoring."""

import shutil
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import toys
from helpers import TOYS
from scipy import stats

import reverie
from reverie.agents import agent_file
from reverie.envs.settings import EnvSettings
from reverie.storage import files, versions
from reverie.storage.formats import Format


def play(agent, env, seed):
    observation, _ = env.reset(seed=seed)
    agent.reset(seed=seed)
    total, actions, ended = 0.0, [], False
    while not ended:
        actions.append(agent.act(observation))
        observation, reward, terminated, truncated, _ = env.step(actions[-1])
        total, ended = total + reward, terminated or truncated
    return total, np.array(actions)


@pytest.mark.usefixtures("inline")
def test_a_lone_agent_file_scores_in_the_users_loop_what_evaluate_says(unbroken, tmp_path):
    path = shutil.copy(unbroken.path / "agent.safetensors", tmp_path / "mine.safetensors")
    result = reverie.evaluate(path, env=toys.beacon, episodes=5, seed=40)
    agent = reverie.load(path)
    assert agent.observation_space == toys.beacon().observation_space
    returns = [play(agent, toys.beacon(), seed)[0] for seed in range(40, 45)]
    assert result.returns == pytest.approx(returns, abs=1e-5)
    low, high = stats.ttest_1samp(result.returns, 0).confidence_interval()
    assert (result.mean, result.ci95) == pytest.approx(((low + high) / 2, (high - low) / 2))
    alone = reverie.evaluate(path, env=toys.beacon, episodes=1, seed=43, workers=1)
    assert alone.returns == result.returns[3:4]


@pytest.mark.usefixtures("inline")
def test_keywords_reach_the_environment_and_its_images_may_differ_in_size(unbroken):
    settings = {"env.kwargs.bonus": 100, "env.kwargs.side": 48}
    assert reverie.evaluate(unbroken, env=toys.beacon, episodes=4, settings=settings).mean > 1008


@pytest.mark.usefixtures("inline")
def test_an_environment_that_does_not_fit_is_refused(unbroken):
    with pytest.raises(reverie.InputError, match="16 x 16 x 3 image, but CartPole-v1 gives 4"):
        reverie.evaluate(unbroken, env="CartPole-v1", episodes=1)


def test_a_sampling_agent_follows_its_seed(unbroken):
    frame = toys.beacon().reset(seed=0)[0]

    def first_action(agent, seed):
        agent.reset(seed=seed)
        return agent.act(frame)

    sampling, steady = reverie.load(unbroken, deterministic=False), reverie.load(unbroken)
    assert first_action(sampling, 1) == first_action(sampling, 1) != first_action(sampling, 2)
    assert first_action(steady, 1) == first_action(steady, 2)


@pytest.mark.parametrize("bad", [np.zeros((5, 5, 3)), np.full((24, 24, 3), np.nan), None, ({}, {})])
def test_a_bad_observation_is_refused(bad, unbroken):
    with pytest.raises(reverie.InputError, match="The observation"):
        reverie.load(unbroken).act(bad)


def test_checkpoints_are_agents_too(unbroken):
    def iteration(suffix):
        return agent_file.read(agent_file.locate(f"{unbroken.path}@{suffix}")).iteration

    assert iteration("last") == iteration("40") == 40
    with pytest.raises(reverie.InputError, match=r"no checkpoint 41\. It keeps: .*40, last"):
        iteration("41")


@pytest.mark.parametrize("name", ["{folder}/trap.py:make", "trap:Trap-v0"])
def test_code_that_an_agent_file_names_is_not_run(name, unbroken, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "trap.py").write_text(f"open({str(tmp_path / 'sprung')!r}, 'w')")
    saved = agent_file.read(unbroken.path / "agent.safetensors")
    env = EnvSettings(id=name.format(folder=tmp_path), train_id=f"{TOYS}:beacon")
    (tmp_path / "gift").write_bytes(agent_file.pack(replace(saved, env=env)))
    reverie.load("gift")
    with pytest.raises(reverie.InputError, match=r"reverie eval gift .*--env .*trap"):
        reverie.evaluate("gift")
    assert not (tmp_path / "sprung").exists()


def test_damaged_foreign_and_newer_files_are_refused(unbroken, tmp_path):
    source = unbroken.path / "agent.safetensors"
    tree = files.unpack(versions.AGENT, source)
    misfit = tree | {"parameters": tree["parameters"] | {"controller": np.zeros((2, 2))}}
    cases = {
        "cannot be read": source.read_bytes()[:-9],
        "not a Reverie agent": files.pack(Format("episodes", 1), tree),
        "Upgrade Reverie": files.pack(Format("agent", 99), tree),
        "damaged agent file": files.pack(versions.AGENT, misfit),
    }
    for message, content in cases.items():
        (tmp_path / "agent").write_bytes(content)
        with pytest.raises(reverie.InputError, match=message):
            reverie.load(tmp_path / "agent")


def test_the_shipped_driver_laps_the_unmodified_game_holding_each_action():
    assert agent_file.locate("zoo:carracing").stat().st_size < 3e6
    env = gym.make("CarRacing-v3")
    total, actions = play(reverie.load("zoo:carracing"), env, seed=0)
    assert total > 850
    assert all(map(env.action_space.contains, actions))
    np.testing.assert_array_equal(actions[0:600:3], actions[2:600:3])
