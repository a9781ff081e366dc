"""One task, with the oddities of real sensors and rewards: the action should equal a cue."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

NORTH = 6_371_000.25


class Cue(gym.Env):
    """The best score is 5, and the best that ignores the cue is 3.5. `base` adds to both."""

    def __init__(self, untidy=False, base=0.0, fine=0.0, bound=1.0, unit=1.0):
        self.action_space = spaces.Box(-float(bound), float(bound), (1,), np.float32)
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)
        self.untidy, self.base, self.fine, self.unit = untidy, base, fine, unit

    def shown(self):
        self.cue = self.np_random.uniform(-0.6, 0.6)
        if not self.untidy:
            return np.array([self.cue])
        return np.array([0 if self.np_random.random() < 0.01 else NORTH + 0.01 * self.cue])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.shown(), {}

    def step(self, action):
        setting, self.time = float(action[0]) / self.unit, self.time + 1
        reward = self.base + 1 - abs(setting - self.cue) - self.fine * (abs(setting) > 0.97)
        return self.shown(), reward, False, self.time == 5, {}


def far_north(obs, action, next_obs, goal):
    return obs[:, 0]
