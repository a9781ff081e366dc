"""Finding the habits of home-made games that would spoil training. These functions are jobs."""

import contextlib
import copy
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space
from gymnasium.utils.env_checker import data_equivalence

from reverie import seeds
from reverie.envs.batch import GymnasiumBatch, seats_of
from reverie.envs.recipe import Env, Recipe, own_step_limit
from reverie.envs.rendering import picture_of
from reverie.envs.team import Team
from reverie.envs.team_batch import foreign_batch

_SEED = seeds.TRAINING.start


@dataclass(frozen=True)
class Traits:
    observation_space: Space[Any]
    action_space: Space[Any]
    step_limit: int
    has_step_limit: bool
    team: Team | None


@dataclass(frozen=True)
class Habits:
    repeatable: bool  # alone in a process whose global generators are seeded too
    copies_interfere: bool
    sleeps: bool
    steps_per_second: float


@dataclass(frozen=True)
class Manners:
    follows_seed: bool
    reuses_buffer: bool
    renders: bool


def traits(_: None, recipe: Recipe) -> Traits:
    with contextlib.closing(foreign_batch(recipe)) as batch:
        limited = bool(recipe.max_steps or own_step_limit(batch.envs[0]))
        return Traits(
            batch.observation_space, batch.action_space, batch.step_limit, limited, batch.team
        )


def habits(steps: int, recipe: Recipe) -> Habits:
    """Play one opening twice alone, and once more beside a second copy."""
    with contextlib.closing(foreign_batch(recipe)) as batch:
        first, *_ = _opening(batch, steps, copies=1)
        second, count, seconds, busy = _opening(batch, steps, copies=1)
        repeatable = data_equivalence(first, second)
        if repeatable:
            interfere = not data_equivalence(first, _opening(batch, steps, copies=2)[0])
        else:  # there is nothing to compare with, so a shared display is reason enough
            interfere = "pygame" in sys.modules and bool(
                sys.modules["pygame"].display.get_surface()
            )
    sleeps = seconds / count > 0.004 and busy < 0.3 * seconds
    return Habits(repeatable, interfere, sleeps, count / seconds)


def _opening(batch: GymnasiumBatch, steps: int, copies: int) -> tuple[list[Any], int, float, float]:
    """What the first copy saw, its number of steps, and their wall and processor seconds."""
    batch.action_space.seed(0)
    lanes, observations = batch.start(range(copies), range(_SEED, _SEED + copies))
    seen: list[Any] = [observations[0]]
    began, busy = time.perf_counter(), time.process_time()
    while len(seen) <= steps and (lanes < seats_of(batch)).any():
        step = batch.step(lanes, np.array([batch.action_space.sample()] * len(lanes)), 1)
        seen.append((step.observations[0], step.rewards[0]))
        lanes = step.survivors(lanes)
    return seen, len(seen) - 1, time.perf_counter() - began, time.process_time() - busy


def speed(_: None, recipe: Recipe) -> float:
    """Steps a second of random play, resets included."""
    with contextlib.closing(foreign_batch(recipe)) as batch:
        actions = np.array([batch.action_space.sample() for _ in range(100)])
        lanes = batch.start([0], [_SEED]).lanes
        batch.step(lanes, actions[[0] * len(lanes)], 1)  # which may compile something
        steps, lanes, began = 0, lanes[:0], time.perf_counter()
        while (seconds := time.perf_counter() - began) < 1:
            lanes = lanes if len(lanes) else batch.start([0], [_SEED + steps]).lanes
            step = batch.step(lanes, actions[[steps % len(actions)] * len(lanes)], 1)
            steps, lanes = steps + 1, step.survivors(lanes)
    return steps / seconds


def manners(steps: int, recipe: Recipe) -> Manners:
    """What the environment does without the batch's help."""
    with contextlib.closing(recipe.make_renderable()) as env:
        kept = list(_bare_opening(env, 2))
        reuses = any(np.shares_memory(a, b) for a in _arrays(kept[0]) for b in _arrays(kept[1]))
        first, second = (
            [copy.deepcopy(seen) for seen in _bare_opening(env, steps)] for _ in range(2)
        )
        return Manners(data_equivalence(first, second), reuses, picture_of(env) is not None)


def _bare_opening(env: Env, steps: int) -> Iterator[Any]:
    yield env.reset(seed=_SEED)[0]
    if not isinstance(env, gymnasium.Env):
        yield from _team_opening(env, steps)
        return
    env.action_space.seed(0)
    for _ in range(steps):
        observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
        yield observation
        if terminated or truncated:
            return


def _team_opening(env: Any, steps: int) -> Iterator[Any]:
    for agent in env.possible_agents:
        env.action_space(agent).seed(0)
    for _ in range(steps):
        if env.agents:
            yield env.step({agent: env.action_space(agent).sample() for agent in env.agents})[0]


def _arrays(observation: Any) -> list[Any]:
    if isinstance(observation, dict | tuple):
        parts = observation.values() if isinstance(observation, dict) else observation
        return [array for part in parts for array in _arrays(part)]
    return [observation] if isinstance(observation, np.ndarray) else []
