"""Environments whose keywords and limits are the point."""

import gymnasium as gym
import numpy as np
from game_toys import Nim
from gymnasium import spaces

LAST_STEP = 2600


class Paid(gym.Env):
    """One step, which pays the keyword `pay`. It may need a password."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)

    def __init__(self, pay=0.0, locked=False, **more):
        assert not locked or more["db"]["password"] == "made-up-password"
        self.pay = pay

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.np_random.uniform(-1, 1, 2).astype(np.float32), {}

    def step(self, action):
        return np.zeros(2, np.float32), self.pay, True, False, {}


class Literal(Paid):
    def step(self, action):
        self.time += 1
        return np.zeros(2, np.float32), 0.0, self.time > 2999, False, {}


class Constant(Paid):
    def step(self, action):
        self.time = self.time + 1
        return np.zeros(2, np.float32), 0.0, False, LAST_STEP <= self.time, {}  # noqa: SIM300


class Year(Paid):
    prices = np.zeros(8761)

    def step(self, action):
        self.time += 1
        return np.zeros(2, np.float32), 0.0, False, self.time == len(self.prices) - 1, {}


class Endless(Paid):
    """Neither of its comparisons is a time limit."""

    total = 0

    def step(self, action):
        self.time += 1
        self.total += 1
        return (
            np.zeros(2, np.float32),
            float(self.time > 10),
            False,
            False,
            {"old": self.total > 9000},
        )


class OneMoveEach(Nim):
    """It is truncated after two moves, each of which pays the stones that it takes."""

    def step(self, action):
        mover, self.stones = self.agent_selection, self.stones - action - 1
        self.agent_selection = self.agents[mover == "first"]
        self.rewards = {one: float(action + 1) * (one == mover) for one in self.agents}
        self.truncations = dict.fromkeys(self.agents, mover == "second")
