"""Small games with known answers: masks, memory, turns and opponents."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


class Lanes(gym.Env):
    """Of six lanes, one even and one odd are open. Taking the parity that is shown earns 1.

    A closed lane raises. `source` says where the mask is.
    """

    action_space = spaces.Discrete(6, start=10)

    def __init__(self, source="info"):
        self.source, self.observation_space = source, spaces.Box(0, 1, (1,))
        if source == "observation":
            mask = spaces.MultiBinary(6)
            self.observation_space = spaces.Dict(bit=self.observation_space, action_mask=mask)
        if source == "method":
            self.action_masks = lambda: self.open.astype(bool).tolist()

    def _shown(self):
        self.bit, self.open = int(self.np_random.integers(2)), np.zeros(6, np.int8)
        self.open[2 * self.np_random.integers(3, size=2) + (0, 1)] = 1
        if self.source == "late" and not self.time:
            self.open[:] = 1
            return np.float32([self.bit]), {}
        seen, given = (
            np.float32([self.bit]),
            {"action_mask": self.open[: 5 + (self.source != "short")]},
        )
        if self.source == "observation":
            return {"bit": seen, **given}, {}
        return seen, {} if self.source == "method" else given

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._shown()

    def step(self, action):
        assert self.open[action - 10], f"Lane {action} is closed."
        self.time, reward = self.time + 1, float(action % 2 == self.bit)
        seen, info = self._shown()
        return seen, reward, self.time == 4, False, info


class Delayed(gym.Env):
    """A bit is shown once, and naming it 2 to 4 steps later earns 1."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit, self.left = self.np_random.integers(2), self.np_random.integers(2, 5)
        return np.float32([2 * self.bit - 1, 0]), {}

    def step(self, action):
        self.left -= 1
        done = bool(self.left < 0)
        return np.float32([0, self.left == 0]), float(done and action == self.bit), done, False, {}


class Nim(AECEnv):
    """Take 1 to 3 of 9 stones, and win with the last. The first player can always win."""

    possible_agents, metadata = ("first", "second"), {"render_fps": 2}

    def __init__(self, render_mode=None):
        self.observation_space = dict.fromkeys(self.possible_agents, spaces.Discrete(10)).get
        self.action_space = dict.fromkeys(self.possible_agents, spaces.Discrete(3)).get

    def observe(self, agent):
        return self.stones

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.stones = list(self.possible_agents), "first", 9
        self.truncations, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in "ab")
        self._settle(None)

    def _settle(self, winner):
        self.rewards = {one: (2 * (one == winner) - 1) * bool(winner) for one in self.agents}
        self.terminations = dict.fromkeys(self.agents, bool(winner))
        self.infos = {one: {"action_mask": np.arange(3) < self.stones} for one in self.agents}

    def step(self, action):
        assert action < self.stones
        mover, self.stones = self.agent_selection, self.stones - action - 1
        self.agent_selection = self.agents[mover == "first"]
        self._settle(None if self.stones else mover)

    def render(self):
        return np.uint8(255 * (np.arange(90) < 10 * self.stones))[None].repeat(16, axis=0)


class Race(ParallelEnv):
    """Each player earns 1 for repeating its own bit, and loses what the other earns."""

    possible_agents = ("left", "right")
    observation_space = action_space = dict.fromkeys(possible_agents, spaces.Discrete(2)).get

    def reset(self, seed=None, options=None):
        self.random, self.time = np.random.default_rng(seed), 0
        self.agents = list(self.possible_agents)
        return self._shown(), {}

    def _shown(self):
        self.bits = {one: int(self.random.integers(2)) for one in self.possible_agents}
        return self.bits

    def _rewards(self, actions):
        left, right = (int(actions[one] == self.bits[one]) for one in self.agents)
        return {"left": left - right, "right": right - left}

    def step(self, actions):
        self.time, rewards = self.time + 1, self._rewards(actions)
        ended = dict.fromkeys(self.agents, self.time == 4)
        self.agents = [one for one in self.agents if not ended[one]]
        return self._shown(), rewards, ended, dict.fromkeys(ended, False), {}


class Windfall(Race):
    """Each is paid 10 times the other's bit, which it does not see."""

    def _rewards(self, actions):
        return {"left": 10 * self.bits["right"], "right": 10 * self.bits["left"]}


class WindfallWithState(Windfall):
    def state(self):
        return np.array([*(self.bits[one] for one in self.agents), 7])
