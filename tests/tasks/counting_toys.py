"""Environments that count their own steps: each appends a byte to the file `tally`."""

import os
from pathlib import Path

import gymnasium as gym
import numpy as np
from pettingzoo import ParallelEnv

_SHARED = {"place": 0.0}


class Counted(gym.Env):
    """A slider that pays for staying near 0, times the number in the file `prices`, if any."""

    observation_space = gym.spaces.Box(-2, 2, (1,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, tally, length=10, shared=False, prices="", fuse="", fault="raise"):
        self.tally, self.length, self.fuse, self.fault = Path(tally), length, fuse, fault
        self.world, self.prices = _SHARED if shared else {}, prices

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.world["place"] = 0, self.np_random.uniform(-1, 1)
        self.price = float(Path(self.prices).read_text()) if self.prices else 1
        return np.float32([self.world["place"]]), {}

    def step(self, action):
        with self.tally.open("ab", buffering=0) as file:
            file.write(b".")
            if self.fuse and file.tell() == self.fuse:
                if self.fault == "kill the run":
                    os.kill(os.getppid(), 9)
                if self.fault == "raise":
                    raise ZeroDivisionError("the fuse blew")
                os._exit(3)
        self.time += 1
        self.world["place"] = place = float(np.clip(self.world["place"] + action[0] / 4, -2, 2))
        return np.float32([place]), -self.price * abs(place), False, self.time == self.length, {}


class Duel(ParallelEnv):
    """Whoever names the higher number wins from the other."""

    metadata = {"name": "duel"}  # noqa: RUF012
    possible_agents = ("left", "right")

    def __init__(self, tally):
        self.tally = Path(tally)

    def observation_space(self, agent):
        return gym.spaces.Box(0, 5, (1,))

    def action_space(self, agent):
        return gym.spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        return self._each(np.float32([0])), self._each({})

    def step(self, actions):
        with self.tally.open("ab", buffering=0) as file:
            file.write(b".")
        self.time += 1
        lead, ended = float(np.sign(actions["left"] - actions["right"])), self.time == 5
        self.agents = [] if ended else self.agents
        rewards, seen = {"left": lead, "right": -lead}, self._each(np.float32([self.time]))
        return seen, rewards, self._each(ended), self._each(False), self._each({})

    def _each(self, value):
        return dict.fromkeys(self.possible_agents, value)
