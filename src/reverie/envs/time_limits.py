"""An environment's own limit on the length of its episodes."""

import math
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np

from reverie.core.arrays import Env
from reverie.envs.counted_limits import counted_limit

DEFAULT_STEP_LIMIT = 2000
_LONGEST = 10**7  # a larger number stands for no limit
_MOST_JOURNEYS = 8  # in a mission of BabyAI's: two pairs of errands, each to fetch and to bring
_PACKAGES = "ale_py.", "vizdoom.", "minigrid.", "shimmy.", "highway_env."


def wrappers_of(env: Env) -> Iterator[Env]:
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env


def own_step_limit(env: Env) -> int | None:
    """The outermost `TimeLimit`'s limit, which `env.spec` may miss, or else the game's own."""
    for wrapper in wrappers_of(env):
        if isinstance(wrapper, gymnasium.wrappers.TimeLimit):
            return wrapper._max_episode_steps
    return _built_in(env.unwrapped) or home_made_limit(*wrappers_of(env), env.unwrapped) or None


def cycles_of(game: object) -> int:
    """PettingZoo's `max_cycles`, which some games keep in an inner `env`. 0 if there is none."""
    for holder in game, getattr(game, "env", None):
        if isinstance(cycles := getattr(holder, "max_cycles", None), int | float):
            return math.ceil(cycles) if 0 < cycles < math.inf else 0
    return 0


def home_made_limit(*layers: object) -> int:
    """The limit in a game's source. It is only inferred, so it never shortens episodes."""
    limits = map(counted_limit, layers)
    return max((limit for limit in limits if DEFAULT_STEP_LIMIT < limit <= _LONGEST), default=0)


def _built_in(game: Any) -> int | None:
    modules = (kind.__module__ for kind in type(game).__mro__)
    match next((name.partition(".")[0] for name in modules if name.startswith(_PACKAGES)), ""):
        case "ale_py":
            limit = game.ale.getInt("max_num_frames_per_episode") / np.min(game._frameskip)
        case "vizdoom":
            limit = game.game.get_episode_timeout() / game.frame_skip
        case "minigrid" if not getattr(game, "fixed_max_steps", True):  # it follows the mission
            limit = _MOST_JOURNEYS * game.room_size**2 * game.num_rows * game.num_cols
        case "minigrid":
            limit = game.max_steps
        case "highway_env":
            limit = game.config.get("duration", 0) * game.config["policy_frequency"]
        case "shimmy":  # DeepMind Control's
            limit = getattr(getattr(game, "_env", None), "_step_limit", 0)
        case _:
            limit = cycles_of(game)
    return math.ceil(limit) if isinstance(limit, int | float) and 0 < limit < math.inf else None


def raise_limit(env: Env, steps: int) -> None:
    """Let every `TimeLimit` wrapper allow at least this many steps."""
    for wrapper in wrappers_of(env):
        if isinstance(wrapper, gymnasium.wrappers.TimeLimit):
            wrapper._max_episode_steps = max(wrapper._max_episode_steps, steps)
