"""Atari draws some objects only on every other frame, so each image is the maximum of two."""

from typing import Any, SupportsFloat

import numpy as np

from reverie.core.arrays import Array, Env
from reverie.envs.time_limits import wrappers_of
from reverie.spaces.space_trees import Info, Wrapper


class PooledFrames(Wrapper):
    """Wraps ALE's game directly, and leaves its steps, rewards and random numbers as they are."""

    def __init__(self, game: Any) -> None:
        super().__init__(game)
        self.frame: Array = np.zeros(0, np.uint8)  # the emulator's latest
        self._pooled = self.frame

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        self.frame, info = self.env.reset(seed=seed, options=options)
        self._pooled = self.frame
        return self.frame, info

    def step(self, action: object) -> tuple[Any, SupportsFloat, bool, bool, Info]:
        game: Any = self.env
        skip, earned = game._frameskip, 0.0
        frames = skip if isinstance(skip, int) else int(game.np_random.integers(*skip))
        try:
            if frames > 1:
                game._frameskip = frames - 1
                self.frame, earned, *_ = game.step(action)
            game._frameskip = 1
            frame, reward, terminated, truncated, info = game.step(action)
        finally:
            game._frameskip = skip
        self._pooled, self.frame = np.maximum(self.frame, frame), frame
        return self._pooled, earned + reward, terminated, truncated, info

    def render(self) -> Any:
        picture: Any = self.env.render()
        return self._pooled if np.shape(picture) == self._pooled.shape else picture


def is_atari_screen(env: Env) -> bool:
    game = env.unwrapped
    is_atari = any(kind.__module__.startswith("ale_py.") for kind in type(game).__mro__)
    return is_atari and len(game.observation_space.shape or ()) > 1


def pooled(env: Env) -> Env:
    """Pool an Atari game's frames beneath all its wrappers, which may resize or stack them."""
    wrappers: list[Any] = list(wrappers_of(env))
    if not is_atari_screen(env) or any(isinstance(layer, PooledFrames) for layer in wrappers):
        return env
    if not wrappers:
        return PooledFrames(env)
    wrappers[-1].env = PooledFrames(env.unwrapped)
    return env
