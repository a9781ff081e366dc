"""The simulator as a Gymnasium env, a Gymnasium vector env, and Reverie's `VecEnv`."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from reverie.core.arrays import Array
from reverie.core.errors import InputError
from reverie.envs.factory import EnvFactory, Keywords
from reverie.envs.vector.vec_env import NewSlots, Step
from reverie.runtime import step_count
from reverie.simulators.car_racing.race import Race
from reverie.spaces.space_trees import Info

_RENDER_SHAPES = {"rgb_array": (400, 600), "state_pixels": None}
_METADATA = {"render_modes": list(_RENDER_SHAPES), "render_fps": 50}
_ONLY_SLOT = np.array([0])


def _checked_render_mode(render_mode: str | None) -> str | None:
    if render_mode is not None and render_mode not in _RENDER_SHAPES:
        raise ValueError(f"render_mode must be one of {list(_RENDER_SHAPES)}, not {render_mode!r}")
    return render_mode


def _recolours(options: Info | None) -> bool:
    return bool((options or {}).get("randomize", True))


class CarRacing(gymnasium.Env[Array, Any]):
    """Takes CarRacing-v3's keywords, and also `size` (of the frames) and `show_score`."""

    metadata = _METADATA

    def __init__(self, render_mode: str | None = None, **rules: Any) -> None:
        self.race = Race(1, **rules)
        self.render_mode = _checked_render_mode(render_mode)
        self.observation_space = self.race.observation_space
        self.action_space = self.race.action_space

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        super().reset(seed=seed)
        self.race.start(0, self.np_random, _recolours(options))
        return self.race.frames(_ONLY_SLOT)[0], {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, Info]:
        rewards, terminated, _, _ = self.race.advance(_ONLY_SLOT, np.asarray(action)[None])
        finished = bool(self.race.lap_finished(_ONLY_SLOT)[0])
        info = {"lap_finished": finished} if terminated[0] else {}
        return self.race.frames(_ONLY_SLOT)[0], float(rewards[0]), bool(terminated[0]), False, info

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        return self.race.frames(_ONLY_SLOT, _RENDER_SHAPES[self.render_mode])[0]


class CarRacingVector(VectorEnv[Array, Array, Array]):
    """Behaves as Gymnasium's `SyncVectorEnv` over `CarRacing` would, in one compiled call."""

    metadata = _METADATA | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(self, num_envs: int = 1, render_mode: str | None = None, **rules: Any) -> None:
        self.race = Race(num_envs, **rules)
        self.num_envs = num_envs
        self.render_mode = _checked_render_mode(render_mode)
        self.single_observation_space = self.race.observation_space
        self.single_action_space = self.race.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._slots = np.arange(num_envs)
        self._randoms = [np.random.default_rng() for _ in self._slots]
        self._ended: Array | None = None

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Info | None = None
    ) -> tuple[Array, Info]:
        """With one seed, slot i gets `seed + i`."""
        if seed is not None:
            each = range(seed, seed + self.num_envs) if isinstance(seed, int | np.integer) else seed
            self._randoms = [
                random if given is None else np.random.default_rng(given)
                for given, random in zip(each, self._randoms, strict=True)
            ]
        ended = np.zeros(self.num_envs, bool) if self._ended is None else self._ended
        chosen = (options or {}).get("reset_mask", np.ones(self.num_envs, bool))
        for slot in self._slots[chosen]:
            self.race.start(slot, self._randoms[slot], _recolours(options))
        self._ended = ended & ~chosen
        return self.race.frames(self._slots), {}

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, Info]:
        if self._ended is None:
            raise ResetNeeded("Call reset before step.")
        rewards, terminated, truncated, _ = self.race.advance(self._slots, actions)
        for slot in self._slots[self._ended]:
            self.race.start(slot, self._randoms[slot])
            rewards[slot], terminated[slot], truncated[slot] = 0.0, False, False
        self._ended = terminated | truncated
        info = {}
        if terminated.any():
            finished = self.race.lap_finished(self._slots)
            info = {"lap_finished": finished, "_lap_finished": terminated.copy()}
        return self.race.frames(self._slots), rewards, terminated, truncated, info

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        return tuple(self.race.frames(self._slots, _RENDER_SHAPES[self.render_mode]))


class CarRacingVecEnv:
    """Draws only the last of the steps for which an action is held."""

    team = None

    def __init__(self, factory: EnvFactory) -> None:
        env = factory.make()
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.step_limit = factory.step_limit(env)
        rules: Info = {**factory.kwargs, "max_episode_steps": self.step_limit}
        rules.pop("render_mode", None)
        self._race = Race(1, **rules)

    def start(
        self, indices: Sequence[int], seeds: Sequence[int], keywords: Sequence[Keywords] = ()
    ) -> NewSlots:
        if any(keywords):
            raise InputError("The fast CarRacing cannot change its keywords between episodes.")
        self._race.make_room(max(indices) + 1)
        for at, (slot, seed) in enumerate(zip(indices, seeds, strict=True)):
            if at and seed == seeds[at - 1]:
                self._race.copy(indices[at - 1], slot)
            else:
                self._race.start(slot, np.random.default_rng(seed))
        return NewSlots(np.array(indices), self._race.frames(np.array(indices)))

    def step(self, slots: Array, actions: Array, repeat: int) -> Step:
        outcome = self._race.advance(slots, actions, repeat)
        step_count.add(int(outcome[-1].sum()))
        return Step(self._race.frames(slots), *outcome)

    def metrics(self, index: int) -> dict[str, float]:
        return {"lap_finished": bool(self._race.lap_finished(np.array([index]))[0])}
