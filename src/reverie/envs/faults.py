"""Faults for any environment: weak motors, wrong sensors, and for MuJoCo mass and friction."""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from pydantic import JsonValue

from reverie.core.arrays import AnySpace, Array
from reverie.core.errors import InputError
from reverie.core.settings import Number, Positive, Series, Settings, Whole
from reverie.runtime import imports
from reverie.spaces.actions import EXECUTED
from reverie.spaces.space_trees import Info, Wrapper, angles_in


class Faults(Settings):
    """What is wrong with the robot."""

    gains: Series[Number] = ()
    """Each action is multiplied by its own: 1 is healthy, 0 dead, -1 reversed. Empty: all 1."""
    offsets: Series[Number] = ()
    """Added to each number of the observation. Empty: all 0."""
    yaw: Number = 0
    """Degrees by which the observed orientation is turned about the vertical."""
    quaternion: Whole = 1
    """Where that orientation, as (w, x, y, z), starts in the observation."""
    mass: Positive = 1
    """MuJoCo: multiplies the mass of every body."""
    friction: Positive = 1
    """MuJoCo: multiplies the sliding friction of every surface."""


class Situation(Faults):
    """Faults, and keywords for the environment itself."""

    name: str = ""
    kwargs: dict[str, JsonValue] = {}  # noqa: RUF012 (pydantic copies defaults)

    @property
    def keywords(self) -> dict[str, object]:
        """The situation as keywords for `EnvFactory.make`."""
        faults = self.model_dump(include=set(Faults.model_fields), exclude_defaults=True)
        return {**self.kwargs, KEYWORD: faults}


class Change(Situation):
    """A situation that begins at a step of a deployment."""

    step: Whole = 0
    goal: Series[Number] = ()


KEYWORD = "$faults"


class Faulty(Wrapper):
    """Applies faults to an environment. They can change at any step."""

    def __init__(self, env: gymnasium.Env[Any, Any], faults: Faults) -> None:
        super().__init__(env)
        self._faults = Faults()
        self._original: tuple[Array, ...] | None = None
        self.set_faults(faults)

    def set_faults(self, faults: Faults) -> None:
        check(faults, self.observation_space, self.action_space)
        if (faults.mass, faults.friction) != (self._faults.mass, self._faults.friction):
            self._alter_physics(faults)
        self._faults = faults
        self._angles = angles_in(self.observation_space)

    def _alter_physics(self, faults: Faults) -> None:
        model: Any = getattr(self.unwrapped, "model", None)
        if not hasattr(model, "body_mass"):
            raise InputError("The faults mass and friction need a MuJoCo environment.")
        parts = model.body_mass, model.body_inertia, model.geom_friction[:, 0]
        self._original = self._original or tuple(part.copy() for part in parts)
        factors = faults.mass, faults.mass, faults.friction
        for part, original, factor in zip(parts, self._original, factors, strict=True):
            part[:] = original * factor
        mujoco = imports.require("mujoco", ".[mujoco]")
        mujoco.mj_setConst(model, mujoco.MjData(model))  # it overwrites the data that it is given

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[object, Info]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._sensed(observation), info

    def step(self, action: Any) -> Any:
        if self._faults.gains and isinstance(space := self.action_space, Box):
            action = np.reshape(self._faults.gains, space.shape) * action
            action = np.clip(action, space.low, space.high).astype(space.dtype)
        observation, *rest, info = self.env.step(action)
        if self._faults.gains and np.array_equal(info.get(EXECUTED, ()), action):
            info = {**info, EXECUTED: None}  # a fault is no override, and is hidden from the agent
        return self._sensed(observation), *rest, info

    def _sensed(self, observation: object) -> object:
        faults = self._faults
        if not faults.offsets and not faults.yaw:
            return observation
        sensed = np.array(observation, float)
        values = sensed.ravel()
        if faults.offsets:
            values += faults.offsets
            for at, (low, turn) in self._angles.items():
                values[at] = (values[at] - low) % turn + low
        if faults.yaw:
            half = math.radians(faults.yaw) / 2
            quaternion = values[faults.quaternion : faults.quaternion + 4]
            w, x, y, z = quaternion
            quaternion[:] = math.cos(half) * quaternion + math.sin(half) * np.array([-z, -y, x, w])
        return values.reshape(sensed.shape).astype(self.observation_space.dtype)


def check(faults: Faults, observations: AnySpace, actions: AnySpace) -> None:
    def size(space: AnySpace) -> int:
        return space.low.size if isinstance(space, Box) else 0

    for name, space in (("gains", actions), ("offsets", observations)):
        if (count := len(getattr(faults, name))) not in (0, size(space)):
            raise InputError(
                f"A fault has {count} {name}, but needs one for each number of a Box, and the "
                f"space is {space}."
            )
    if faults.yaw and faults.quaternion + 4 > size(observations):
        raise InputError(
            f"A yaw fault needs a quaternion at {faults.quaternion} in {observations}."
        )
