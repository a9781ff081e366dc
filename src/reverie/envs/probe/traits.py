"""What random play shows of an environment that bears on the choice of a method."""

import contextlib
import math
import time
from typing import NamedTuple

import numpy as np

from reverie.core.arrays import Array
from reverie.envs.factory import EnvFactory
from reverie.envs.probe import survey
from reverie.envs.probe.game_rules import Rules
from reverie.envs.rendering import fps_of
from reverie.envs.vector.parallel_vec_env import open_vec_env
from reverie.runtime import step_count
from reverie.spaces.observation_settings import ObservationSettings
from reverie.spaces.preprocessor import Preprocessor, agents_per_env

_STEPS, _SECONDS = 600, 3
_SURVEYED = 0.25  # the most of an allowance that goes to the survey
_MOST_NUMBERS = 64  # that the steps above are enough to fit


class Traits(NamedTuple):
    players: int
    rules: Rules
    images: bool
    continuous: bool  # all of its actions are
    step_limit: int
    step_seconds: float  # on one core, resets included
    fps: float  # 0 if it gives none
    ends_early: bool  # an episode of random play ended before the limit
    step_size: float  # the typical change of an observed number in a step, over its deviation
    needs_memory: bool
    image_values: int = 0  # after cropping and resizing


def measure(
    settings: ObservationSettings, factory: EnvFactory, allowance: float = math.inf
) -> Traits:
    """A job, of no more steps than its `allowance`."""
    began = step_count.own()
    with contextlib.closing(open_vec_env(factory)) as vec_env:
        found = survey.survey(vec_env, factory.id, settings, False, allowance * _SURVEYED)
        spaces = vec_env.observation_space, vec_env.action_space
        preprocessor = Preprocessor(*spaces, settings, 1, readings=found.readings)
        codec, most = preprocessor.observations, min(_STEPS, allowance + began - step_count.own())
        play = survey.RandomPlay(vec_env, factory.id)
        actions = preprocessor.actions
        plain = not (vec_env.team or codec.channels or codec.vector_size > _MOST_NUMBERS)
        episodes, steps, early, deadline = (
            list[list[Array]](),
            0,
            False,
            time.monotonic() + _SECONDS,
        )
        while steps + 1 <= most and (steps < 3 or time.monotonic() < deadline):
            seen = play.advance()
            steps += bool(play.time)
            early |= not len(seen) and play.time < vec_env.step_limit
            episodes += [[]] * (play.time == 0)
            if plain and len(seen):
                action = np.zeros((1, actions.layout.size))
                action = actions.encode([actions.native(play.actions[0])]) if play.time else action
                episodes[-1].append(np.hstack([codec.encode(seen)["vector"], action])[0])
        return Traits(
            agents_per_env(vec_env),
            found.rules,
            bool(codec.channels),
            actions.layout.kind == "range",
            vec_env.step_limit,
            play.seconds / max(steps, 1),
            fps_of(vec_env.envs[0]),
            early,
            *_dynamics(episodes, codec.vector_size),
            math.prod(codec.image_shape or [0]),
        )


def _dynamics(episodes: list[list[Array]], numbers: int) -> tuple[float, bool]:
    """Each row is an observation, and then the action that led to it.

    Where velocities are observed, a linear fit to the present explains the change of the positions.
    Memory is needed where it explains no change well, and the step before explains them far better.
    """
    triples = [own[at : at + 3] for own in episodes for at in range(len(own) - 2)]
    if not triples or len(triples) < min(100, 6 * len(triples[0][0])):
        return 1.0, False
    before, now, after = np.array(triples, float).swapaxes(0, 1)
    change = (after - now)[:, :numbers]
    moves = change.std(axis=0) > 1e-6 * np.abs(now[:, :numbers]).max(axis=0)
    if not moves.any():
        return 1.0, False

    def unexplained(*inputs: Array) -> Array:
        columns, target = np.hstack([*inputs, np.ones((len(now), 1))]), change[:, moves]
        residual = target - columns @ np.linalg.lstsq(columns, target)[0]
        return residual.var(axis=0) / target.var(axis=0)

    present = unexplained(now[:, :numbers], after[:, numbers:])
    history = unexplained(now, after[:, numbers:], before[:, :numbers])
    size = change.std(axis=0)[moves] / (now[:, :numbers].std(axis=0)[moves] + 1e-12)
    return float(np.median(size)), bool(present.min() > 0.1 and np.median(history / present) < 0.1)
