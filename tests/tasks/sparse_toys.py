"""Tasks that pay only on success."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

GOAL = Box(-1, 1, (2,))


class Puck(gym.Env):
    """Steer a point to within a small distance of a goal, which random play seldom does."""

    observation_space = Dict(achieved_goal=GOAL, desired_goal=GOAL, observation=Box(0, 1, (1,)))
    action_space = Box(-1, 1, (2,))

    def __init__(self, ends=False, gain=1.0, effort=0.0, paid_within=0.08):
        self.ends, self.gain, self.effort, self.paid_within = ends, gain, effort, paid_within

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = self.np_random.uniform(-0.9, 0.9, (2, 2)).astype(np.float32)
        self.time = 0
        return self.seen(), {}

    def seen(self):
        parts = self.place, self.goal, np.zeros(1, np.float32)
        return dict(zip(self.observation_space, parts, strict=True))

    def step(self, action):
        self.place, self.time = np.clip(self.place + np.float32(0.2) * action, -1, 1), self.time + 1
        there = bool(np.linalg.norm(self.place - self.goal) < self.paid_within)
        reward = self.gain * (there - 1) - self.effort * float(action @ action)
        return self.seen(), reward, self.ends and there, self.time == 20, {"is_success": there}

    def compute_reward(self, achieved, desired, info):
        return (np.linalg.norm(achieved - desired, axis=-1) < 0.08) - 1.0


class OneByOne(Puck):
    """Given a batch, it measures along the wrong axis."""

    def compute_reward(self, achieved, desired, info):
        return np.resize(
            (np.linalg.norm(achieved - desired, axis=0) < 0.08) - 1.0, achieved.shape[:-1]
        )


class NeedsInfo(Puck):
    def compute_reward(self, achieved, desired, info):
        return info["is_success"] - 1.0


class IgnoresItsGoals(Puck):
    def compute_reward(self, achieved, desired, info):
        return super().compute_reward(achieved, self.goal, info)


class Hall(gym.Env):
    """A reward at the far end, against a slope that takes random play back to the start.

    With a `screen`, leaning on the near wall fills some numbers with noise. It `stays` or goes.
    """

    def __init__(self, choices=False, screen="", effort=0.0, pays=True):
        self.screen, self.effort, self.pays = screen, effort, pays
        self.observation_space = Box(0, 1, (9 if screen else 1,))
        self.action_space = Discrete(3) if choices else Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen, self.time = np.zeros(self.observation_space.shape, np.float32), 0
        return self.seen.copy(), {}

    def step(self, action):
        push = action - 1 if isinstance(self.action_space, Discrete) else float(action[0])
        place, self.time = self.seen[0] + 0.06 * push - 0.02, self.time + 1
        self.seen[0] = np.clip(place, 0, 1)
        if place < -0.05:
            self.seen[1:] = self.np_random.random(len(self.seen) - 1)
        elif self.screen == "goes":
            self.seen[1:] = 0
        there = bool(self.pays and place >= 1)
        reward = 10.0 * there - self.effort * push**2
        return self.seen.copy(), reward, there, self.time == 60, {"success": there}


def limited(kind, steps):
    return lambda **keywords: gym.wrappers.TimeLimit(kind(**keywords), steps)


puck, hall = limited(Puck, 20), limited(Hall, 60)


def steer(observation):
    return np.clip(5 * (observation["desired_goal"] - observation["achieved_goal"]), -1, 1)
