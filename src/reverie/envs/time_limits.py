"""An environment's own limit on the length of its episodes."""

import math
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np

from reverie.arrays import Env

DEFAULT_STEP_LIMIT = 2000


def wrappers_of(env: Env) -> Iterator[Env]:
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env


def own_step_limit(env: Env) -> int | None:
    """That of the outermost `TimeLimit`, which `env.spec` misses if unregistered, or the game's."""
    for wrapper in wrappers_of(env):
        if isinstance(wrapper, gymnasium.wrappers.TimeLimit):
            return wrapper._max_episode_steps
    return _built_in(env.unwrapped)


def _built_in(game: Any) -> int | None:
    match next(
        (
            kind.__module__.partition(".")[0]
            for kind in type(game).__mro__
            if kind.__module__.startswith(_PACKAGES)
        ),
        "",
    ):
        case "ale_py":
            limit = game.ale.getInt("max_num_frames_per_episode") / np.min(game._frameskip)
        case "vizdoom":
            limit = game.game.get_episode_timeout() / game.frame_skip
        case "minigrid":
            limit = game.max_steps
        case "highway_env":
            limit = game.config.get("duration", 0) * game.config["policy_frequency"]
        case "shimmy":  # DeepMind Control's
            limit = getattr(getattr(game, "_env", None), "_step_limit", 0)
        case _:
            limit = getattr(game, "max_cycles", 0)  # as PettingZoo's environments call it
    return math.ceil(limit) if isinstance(limit, int | float) and 0 < limit < math.inf else None


_PACKAGES = "ale_py.", "vizdoom.", "minigrid.", "shimmy.", "highway_env."


def raise_limit(env: Env, steps: int) -> None:
    """As far as `TimeLimit` sets it."""
    for wrapper in wrappers_of(env):
        if isinstance(wrapper, gymnasium.wrappers.TimeLimit):
            wrapper._max_episode_steps = max(wrapper._max_episode_steps, steps)
