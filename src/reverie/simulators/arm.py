"""The planar arm of Kaushik, Anne and Mouret (2020), with ideal speed-controlled joints."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from reverie.core.arrays import Array
from reverie.spaces.space_trees import Info

JOINTS, LINK, TOP_SPEED, SECONDS = 5, 0.3, 0.7, 0.1
STOPS = np.array([np.inf, *[np.pi / 3] * 4])

_SIDE, _SMOOTHING = 400, 2


class Arm(gymnasium.Env[Array, Array]):
    """Observes five angles in degrees, five speeds in radians a second, and the tip's x and y."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(
        self,
        gains: Sequence[float] = (1,) * JOINTS,
        offsets: Sequence[float] = (0,) * JOINTS,
        goal: Sequence[float] = (-1, 1),
        render_mode: str | None = None,
    ) -> None:
        self.gains = _numbers("gains", gains, JOINTS)
        self.offsets = _numbers("offsets", offsets, JOINTS)
        self.goal, self.render_mode = _numbers("goal", goal, 2), render_mode
        high = np.array([180] * JOINTS + [TOP_SPEED] * JOINTS + [JOINTS * LINK] * 2, np.float32)
        self.observation_space = spaces.Box(-high, high)
        self.action_space = spaces.Box(-1, 1, (JOINTS,), np.float32)
        self._angles = np.zeros(JOINTS)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        super().reset(seed=seed)
        self._angles = np.zeros(JOINTS)
        return self._observe(np.zeros(JOINTS)), {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, Info]:
        speeds = TOP_SPEED * np.clip(self.gains * _numbers("The action", action, JOINTS), -1, 1)
        before, self._angles = self._angles, np.clip(self._angles + SECONDS * speeds, -STOPS, STOPS)
        observation = self._observe((self._angles - before) / SECONDS)
        distance = float(np.linalg.norm(observation[-2:] - self.goal))
        return observation, float(np.exp(-distance)), False, False, {"distance": distance}

    def _joints(self) -> Array:
        """The places of the base and of each link's end, as complex numbers."""
        return np.cumsum(np.append(0, LINK * np.exp(1j * np.cumsum(self._angles))))

    def _observe(self, speeds: Array) -> Array:
        sensed = (np.degrees(self._angles) + 360 * self.offsets + 180) % 360 - 180
        tip = self._joints()[-1]
        return np.concatenate([sensed, speeds, [tip.real, tip.imag]], dtype=np.float32)

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        from PIL import Image, ImageDraw

        side = _SIDE * _SMOOTHING
        picture = Image.new("RGB", (side, side), "#f6f4ee")
        pen = ImageDraw.Draw(picture)

        def place(point: complex) -> tuple[float, float]:
            return side * (0.5 + point.real / 3.4), side * (0.5 - point.imag / 3.4)

        pen.circle(place(0), side * JOINTS * LINK / 3.4, outline="#dedacf", width=3)
        pen.circle(place(complex(*self.goal)), 24, outline="#2a9d5c", width=7)
        joints = [place(point) for point in self._joints()]
        pen.line(joints, "#53627a", 18, joint="curve")
        for joint, gain in zip(joints, self.gains, strict=False):
            colour = "#26334a" if gain == 1 else "#d1382f" if gain < 0 else "#e8a317"
            pen.circle(joint, 15, colour)
        pen.circle(joints[-1], 11, "#2a9d5c")
        return np.asarray(picture.reduce(_SMOOTHING))


def _numbers(name: str, values: object, count: int) -> Array:
    try:
        numbers = np.array(values, float)
    except (TypeError, ValueError):
        numbers = np.zeros(0)
    if numbers.shape != (count,) or not np.isfinite(numbers).all():
        raise ValueError(f"{name} must be {count} finite numbers, not {values!r}")
    return numbers
