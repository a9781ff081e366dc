"""Environments of which there is one. Each writes what is done to it in the file `journal`."""

import json
import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np


class Plant(gym.Env):
    """A slider with a noisy sensor, that pays for staying near 0. Its state is in a file."""

    observation_space = gym.spaces.Box(-3, 3, (1,))
    action_space = gym.spaces.Box(-1, 1, (1,))
    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(
        self, journal, stop_at=0, guard=1, exclusive=False, shared=True, period=0, render_mode=None
    ):
        self.journal, self.stop_at, self.guard, self.period = Path(journal), stop_at, guard, period
        self.lock = self.journal.with_suffix(".lock") if exclusive else None
        if self.lock:
            while exclusive == "waits" and self.lock.exists():
                time.sleep(0.01)
            self.lock.touch(exist_ok=False)
        self.state = self.journal.with_suffix(".state" if shared else f".{os.getpid()}-{id(self)}")
        self.noise, self.steps, self.render_mode = np.random.default_rng(), 0, render_mode
        self._note("open")

    def _note(self, event, **details):
        with self.journal.open("a") as file:
            print(json.dumps({"event": event, "process": os.getpid(), **details}), file=file)

    def _read(self, place):
        self.state.write_text(str(place))
        return np.float32([place + self.noise.normal(0, 0.02)])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._note("reset")
        self.time = 0
        return self._read(self.np_random.uniform(-1, 1)), {}

    def step(self, action):
        self._note("step", action=float(action[0]))
        self.time, self.steps = self.time + 1, self.steps + 1
        if self.steps == self.stop_at:
            raise RuntimeError("emergency stop")
        time.sleep(self.period)
        executed = np.clip(action, -self.guard, self.guard)
        place = float(np.clip(float(self.state.read_text()) + executed[0] / 4, -2, 2))
        info = {"executed_action": executed} if executed != action else {}
        return self._read(place), -abs(place), False, self.time == 10, info

    def render(self):
        return np.full((16, 16, 3), 20 * self.time, np.uint8)

    def close(self):
        self._note("close")
        if self.lock:
            self.lock.unlink(missing_ok=True)


def unpaid(render_mode=None, **keywords):
    return gym.wrappers.TransformReward(plant(render_mode, **keywords), lambda _: 0.0)


def plant(render_mode=None, **keywords):
    return gym.wrappers.TimeLimit(Plant(render_mode=render_mode, **keywords), 10)
