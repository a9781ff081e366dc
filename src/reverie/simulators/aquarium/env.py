"""The aquarium as a PettingZoo parallel environment and, with one shark, as a Gymnasium one."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.error import InvalidAction, ResetNeeded
from pettingzoo import ParallelEnv

from reverie.core.arrays import Array
from reverie.core.errors import InputError
from reverie.simulators.aquarium import drawing
from reverie.simulators.aquarium.tank import Tank
from reverie.spaces.space_trees import Info

_METADATA = {"name": "aquarium_v0", "render_modes": ["rgb_array"], "render_fps": 50}
_ONLY_SLOT = np.array([0])


class _Common:
    metadata: dict[str, Any] = _METADATA

    def __init__(self, render_mode: str | None = None, **settings: object) -> None:
        if render_mode not in (None, "rgb_array"):
            raise InputError(f'render_mode must be "rgb_array" or None, not {render_mode!r}.')
        self.tank, self.render_mode = Tank(settings), render_mode
        self.max_cycles = self.tank.step_limit

    def render(self) -> Any:
        return drawing.picture(self.tank) if self.render_mode else None


class Aquarium(_Common, gymnasium.Env[Array, Array]):
    def __init__(self, render_mode: str | None = None, **settings: object) -> None:
        super().__init__(render_mode, **settings)
        if self.tank.team:
            raise InputError("Gymnasium's interface has one shark. For more, use reverie.aquarium.")
        self.observation_space = self.tank.observation_space
        self.action_space = self.tank.action_space

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        super().reset(seed=seed)
        self.tank.begin(0, self.np_random, {})
        return self.tank.look(_ONLY_SLOT)[0], {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, Info]:
        if not len(self.tank.worlds):
            raise ResetNeeded("Call reset before step.")
        step = self.tank.step(_ONLY_SLOT, np.asarray(action)[None], 1)
        dead, truncated = bool(step.terminated[0]), bool(step.truncated[0])
        info = self.tank.metrics(0) if dead or truncated else {}
        return step.observations[0], float(step.rewards[0]), dead, truncated, info


class SharedAquarium(_Common, ParallelEnv):  # type: ignore[misc]
    def __init__(self, render_mode: str | None = None, **settings: object) -> None:
        super().__init__(render_mode, **settings)
        tank = self.tank
        self.possible_agents, self.agents = list(tank.names), list[str]()
        box = gymnasium.spaces.Box
        self.observation_spaces, self.action_spaces = (
            {name: box(space.low, space.high) for name in tank.names}
            for space in (tank.observation_space, tank.action_space)
        )
        self._random, self._slots = np.random.default_rng(), np.zeros(0, int)

    def observation_space(self, agent: str) -> gymnasium.spaces.Box:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> gymnasium.spaces.Box:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: Info | None = None) -> tuple[Info, Info]:
        if seed is not None:
            self._random = np.random.default_rng(seed)
        self.tank.begin(0, self._random, {})
        self._list_agents(True)
        seen = dict(zip(self.agents, self.tank.look(self._slots), strict=True))
        return seen, {name: {} for name in seen}

    def _list_agents(self, going: bool) -> None:
        self._slots = np.flatnonzero(self.tank.sharks["alive"][0] * going)
        self.agents = [self.possible_agents[slot] for slot in self._slots]

    def step(self, actions: Mapping[str, Array]) -> tuple[Info, Info, Info, Info, Info]:
        if not (names := self.agents):
            raise ResetNeeded("There are no sharks. Call reset.")
        try:
            chosen = np.array([actions[name] for name in names], float)
        except (KeyError, ValueError):
            raise InvalidAction(f"expected an action for each of {names}, not {actions}") from None
        step = self.tank.step(self._slots, chosen, 1)
        seen, rewards = list(step.observations), step.rewards.tolist()
        dead, truncated = step.terminated.tolist(), step.truncated.tolist()
        if step.born:
            count = len(step.born.slots)
            names = names + [self.possible_agents[slot] for slot in step.born.slots]
            seen, rewards = seen + list(step.born.observations), rewards + [0.0] * count
            dead, truncated = dead + [False] * count, truncated + [False] * count
        if step.born or True in dead or True in truncated:
            self._list_agents(self.tank.worlds["time"][0] < self.tank.step_limit)
        return (
            dict(zip(names, seen, strict=True)),
            dict(zip(names, rewards, strict=True)),
            dict(zip(names, dead, strict=True)),
            dict(zip(names, truncated, strict=True)),
            {name: {} if self.agents else self.tank.metrics(0) for name in names},
        )


def compiled(render_mode: str | None = None, **settings: object) -> Aquarium | SharedAquarium:
    """Make the environment that suits the number of sharks, and compile it before a timed step."""
    shared = SharedAquarium(render_mode, **settings)
    env = shared if shared.tank.team else Aquarium(render_mode, **settings)
    slots = env.tank.start([0], [0]).slots
    env.tank.step(slots, np.zeros((len(slots), *env.tank.action_space.shape)), 1)
    return env


def aquarium(render_mode: str | None = None, **settings: object) -> SharedAquarium:
    """The aquarium as a PettingZoo parallel environment, whose agents are `shark_0` and so on."""
    return SharedAquarium(render_mode, **settings)
