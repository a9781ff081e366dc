"""Small PettingZoo environments with known answers."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Crew(ParallelEnv):
    """Three unlike agents leave after steps 2, 5 and 9, each with a farewell of 100.

    Each is shown a bit, and earns 1 for repeating it. With `late`, the last joins after step 1.
    """

    possible_agents = ("cook", "pilot", 7)

    def __init__(self, late=False):
        self.late, self.stays = late, dict(zip(self.possible_agents, (2, 5, 9), strict=True))
        seen = spaces.Discrete(2), spaces.Box(0, 1, (3,)), spaces.Dict(bit=spaces.MultiBinary(1))
        done = spaces.Discrete(2, start=3), spaces.Box(2, 4, (1,)), spaces.MultiBinary(2)
        self.observation_space = dict(zip(self.possible_agents, seen, strict=True)).get
        self.action_space = dict(zip(self.possible_agents, done, strict=True)).get

    def reset(self, seed=None, options=None):
        self.random, self.time = np.random.default_rng(seed), 0
        self.agents = list(self.possible_agents[: 3 - self.late])
        return self._shown(self.agents), {}

    def _shown(self, agents):
        self.bit = bit = int(self.random.integers(2))
        everyone = {"cook": bit, "pilot": np.full(3, bit, np.float32), 7: {"bit": np.int8([bit])}}
        return {agent: everyone[agent] for agent in agents}

    def step(self, actions):
        assert set(actions) == set(self.agents)
        assert all(self.action_space(agent).contains(action) for agent, action in actions.items())
        self.time += 1
        said = {"cook": lambda a: a - 3, "pilot": lambda a: a[0] > 3, 7: lambda a: a[1]}
        present = self.agents + [7] * (self.late and self.time == 1)
        gone = {agent: self.time == self.stays[agent] for agent in present}
        rewards = {
            agent: float(said[agent](action) == self.bit) + 100 * gone[agent]
            for agent, action in actions.items()
        }
        self.agents = [agent for agent in present if not gone[agent]]
        return self._shown(present), rewards, gone, dict.fromkeys(present, False), {}


class Signal(ParallelEnv):
    """The speaker sees a bit and says a word. Both earn 1 if the listener then names the bit."""

    possible_agents = ("speaker", "listener")
    observation_space = {"speaker": spaces.Discrete(2), "listener": spaces.Discrete(4)}.get
    action_space = {"speaker": spaces.Discrete(3), "listener": spaces.Discrete(2)}.get

    def reset(self, seed=None, options=None):
        self.bit, self.word = int(np.random.default_rng(seed).integers(2)), None
        self.agents = list(self.possible_agents)
        return {"speaker": self.bit, "listener": 3}, {}

    def step(self, actions):
        heard, self.word = self.word is not None, actions["speaker"]
        values = float(heard and actions["listener"] == self.bit), heard, False
        outcome = [dict.fromkeys(self.agents, value) for value in values]
        self.agents = [] if heard else self.agents
        return {"speaker": self.bit, "listener": self.word}, *outcome, {}
