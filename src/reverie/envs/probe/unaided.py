"""The faults that a `VecEnv` hides, as it seeds the global generators and copies observations."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from reverie.core.arrays import Array, Env
from reverie.envs.factory import EnvFactory
from reverie.envs.probe.random_play import SEED
from reverie.envs.rendering import NoPicture, picture_of
from reverie.envs.vector.gymnasium_vec_env import close_env
from reverie.spaces import masks
from reverie.spaces.actions import ActionCodec

_FRAMES = 10


class RawBehaviour(NamedTuple):
    follows_seed: bool
    reuses_buffer: bool
    no_picture: str  # why it cannot be filmed, if it cannot


def raw_behaviour(steps: int, factory: EnvFactory) -> RawBehaviour:
    """Look at the environment itself, as a job."""
    with contextlib.ExitStack() as stack:
        stack.callback(close_env, env := factory.make())
        kept = list(_raw_steps(env, 2))
        reuses = any(np.shares_memory(a, b) for a in _arrays(kept[0]) for b in _arrays(kept[1]))
        first, second = ([copy.deepcopy(seen) for seen in _raw_steps(env, steps)] for _ in range(2))
        stack.callback(close_env, drawn := factory.make_renderable())
        return RawBehaviour(data_equivalence(first, second), reuses, _why_no_picture(drawn))


def _why_no_picture(env: Env) -> str:
    try:
        frames = [picture_of(env).copy() for _ in _raw_steps(env, _FRAMES)]
    except NoPicture as error:
        return str(error)
    if all(frame.min() == frame.max() == frames[0].min() for frame in frames):
        return "Its render() gives blank frames. See that it draws, also with no window."
    return ""


def _raw_steps(env: Env, steps: int) -> Iterator[object]:
    observation, info = env.reset(seed=SEED)
    yield observation
    if not isinstance(env, gymnasium.Env):
        yield from _raw_team_steps(env, steps, observation, info)
        return
    env.action_space.seed(0)
    codec, method = masks.MaskCodec(ActionCodec(env.action_space)), masks.method_of(env)
    for _ in range(steps):
        action = codec.sample(codec.find(observation, info, method))
        observation, _, terminated, truncated, info = env.step(action)
        yield observation
        if terminated or truncated:
            return


def _raw_team_steps(env: Any, steps: int, seen: Any, infos: Any) -> Iterator[object]:
    codecs, method = {}, masks.method_of(env)
    for agent in env.possible_agents:
        env.action_space(agent).seed(0)
        codecs[agent] = masks.MaskCodec(ActionCodec(env.action_space(agent)))
    for _ in range(steps):
        if env.agents:
            legal = {name: codecs[name].find_for(name, seen, infos, method) for name in env.agents}
            seen, *_, infos = env.step({name: codecs[name].sample(legal[name]) for name in legal})
            yield seen


def _arrays(observation: object) -> list[Array]:
    if isinstance(observation, dict | tuple):
        parts = observation.values() if isinstance(observation, dict) else observation
        return [array for part in parts for array in _arrays(part)]
    return [observation] if isinstance(observation, np.ndarray) else []
