"""The examination of an environment by random play, and the record of what it shows."""

import contextlib
import math
import random
import sys
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from reverie.core.arrays import AnySpace, Array
from reverie.envs import action_range
from reverie.envs.factory import EnvFactory
from reverie.envs.probe import motion
from reverie.envs.probe.description import Description, description_of
from reverie.envs.probe.game_rules import Rules, is_competitive
from reverie.envs.probe.random_play import SEED, RandomPlay
from reverie.envs.vector.parallel_vec_env import ParallelVecEnv, open_vec_env
from reverie.envs.vector.vec_env import VecEnv
from reverie.spaces import readings
from reverie.spaces.observation_settings import ObservationSettings
from reverie.spaces.parts import NUMERIC, gather, label, part_of, parts_of
from reverie.spaces.preprocessor import Preprocessor
from reverie.spaces.readings import Reading

# The sample of observations has a fixed size, so that the decision on how to read them repeats.
_SAMPLE_STEPS, _SAMPLE_EPISODE_STEPS, _SAMPLE_BYTES = 160, 40, 2**26
_STEPS_IF_FROZEN = 1000  # a game may open on a still screen
_REPETITIONS, _REPEATING_SHARE = 5, 0.4  # the most plays of the first steps, and their allowance
_TIMED_STEPS, _TIMED_SECONDS, _TIMED_SHARE = 600, 3, 0.75
_WHOLE_EPISODES, _LEAST_SECONDS, _MOST_SECONDS = 3, 1, 8


class Plan(NamedTuple):
    """What an examination includes, besides a sample of the observations."""

    settings: ObservationSettings
    draw_codes: bool = False
    allowance: float = math.inf  # the most steps of it all
    repeated_steps: int = 0  # the first ones, which are played again to see whether they repeat
    timed: bool = False  # measure the speed, and how the observations move
    whole_episodes: bool = False  # go on timing to the end of a few episodes
    vet: Callable[[Description], None] | None = None  # may refuse the environment before any step


class Examination(NamedTuple):
    """What random play showed. A field that the plan left out has its default."""

    description: Description
    readings: tuple[Reading, ...] = ()
    rules: Rules = Rules()
    findings: tuple[str, ...] = ()  # what the user should mend

    repeatable: bool = True  # alone in a process whose global generators are seeded too
    copies_interfere: bool = False
    shares_state: bool = False  # they do so even in turns, and with the global generators put back
    sleeps: bool = False

    step_seconds: float = 0  # on one core, resets included
    ends_early: bool = False  # an episode ended before the limit
    step_size: float = 1  # the typical change of an observed number in a step, over its deviation
    needs_memory: bool = False
    image_values: int = 0  # after cropping and resizing


def examine(plan: Plan, factory: EnvFactory) -> Examination:
    """Carry out the plan, as a job."""
    with contextlib.closing(open_vec_env(factory)) as vec_env:
        description = description_of(vec_env)
        if plan.vet:
            plan.vet(description)
        repeated = int(min(plan.repeated_steps, plan.allowance * _REPEATING_SHARE / _REPETITIONS))
        left = plan.allowance - _REPETITIONS * repeated
        play = RandomPlay(vec_env, factory.id, left * (1 - _TIMED_SHARE) if plan.timed else left)
        sample = _sample(play, vec_env.observation_space)

        space, settings = vec_env.observation_space, plan.settings
        decided = readings.decide(space, sample, settings.kind, settings.range, plan.draw_codes)
        is_telling = not play.spent or play.steps >= _SAMPLE_EPISODE_STEPS
        findings = _frozen(space, decided, sample) if is_telling else []
        findings += _changing_text(space, decided, sample)
        if not factory.action_range:
            acted = vec_env.team.action_spaces if vec_env.team else [vec_env.action_space]
            findings += action_range.findings(*acted)
        found = Examination(description, decided, _rules(vec_env, play))
        if plan.repeated_steps:
            found = _with_repetition(found, vec_env, factory.id, repeated)
        if plan.timed:
            found = _with_timing(found, RandomPlay(vec_env, factory.id, left - play.steps), plan)
    return found._replace(findings=(*findings, *_untracked(factory)))


def _sample(play: RandomPlay, space: AnySpace) -> list[object]:
    """Observations from the beginnings of a few episodes, and from later if those are all alike."""
    size = sum(
        math.prod(part.shape or ()) * np.dtype(part.dtype).itemsize
        for _, part in parts_of(space)
        if isinstance(part, NUMERIC)
    )
    most, plain = max(_SAMPLE_BYTES // max(size, 1), 8), readings.declared(space)
    sample: list[object] = []
    for _ in range(_SAMPLE_STEPS):
        sample.extend(play.advance(_SAMPLE_EPISODE_STEPS)[: most - len(sample)])
    for _ in range(_STEPS_IF_FROZEN if _frozen(space, plain, sample) else 0):
        if len(seen := play.advance()) and not _frozen(space, plain, [sample[0], seen[0]]):
            later = [row for _ in range(_SAMPLE_EPISODE_STEPS) for row in play.advance()]
            return [*sample, *seen, *later[:most]]
    return sample


def _frozen(space: AnySpace, kinds: Sequence[Reading], sample: Sequence[object]) -> list[str]:
    """A finding for each image that never changes, or for the whole if nothing in it does."""
    findings, changes = [], False
    for (path, part), reading in zip(parts_of(space), kinds, strict=True):
        if reading.kind not in ("text", "ignore"):
            values = gather(sample, path, part)
            still = (values == values[0]).all()
            changes |= not still
            if still and reading.kind == "image":
                blank = "is blank, and " if values.min() == values.max() else ""
                findings.append(
                    f"{label(path)} {blank}never changes in random play, so nothing can be learned "
                    "from it. See that the environment draws at every step, also with no window."
                )
    if changes or findings:
        return findings
    return ["The observation never changes in random play. See that step returns the new state."]


def _changing_text(space: AnySpace, kinds: Sequence[Reading], sample: list[object]) -> list[str]:
    return [
        f"{label(path)} is text that changes, and the agent is blind to it. If the task depends on "
        "it, turn it into numbers in a wrapper."
        for (path, _), reading in zip(parts_of(space), kinds, strict=True)
        if reading.kind == "text" and len({str(part_of(seen, path)) for seen in sample}) > 1
    ]


def _untracked(factory: EnvFactory) -> list[str]:
    return [
        f"The environment imports {path}, which is neither checked for edits when a run continues "
        "nor sent to other machines. Put it beside the environment's file, and import it by name."
        for path in (factory.code.untracked()[:3] if factory.code else [])
    ]


def _rules(vec_env: VecEnv, play: RandomPlay) -> Rules:
    if not isinstance(vec_env, ParallelVecEnv):
        return Rules(play.masked)
    vec_env.start([0], [SEED])
    try:
        state_size = len(vec_env.state(0))
    except Exception:  # it has none, or none that is an array
        state_size = 0
    competitive = is_competitive(play.rewards, vec_env.turn_based)
    return Rules(play.masked, vec_env.turn_based, competitive, state_size)


def _with_repetition(found: Examination, vec_env: VecEnv, name: str, steps: int) -> Examination:
    """Play the first steps twice alone, and then beside a second copy."""

    def first_steps(copies: int = 1, disturbed: bool = False) -> tuple[object, RandomPlay]:
        plays = [RandomPlay(vec_env, name, steps, copy) for copy in range(copies)]
        for play in plays:
            play.advance()
        watched, seen = plays[0], [plays[0].observations[0]]
        while not (watched.ended or watched.spent):
            if disturbed and len(seen) <= 2:
                generators = random.getstate(), np.random.get_state()
                vec_env.start([copies], [SEED + len(seen)])
                random.setstate(generators[0])
                np.random.set_state(generators[1])
            for play in plays:
                if not play.ended:
                    vec_env.action_space.seed(len(seen))  # no action depends on the other copies
                    play.advance()
            seen.append((watched.observations[0], watched.rewards[-1][0]))
        return seen, watched

    (first, _), (second, play) = first_steps(), first_steps()
    if repeatable := data_equivalence(first, second):
        interfere = not data_equivalence(first, first_steps(copies=2)[0])
    else:  # there is nothing to compare with, so a shared display is reason enough
        interfere = "pygame" in sys.modules and bool(sys.modules["pygame"].display.get_surface())
    shares = (
        repeatable and interfere and not data_equivalence(first, first_steps(disturbed=True)[0])
    )
    return found._replace(
        repeatable=repeatable,
        copies_interfere=interfere,
        shares_state=shares,
        sleeps=play.seconds > 0.004 * play.steps > 0 and play.busy < 0.3 * play.seconds,
        step_seconds=play.seconds / max(play.steps, 1),
    )


def _with_timing(found: Examination, play: RandomPlay, plan: Plan) -> Examination:
    described = found.description
    spaces = described.observation_space, described.action_space
    preprocessor = Preprocessor(*spaces, plan.settings, 1, readings=found.readings)
    codec, actions = preprocessor.observations, preprocessor.actions
    fits = not (described.team or codec.channels or codec.vector_size > motion.MOST_NUMBERS)
    episodes, ends_early, began = list[list[Array]](), False, time.monotonic()
    while not play.spent and play.steps < _TIMED_STEPS:
        if play.steps >= 3 and time.monotonic() - began > _TIMED_SECONDS:
            break
        seen = play.advance()
        ends_early |= play.ended and play.time < described.step_limit
        if play.time == 0:
            episodes.append([])
        if fits and len(seen):
            action = np.zeros((1, actions.layout.size))
            action = actions.encode([actions.native(play.actions[0])]) if play.time else action
            episodes[-1].append(np.hstack([codec.encode(seen)["vector"], action])[0])
    while plan.whole_episodes and time.monotonic() - began < (
        _MOST_SECONDS if play.episodes <= _WHOLE_EPISODES else _LEAST_SECONDS
    ):
        play.advance()
    step_size, needs_memory = motion.measure(episodes, codec.vector_size)
    return found._replace(
        step_seconds=play.seconds / max(play.steps, 1),
        ends_early=ends_early,
        step_size=step_size,
        needs_memory=needs_memory,
        image_values=math.prod(codec.image_shape or [0]),
    )
