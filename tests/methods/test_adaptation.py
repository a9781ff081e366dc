"""Faults, FAMLE, the adapting agent, deployments and logs."""

import json
import re
import runpy

import gymnasium as gym
import jax
import numpy as np
import pytest
from helpers import HERE, TOYS, cli, outcome
from PIL import Image

import reverie
from reverie.data.logs import sources
from reverie.data.logs.settings import LogSource
from reverie.envs.faults import Faults, Faulty
from reverie.simulators import ARM

DAMAGE = (-1, 1, 1, 0, 1)
SMALL = {
    "model": {"hidden": 16, "embedding": 2},
    "fit.steps": 150,
    "meta": {"iterations": 1, "updates": 150, "inner_steps": 20, "learning_rate": 1e-3},
    "planner": {"horizon": 3, "passes": 2},
    "adapt": {"window": 10, "steps": 0},
}


def test_the_arm_has_the_statistics_of_the_papers():
    env, random = gym.make(ARM), np.random.default_rng(0)
    states = np.array(
        [
            [env.reset()[0]] + [env.step(action)[0] for action in random.uniform(-1, 1, (50, 5))]
            for _ in range(40)
        ]
    )
    spread = np.diff(states, axis=1).std(axis=(0, 1))
    assert spread[:10] == pytest.approx([2.2] * 5 + [0.54] * 5, rel=0.1)
    env = gym.make(ARM, gains=DAMAGE, offsets=(0.75, 0, 0, 0, 0))
    env.reset()
    assert sum(env.step(np.zeros(5))[1] for _ in range(50)) == pytest.approx(3.4, abs=0.05)
    last = [env.step(np.ones(5))[0] for _ in range(20)][-1]
    assert last[:5] == pytest.approx([-90 - np.degrees(1.4), 60, 60, 0, 60])


def test_faults_change_motors_sensors_and_physics():
    wrapped = Faulty(gym.make(ARM), Faults(gains=DAMAGE, offsets=[270] + [0] * 11))
    own = gym.make(ARM, gains=DAMAGE, offsets=(0.75, 0, 0, 0, 0))
    for env in wrapped, own:
        env.reset()
    assert wrapped.step(np.ones(5))[0] == pytest.approx(own.step(np.ones(5))[0])

    ant = Faulty(gym.make("Ant-v5", reset_noise_scale=0), Faults(yaw=90, mass=2, friction=0.5))
    sound, model = gym.make("Ant-v5").unwrapped.model, ant.unwrapped.model
    assert ant.reset(seed=0)[0][1:5] == pytest.approx([0.5**0.5, 0, 0, 0.5**0.5])
    assert model.body_mass == pytest.approx(2 * sound.body_mass)
    assert model.geom_friction[:, 0] == pytest.approx(0.5 * sound.geom_friction[:, 0])
    ant.set_faults(Faults())
    assert model.body_mass == pytest.approx(sound.body_mass)


def test_famle_tells_situations_apart_fine_tunes_on_a_new_one_and_resumes_exactly(tmp_path, inline):
    changes = SMALL | {"env.max_steps": 10, "rounds": 2, "collect.episodes": [20, 2]}
    arguments = {"env": f"{TOYS}:Slider", "settings": changes}
    run = reverie.train("famle", out=tmp_path / "whole", iterations=4, **arguments)
    schedule = [{"step": 20, "gains": -1}, {"step": 40, "gains": 0}]
    result = reverie.evaluate(
        run, env=arguments["env"], episodes=6, adapt=True, settings={"deploy.schedule": schedule}
    )
    believed = [max(belief, key=belief.get) for belief in result.beliefs[1::2]]
    assert believed == ["healthy", "motor 1 reversed", "motor 1 dead"]
    assert result.returns[3] > -2.5  # standing still earns -8
    for iterations in (1, 3, 4):
        parts = reverie.train("famle", out=tmp_path / "parts", iterations=iterations, **arguments)
    assert outcome(parts.path) == outcome(run.path)

    def error_on_a_stronger_motor(**adapt):
        adapt = {"window": 40, "steps": 100, "slice": 100, "learning_rate": 0.01} | adapt
        agent, random = reverie.load(run, settings={"adapt": adapt}), np.random.default_rng(0)
        for place, push in random.uniform(-1, 1, (60, 2, 1)):
            agent.observe(place, push, place + push)
            agent.act(place)
        agent.reset(0)
        return np.mean([abs(agent.predict([0], [push]) - push) for push in (-0.8, 0.8)])

    untuned = error_on_a_stronger_motor(steps=0)
    assert untuned > 0.3
    assert (
        max(error_on_a_stronger_motor(mode=mode) for mode in ("online", "episodic")) < untuned / 3
    )


def test_famle_learns_one_policy_for_all_situations_and_follows_its_belief(tmp_path, inline):
    changes = SMALL | {
        "env.max_steps": 10,
        "job_size": 2,
        "behaviour": {"iterations": 8, "updates": 120, "warm_up": 600, "per_update": 1},
        "joint": {"iterations": 1, "steps": 200, "batch_size": 32},
        "actor.hidden": 32,
        "critic": {"hidden": [32, 32], "quantiles": 4, "batch_size": 64, "n_steps": 1},
    }
    arguments = {"env": f"{TOYS}:Slider", "settings": changes}
    run = reverie.train("famle", out=tmp_path / "whole", iterations=11, **arguments)

    def reversed_motor(kind, mode):
        settings = {"env.faults.gains": -1, "planner.kind": kind, "adapt.mode": mode}
        scored = reverie.evaluate(
            run, env=arguments["env"], episodes=4, adapt=mode != "off", settings=settings
        )
        return np.mean(scored.returns[1:])

    assert min(reversed_motor(kind, "online") for kind in ("policy", "icem")) > -4
    assert reversed_motor("policy", "off") < -8  # as standing still earns
    for iterations in (3, 8, 11):
        parts = reverie.train("famle", out=tmp_path / "parts", iterations=iterations, **arguments)
    assert outcome(parts.path) == outcome(run.path)


def play(agent, seed, steps=50):
    env, total = gym.make(ARM, gains=DAMAGE), 0
    observation, _ = env.reset(seed=seed)
    agent.reset(seed)
    for _ in range(steps):
        observation, reward, *_ = env.step(agent.act(observation))
        total += reward
    return total


@pytest.mark.xdist_group("arm")
def test_the_shipped_arm_adapts_keeps_it_and_never_compiles_again(tmp_path):
    agent, compilations = reverie.load("zoo:arm-famle"), []
    still, seen = np.zeros(5), gym.make(ARM).reset()[0]
    fresh = agent.predict(seen, np.ones(5))

    def listen(event, *_, **__):
        compilations.append(event) if "backend_compile" in event else None

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        assert [play(agent, seed) for seed in range(3)][-1] > 30
        assert agent.situations[agent.belief.argmax()] == "motor 1 reversed"
        agent.save(tmp_path / "adapted.safetensors")
        belief, goal = agent.belief, agent.goal
        for bad in (np.full(12, np.nan), np.zeros(3)):
            with pytest.raises(reverie.InputError, match="observation"):
                agent.act(bad)
            with pytest.raises(reverie.InputError, match="observation"):
                agent.observe(seen, still, bad)
        with pytest.raises(reverie.InputError, match="goal must be 2"):
            agent.goal = [1, np.inf]
        assert (agent.belief.tolist(), agent.goal.tolist()) == (belief.tolist(), goal.tolist())
        score = play(agent, 9, 20)
        agent.forget()
        assert agent.predict(seen, np.ones(5)).tolist() == fresh.tolist()
        agent.goal = 0, 1
        agent.act(seen)
        agent.observe(seen, still, seen, reward=0.5)
        agent.act(seen)
        assert np.asarray(agent._carry["adaptation"]["count"]).tolist() == [1]
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert not compilations
    assert play(reverie.load(tmp_path / "adapted.safetensors"), 9, 20) == score


def test_a_deployment_recovers_in_mid_run_and_its_log_can_be_trained_on(tmp_path, inline):
    logs, changes = tmp_path / "logs", ["round_steps=60", f"videos={tmp_path}/videos"]
    changes += [f"transitions={logs}/field.npz", "schedule=[{step=60, gains=[-1,1,1,1,1]}]"]
    options = [f"--set=deploy.{change}" for change in changes]
    result = json.loads(
        cli("eval", "zoo:arm-famle", "--adapt", "--episodes=3", "--json", *options).stdout
    )
    assert result["returns"][2] > 50
    believed = [max(belief, key=belief.get) for belief in result["beliefs"]]
    assert believed[::2] == ["healthy", "motor 1 reversed"]
    assert Image.open(tmp_path / "videos/round-001.gif").n_frames > 40
    log = sources.read_all(LogSource(str(logs)))["field"]
    assert (log.lengths.tolist(), log.rewards.sum()) == (
        [181],
        pytest.approx(sum(result["returns"])),
    )

    changes = {"data": str(logs), "fit.steps": 200, "model.members": 1}
    run = reverie.train("mpc", out=tmp_path / "run", iterations=1, settings=changes)
    assert -run.score == run.metrics[-1]["model_error"] / run.metrics[-1]["model_baseline"]
    (logs / "more.npz").write_bytes((logs / "field.npz").read_bytes())
    with pytest.raises(reverie.InputError, match="data is 'logs with SHA"):
        reverie.train(run, iterations=2)


def log_with(**changes):
    arrays = {
        "observations": np.zeros((6, 2)),
        "actions": np.zeros((6, 1)),
        "episode_starts": np.arange(6) % 3 == 0,
        "action_low": -1,
        "action_high": 1,
    }
    return {name: values for name, values in (arrays | changes).items() if values is not None}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"actions": np.zeros((5, 1))}, r"actions has shape \(5, 1\), and needs \(6, N\)"),
        ({"rewards": [0, np.nan, 0, 0, 0, 0]}, "row 1, column 'rewards' has no number"),
        ({"action_high": 2}, "b.npz has actions in .*2.0.*but a.npz"),
        ({"actions": None}, "lacks both.*and has: observations"),
        ({"rewrds": np.zeros(6)}, "Did you mean rewards"),
        ({"episode_starts": np.ones(6)}, "at least two transitions"),
        ({"observations": np.zeros((6, 3))}, "b.npz has 3 observed numbers.*a.npz has 2"),
        ({"observations": np.array([{}] * 6)}, "plain arrays"),
        ({"version": 2}, "Upgrade Reverie"),
    ],
)
def test_a_faulty_log_is_refused_by_file_and_row(tmp_path, changes, message):
    np.savez(tmp_path / "a.npz", **log_with(actions=[0, 0, np.nan, 0, 0, 9]))  # rows with no action
    np.savez(tmp_path / "b.npz", **log_with(**changes))
    with pytest.raises(reverie.InputError, match=message):
        sources.read_all(LogSource(str(tmp_path)))


def test_logs_without_rewards_train_but_need_a_reward_to_act(tmp_path, inline):
    np.savez(tmp_path / "a.npz", **log_with(discrete=True))
    changes = SMALL | {"data": str(tmp_path)}
    run = reverie.train("famle", out=tmp_path / "run", iterations=1, settings=changes)
    with pytest.raises(reverie.InputError, match="no rewards"):
        reverie.load(run)
    agent = reverie.load(run, reward=lambda before, action, after, goal: action[:, 0])
    assert agent.act([0, 0]) == -1


@pytest.mark.xdist_group("arm")
def test_the_examples_reach_their_goals_and_recognise_a_wave(tmp_path, monkeypatch, capsys, inline):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(f"{HERE.parent}/examples/robot.py")
    misses = re.findall(r"(\S+) m from", capsys.readouterr().out)
    assert len(misses) == 3
    assert max(map(float, misses)) < 0.2
    runpy.run_path(f"{HERE.parent}/examples/sine.py")
    before, _, after = map(float, re.findall(r"(\S+) mean squared", capsys.readouterr().out))
    assert after < 0.2 * before
