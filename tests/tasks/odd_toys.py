"""Environments with the habits and faults of those that users bring."""

import os

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Signal(gym.Env):
    """Six steps, each of which shows a side and pays 1 for naming it. Guessing earns 3."""

    observation_space, action_space = spaces.Box(0, 1, (2,)), spaces.Discrete(2)

    def __init__(self, render_mode=None):
        self.render_mode, self.side, self.left = render_mode, 0, 0

    def view(self):
        return np.float32([self.side, 1 - self.side])

    def reward(self, action):
        return float(action == self.side)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, self.left = self.np_random.integers(2), 6
        return self.view(), {}

    def step(self, action):
        reward = self.reward(action)
        self.side, self.left = self.np_random.integers(2), self.left - 1
        return self.view(), reward, not self.left, False, {}


class OneWorld(Signal):
    """All its copies in a process are the same world."""

    world = Signal()

    def reset(self, *, seed=None, options=None):
        return self.world.reset(seed=seed)

    def step(self, action):
        return self.world.step(action)


def stripe(side, shape, dark, light, dtype):
    frame = np.full(shape, dark, dtype)
    frame[4:-4, side * shape[1] // 2 :][:, : shape[1] // 3] = light
    return frame


def viewing(space, view):
    return type("Viewing", (Signal,), {"observation_space": space, "view": view})


def _tiles(self):
    grid = np.ones((7, 7, 3), np.uint8) * np.uint8([1, 0, 0])
    grid[0], grid[3, 3] = (2, 5, 0), (5 + self.side, 1, 0)
    return grid


def _ledger(self):
    table = self.np_random.uniform(0.4, 0.6, (10, 8)) * [9, 9, 9, 9, 700, 700, 1e5, 1]
    table[:, -1] = self.side
    return table.astype(np.float32)


def _by_driver(self):
    drawn = os.environ.get("SDL_VIDEODRIVER") != "dummy"
    return stripe(self.side, (24, 24, 3), 0, 200 * drawn, np.uint8)


BYTES = spaces.Box(0, 255, (24, 24, 3), np.uint8)
Tiles = viewing(spaces.Box(0, 255, (7, 7, 3), np.uint8), _tiles)
Ledger = viewing(spaces.Box(0, 1e5, (10, 8)), _ledger)
Depth = viewing(
    spaces.Box(0, 65535, (24, 24), np.uint16),
    lambda self: stripe(self.side, (24, 24), 900, 840, np.uint16),
)
Divided = viewing(
    spaces.Box(0, 255, (24, 24, 3)),
    lambda self: stripe(self.side, (24, 24, 3), 0.2, 0.7, np.float32),
)
Undivided = viewing(
    spaces.Box(0, 1, (24, 24, 3)), lambda self: stripe(self.side, (24, 24, 3), 60, 200, np.float32)
)
Bytes = viewing(BYTES, lambda self: stripe(self.side, BYTES.shape, 60, 200, np.uint8))
ByDriver = viewing(BYTES, _by_driver)
Blank = viewing(BYTES, lambda _: np.zeros(BYTES.shape, np.uint8))
Still = viewing(BYTES, lambda _: stripe(0, BYTES.shape, 60, 200, np.uint8))
Short = viewing(spaces.Box(0, 1, (5,)), Signal.view)
NaN = viewing(spaces.Box(0, 1, (2,)), lambda self: np.float32([0, np.nan if self.left == 3 else 1]))
Told = viewing(
    spaces.Dict(view=Signal.observation_space, order=spaces.Text(9)),
    lambda self: {"view": Signal.view(self), "order": "ab"[self.side]},
)


class Levers(Signal):
    """Each of three parts of the action earns a third."""

    action_space = spaces.Dict(
        gear=spaces.Discrete(2, start=1),
        rest=spaces.Tuple([spaces.Box(-2, 2, (1,)), spaces.MultiBinary(1)]),
    )

    def reward(self, action):
        assert self.action_space.contains(action), action
        push, switch = action["rest"]
        return np.mean(np.equal([action["gear"] - 1, push[0] > 0, switch[0]], self.side))


class Cockpit(Levers):
    """A stripe tells the side, and a gauge the steps that are left. Rewards are in thousands."""

    observation_space = spaces.Dict(
        eye=spaces.Box(0, 255, (24, 24, 3), np.uint8), gauge=spaces.Box(0, 6, (1,))
    )

    def view(self):
        eye = stripe(self.side, (24, 24, 3), 100, 130, np.uint8)
        return {"eye": eye, "gauge": np.float32([self.left])}

    def reward(self, action):
        return 1000 * super().reward(action)


class Boxed(Signal):
    def step(self, action):
        seen, reward, ended, *_ = super().step(action)
        info = {"huge": 10**400, "large": 1e308, "boxed": np.array(2.0)}
        return seen, np.array([reward]), np.array([ended]), False, info

    def close(self):
        raise OSError("The port is shut.")


class TwoRewards(Signal):
    def reward(self, action):
        return np.ones(2)


class Raising(Signal):
    def reward(self, action):
        return 1 / (self.left - 2)


class OldReset(Signal):
    def reset(self):
        return super().reset()[0]


class OldStep(Signal):
    def step(self, action):
        return *super().step(action)[:3], {}


def wrapped_old_step():
    return gym.wrappers.TimeLimit(OldStep(), 6)


class BadRender(Signal):
    def render(self, mode):
        return mode


class Painted(Signal):
    """It renders floats, with an alpha channel."""

    def render(self):
        return stripe(self.side, (24, 24, 4), 0.2, 0.8, np.float32)


class Pennies(ParallelEnv):
    """What one player wins, the other loses."""

    possible_agents = ("even", "odd")

    def observation_space(self, agent):
        return Signal.observation_space

    def action_space(self, agent):
        return Signal.action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return dict.fromkeys(self.agents, np.zeros(2, np.float32)), {}

    def step(self, actions):
        win, self.agents = 0.1 if actions["even"] == actions["odd"] else -0.1, []
        seen, ended, cut, infos = (
            dict.fromkeys(actions, own) for own in (np.ones(2, np.float32), True, False, {})
        )
        return seen, {"even": win, "odd": -win}, ended, cut, infos
