"""What `mpc` makes of logs when it has no environment."""

import math
import shutil

import gymnasium as gym
import numpy as np
import pandas as pd
import pins
import pytest

import reverie
from reverie.data.logs import sources
from reverie.methods.planning.dynamics import angles
from reverie.methods.planning.dynamics.networks import Dynamics
from reverie.training import request


def pendulum(period, seconds=20, seed=0):
    """It goes round several times, and its angle counts the turns. A torque is held for 40 ms."""
    random, angle, speed, rows = np.random.default_rng(seed), 0.0, 0.0, []
    for tick in range(1000 * seconds):
        if tick % 40 == 0:
            torque = random.uniform(-8, 8) + 5 * np.sign(speed) * (abs(speed) < 7)
        if tick % round(1000 * period) == 0:
            rows.append((tick / 1000, angle, speed, torque))
        speed += (torque - 20 * math.sin(angle) - 0.2 * speed) / 1000
        angle += speed / 1000
    return pd.DataFrame(rows, columns=["time", "obs_angle", "obs_speed", "action"])


@pytest.mark.parametrize(
    ("written", "wanted"),
    [
        (lambda angle: angle, {0: (None, math.tau)}),
        (np.degrees, {0: (None, 360)}),
        (lambda angle: angle % math.tau, {0: (0, math.tau)}),
        (lambda angle: (np.degrees(angle) + 180) % 360 - 180, {0: (-180, 360)}),
        (lambda angle: 1.7 * angle, {}),
        (lambda angle: 20 * np.sin(angle), {}),
    ],
)
def test_angles_are_found_however_they_are_written(written, wanted):
    log = pendulum(0.04)
    seen = np.column_stack([written(log.obs_angle), log.obs_speed])
    actions = log[["action"]].to_numpy()[:-1]
    assert angles.found_in(seen[:-1], actions, seen[1:], np.zeros(len(actions))) == wanted


def test_an_angle_that_counts_turns_is_not_wrapped():
    model = Dynamics(2, 1, (4,), (4,), "relu", angles=(0, 1), turns=(360, 360), lowest=(None, 0))
    assert model.moved(np.array([715.0, 355]), np.array([10.0, 10])).tolist() == [725, 5]


def test_one_model_fits_logs_of_several_periods(tmp_path, inline, capsys):
    (logs := tmp_path / "logs").mkdir()
    for seed, period in enumerate((0.002, 0.005, 0.04)):
        pendulum(period, seed=seed).to_csv(logs / f"{seed}.csv", index=False)
    settings = {"data": str(logs), "model.members": 1, "report.page": False}
    run = reverie.train("mpc", out=tmp_path / "run", iterations=1, settings=settings)
    assert run.score > -0.005
    said = capsys.readouterr().err
    assert "Read 3 logs. Observations: obs_angle, obs_speed. Actions: action. Time: time." in said
    assert "3 episodes, 1,497 steps, 0 terminations, a period of 40 ms" in said
    assert "The agent has not been scored" in said
    assert reverie.load(run.path, reward=lambda *step: step[0][:, 0]).period == 0.04


def test_a_run_from_before_times_were_read_still_reads_its_logs(tmp_path):
    log = pendulum(0.002, 1).sample(frac=0.4, random_state=0).sort_index()
    log.assign(obstacle_id=1, done=True).to_csv(tmp_path / "log.csv", index=False)
    run = shutil.copytree(pins.STORED / "0.2.0/mpc", tmp_path / "run")
    text = (
        (run / "config.toml").read_text().replace("# data is unset", f"data = '{tmp_path}/log.csv'")
    )
    (run / "config.toml").write_text(text)
    config = request.resolve(run, tmp_path / "other", {}).config
    assert not config.find_angles
    assert sources.read_all(config.logs)["log"].observations.shape == (len(log), 3)


class Tank(gym.Env):
    """A higher level pays more, until it overflows at 1."""

    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf), gym.spaces.Box(-1, 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = self.np_random.uniform(-0.2, 0.2)
        return np.float32([self.level]), {}

    def step(self, action):
        self.level += 0.2 * action.item()
        return np.float32([self.level]), self.level if self.level < 1 else -3.0, False, False, {}


def tank():
    return gym.wrappers.TimeLimit(Tank(), 30)


def test_a_planner_beats_its_logs_and_stays_where_they_are(tmp_path, inline):
    env, random, rows = tank(), np.random.default_rng(0), []
    for episode in range(30):
        seen = env.reset(seed=episode)[0]
        for _ in range(30):
            action = np.clip(random.normal(-1.5 * seen, 0.5), -1, 1)
            after, reward, *_ = env.step(action)
            rows.append((episode, seen.item(), action.item(), reward))
            seen = after
    log = pd.DataFrame(rows, columns=["episode", "obs", "action", "reward"])
    log.to_csv(tmp_path / "log.csv", index=False)
    settings = {"data": str(tmp_path / "log.csv"), "model.members": 1, "report.page": False}
    run = reverie.train("mpc", out=tmp_path / "run", iterations=1, settings=settings)
    careful, bold = (
        reverie.evaluate(run.path, env=tank, episodes=1, settings=own).mean
        for own in ({}, {"planner.pessimism": 0})
    )
    assert bold < log.reward.sum() / 30 < careful - 5
