"""Environments whose `info` has known totals."""

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

BOX = spaces.Box(-1, 1, (1,))
SEEN = np.zeros(1, np.float32)


class Costly(gymnasium.Env):
    """Six steps. Episodes with an even seed have a fine and a skid, in the second step only."""

    observation_space = action_space = BOX

    def reset(self, seed=None, options=None):
        self.time, self.even = 0, seed % 2 == 0
        return SEEN, {"cost": 1000}

    def step(self, action):
        cost, self.time = [1, 5, 2, 0, 3, 1][self.time], self.time + 1
        info = {
            "cost": np.float32(cost),
            "hot": np.bool_(cost > 2),
            "note": "text",
            "pose": SEEN[:0],
        }
        if self.even and self.time == 2:
            info |= {"fine": 8, "skid": True}
        return SEEN + self.time / 6, float(action[0]), self.time == 6, False, info


class Pair(ParallelEnv):
    """In each of three steps, one agent costs 1 and the other the step's number."""

    possible_agents = "a", "b"
    observation_space = action_space = dict.fromkeys(possible_agents, BOX).get

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, list(self.possible_agents)
        return dict.fromkeys(self.agents, SEEN), {}

    def step(self, actions):
        self.time += 1
        values = SEEN, 0.0, self.time == 3, False
        self.agents = self.agents * (self.time < 3)
        infos = {"a": {"cost": 1}, "b": {"cost": self.time}}
        return *(dict.fromkeys(actions, value) for value in values), infos


class Turns(AECEnv):
    """Each of four moves costs its mover 1, which stays in its `info` while the other moves."""

    possible_agents = "a", "b"
    observation_space = action_space = dict.fromkeys(possible_agents, spaces.Discrete(2)).get

    def reset(self, seed=None, options=None):
        self.time, self.agents, self.agent_selection = 0, list(self.possible_agents), "a"
        self.rewards, self.infos = dict.fromkeys(self.agents, 0), {"a": {}, "b": {}}
        self.terminations = self.truncations = dict.fromkeys(self.agents, False)

    def observe(self, agent):
        return 0

    def step(self, action):
        self.infos[self.agent_selection], self.time = {"cost": 1}, self.time + 1
        self.agent_selection = self.possible_agents[self.time % 2]
        self.terminations = dict.fromkeys(self.agents, self.time == 4)

    def close(self):
        pass
