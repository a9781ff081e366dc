"""The environment checker: jobs that find what would spoil training."""

import contextlib
import copy
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from reverie import seeds
from reverie.arrays import AnySpace, Array
from reverie.envs.agent_spaces import AgentSpaces
from reverie.envs.factory import Env, EnvFactory, own_step_limit
from reverie.envs.gymnasium_vec_env import GymnasiumVecEnv
from reverie.envs.parallel_vec_env import open_vec_env
from reverie.envs.preprocessor import agents_per_env
from reverie.envs.rendering import picture_of

_SEED = seeds.TRAINING.start


@dataclass(frozen=True)
class Description:
    observation_space: AnySpace
    action_space: AnySpace
    step_limit: int
    has_step_limit: bool
    team: AgentSpaces | None


@dataclass(frozen=True)
class Behaviour:
    repeatable: bool  # alone in a process whose global generators are seeded too
    copies_interfere: bool
    sleeps: bool
    steps_per_second: float


@dataclass(frozen=True)
class RawBehaviour:
    follows_seed: bool
    reuses_buffer: bool
    renders: bool


def describe(_: None, factory: EnvFactory) -> Description:
    with contextlib.closing(open_vec_env(factory)) as vec_env:
        limited = bool(factory.max_steps or own_step_limit(vec_env.envs[0]))
        return Description(
            vec_env.observation_space,
            vec_env.action_space,
            vec_env.step_limit,
            limited,
            vec_env.team,
        )


def behaviour(steps: int, factory: EnvFactory) -> Behaviour:
    """Play the first steps twice alone, and once more beside a second copy."""
    with contextlib.closing(open_vec_env(factory)) as vec_env:
        first, *_ = _first_steps(vec_env, steps, copies=1)
        second, count, seconds, busy = _first_steps(vec_env, steps, copies=1)
        repeatable = data_equivalence(first, second)
        if repeatable:
            interfere = not data_equivalence(first, _first_steps(vec_env, steps, copies=2)[0])
        else:  # there is nothing to compare with, so a shared display is reason enough
            interfere = "pygame" in sys.modules and bool(
                sys.modules["pygame"].display.get_surface()
            )
    sleeps = seconds / count > 0.004 and busy < 0.3 * seconds
    return Behaviour(repeatable, interfere, sleeps, count / seconds)


def _first_steps(
    vec_env: GymnasiumVecEnv, steps: int, copies: int
) -> tuple[list[object], int, float, float]:
    """What the first copy saw, its number of steps, and their wall and processor seconds."""
    vec_env.action_space.seed(0)
    slots, observations = vec_env.start(range(copies), range(_SEED, _SEED + copies))
    seen: list[object] = [observations[0]]
    began, busy = time.perf_counter(), time.process_time()
    while len(seen) <= steps and (slots < agents_per_env(vec_env)).any():
        step = vec_env.step(slots, np.array([vec_env.action_space.sample()] * len(slots)), 1)
        seen.append((step.observations[0], step.rewards[0]))
        slots = step.survivors(slots)
    return seen, len(seen) - 1, time.perf_counter() - began, time.process_time() - busy


def speed(_: None, factory: EnvFactory) -> float:
    """Steps a second of random play, resets included."""
    with contextlib.closing(open_vec_env(factory)) as vec_env:
        actions = np.array([vec_env.action_space.sample() for _ in range(100)])
        slots = vec_env.start([0], [_SEED]).slots
        vec_env.step(slots, actions[[0] * len(slots)], 1)  # which may compile something
        steps, slots, began = 0, slots[:0], time.perf_counter()
        while (seconds := time.perf_counter() - began) < 1:
            slots = slots if len(slots) else vec_env.start([0], [_SEED + steps]).slots
            step = vec_env.step(slots, actions[[steps % len(actions)] * len(slots)], 1)
            steps, slots = steps + 1, step.survivors(slots)
    return steps / seconds


def raw_behaviour(steps: int, factory: EnvFactory) -> RawBehaviour:
    """What the environment does without a `VecEnv`'s help."""
    with contextlib.closing(factory.make_renderable()) as env:
        kept = list(_raw_steps(env, 2))
        reuses = any(np.shares_memory(a, b) for a in _arrays(kept[0]) for b in _arrays(kept[1]))
        first, second = ([copy.deepcopy(seen) for seen in _raw_steps(env, steps)] for _ in range(2))
        return RawBehaviour(data_equivalence(first, second), reuses, picture_of(env) is not None)


def _raw_steps(env: Env, steps: int) -> Iterator[object]:
    yield env.reset(seed=_SEED)[0]
    if not isinstance(env, gymnasium.Env):
        yield from _raw_team_steps(env, steps)
        return
    env.action_space.seed(0)
    for _ in range(steps):
        observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
        yield observation
        if terminated or truncated:
            return


def _raw_team_steps(env: Any, steps: int) -> Iterator[object]:
    for agent in env.possible_agents:
        env.action_space(agent).seed(0)
    for _ in range(steps):
        if env.agents:
            yield env.step({agent: env.action_space(agent).sample() for agent in env.agents})[0]


def _arrays(observation: object) -> list[Array]:
    if isinstance(observation, dict | tuple):
        parts = observation.values() if isinstance(observation, dict) else observation
        return [array for part in parts for array in _arrays(part)]
    return [observation] if isinstance(observation, np.ndarray) else []
