"""The environment checker: jobs that find what would spoil training."""

import contextlib
import copy
import math
import random
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from reverie.core import seeds
from reverie.core.arrays import AnySpace, Array, Env
from reverie.core.errors import InputError
from reverie.envs import action_range
from reverie.envs.factory import EnvFactory
from reverie.envs.probe import survey
from reverie.envs.rendering import NoPicture, picture_of
from reverie.envs.time_limits import own_step_limit
from reverie.envs.vector.gymnasium_vec_env import GymnasiumVecEnv, close_env
from reverie.envs.vector.parallel_vec_env import open_vec_env
from reverie.envs.vector.vec_env import random_actions
from reverie.spaces import masks
from reverie.spaces.actions import ActionCodec
from reverie.spaces.agent_spaces import AgentSpaces
from reverie.spaces.observation_settings import ObservationSettings
from reverie.spaces.preprocessor import agents_per_env

_SEED = seeds.TRAINING.start
_FRAMES = 10
_PLAYS, _REPEATING_SHARE = 5, 0.4  # of the first steps at most, and their share of an allowance


@dataclass(frozen=True)
class Description:
    observation_space: AnySpace
    action_space: AnySpace
    step_limit: int
    own_step_limit: int | None
    team: AgentSpaces | None

    def require_reachable(self, factory: EnvFactory) -> None:
        if (factory.max_steps or 0) > self.step_limit:
            raise InputError(
                f"env.max_steps is {factory.max_steps}, but {factory.id} ends its own episodes "
                f"after {self.step_limit} steps. Raise that limit through env.kwargs, or lower "
                "env.max_steps."
            )


@dataclass(frozen=True)
class Behaviour:
    repeatable: bool  # alone in a process whose global generators are seeded too
    copies_interfere: bool
    shares_state: bool  # they do so even in turns, and with the global generators put back
    sleeps: bool
    steps_per_second: float
    untracked: list[Path]  # the user's modules that it imports, and that no fingerprint covers

    def untracked_findings(self) -> list[str]:
        return [
            f"The environment imports {path}, which is neither checked for edits when a run "
            "continues nor sent to other machines. Put it beside the environment's file, and "
            "import it by name."
            for path in self.untracked[:3]
        ]


@dataclass(frozen=True)
class RawBehaviour:
    follows_seed: bool
    reuses_buffer: bool
    no_picture: str  # why it cannot be filmed, if it cannot


def describe(_: None, factory: EnvFactory) -> Description:
    with contextlib.closing(open_vec_env(factory)) as vec_env:
        return Description(
            vec_env.observation_space,
            vec_env.action_space,
            vec_env.step_limit,
            own_step_limit(vec_env.envs[0]),
            vec_env.team,
        )


class Examination(NamedTuple):
    steps: int  # that are played again, to see whether they repeat
    settings: ObservationSettings
    draw_codes: bool
    allowance: float = math.inf  # the most steps of it all


def examine(how: Examination, factory: EnvFactory) -> tuple[survey.Survey, Behaviour]:
    """Survey it. Then play its first steps twice alone, and once more beside a second copy."""
    with contextlib.closing(open_vec_env(factory)) as vec_env:
        steps = int(min(how.steps, how.allowance * _REPEATING_SHARE / _PLAYS))
        for_survey = how.allowance - _PLAYS * steps
        found = survey.survey(vec_env, factory.id, how.settings, how.draw_codes, for_survey)
        if not factory.action_range:
            acted = vec_env.team.action_spaces if vec_env.team else [vec_env.action_space]
            found.findings.extend(action_range.findings(*acted))
        first, *_ = _first_steps(vec_env, steps, copies=1)
        second, count, seconds, busy = _first_steps(vec_env, steps, copies=1)
        repeatable = data_equivalence(first, second)
        if repeatable:
            interfere = not data_equivalence(first, _first_steps(vec_env, steps, copies=2)[0])
        else:  # there is nothing to compare with, so a shared display is reason enough
            interfere = "pygame" in sys.modules and bool(
                sys.modules["pygame"].display.get_surface()
            )
        shares_state = (
            repeatable
            and interfere
            and not data_equivalence(first, _first_steps(vec_env, steps, 1, disturbed=True)[0])
        )
    sleeps = seconds > 0.004 * count > 0 and busy < 0.3 * seconds
    untracked = factory.code.untracked() if factory.code else []
    return found, Behaviour(repeatable, interfere, shares_state, sleeps, count / seconds, untracked)


def _first_steps(
    vec_env: GymnasiumVecEnv, steps: int, copies: int, disturbed: bool = False
) -> tuple[list[object], int, float, float]:
    """What the first copy saw, its number of steps, and their wall and processor seconds."""
    slots, observations = vec_env.start(range(copies), range(_SEED, _SEED + copies))
    seen: list[object] = [observations[0]]
    began, busy = time.perf_counter(), time.process_time()
    while len(seen) <= steps and (slots < agents_per_env(vec_env)).any():
        if disturbed and len(seen) <= 2:
            generators = random.getstate(), np.random.get_state()
            vec_env.start([copies], [_SEED + len(seen)])
            random.setstate(generators[0])
            np.random.set_state(generators[1])
        step = vec_env.step(slots, _independent_actions(vec_env, slots, len(seen)), 1)
        seen.append((step.observations[0], step.rewards[0]))
        slots = step.survivors(slots)
    return seen, len(seen) - 1, time.perf_counter() - began, time.process_time() - busy


def _independent_actions(vec_env: GymnasiumVecEnv, slots: Array, seed: int) -> Array:
    """Random ones, of which none depends on what other copies there are."""
    copies, actions = slots // agents_per_env(vec_env), []
    for index in np.unique(copies):
        vec_env.action_space.seed(seed)
        actions.append(random_actions(vec_env, vec_env.actions, slots[copies == index]))
    return np.concatenate(actions)


def speed(_: None, factory: EnvFactory) -> float:
    with contextlib.closing(open_vec_env(factory)) as vec_env:
        return survey.speed(vec_env, factory.id)


def raw_behaviour(steps: int, factory: EnvFactory) -> RawBehaviour:
    """What the environment does without a `VecEnv`'s help."""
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
    observation, info = env.reset(seed=_SEED)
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
            found = {one: codecs[one].find_for(one, seen, infos, method) for one in env.agents}
            seen, *_, infos = env.step({one: codecs[one].sample(found[one]) for one in found})
            yield seen


def _arrays(observation: object) -> list[Array]:
    if isinstance(observation, dict | tuple):
        parts = observation.values() if isinstance(observation, dict) else observation
        return [array for part in parts for array in _arrays(part)]
    return [observation] if isinstance(observation, np.ndarray) else []
