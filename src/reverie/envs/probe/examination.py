"""The examination of an environment by random play, and the record of what it shows."""

import contextlib
import functools
import math
import random
import sys
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import loky
import numpy as np
from gymnasium.spaces import Box
from gymnasium.utils.env_checker import data_equivalence

from reverie.core.arrays import AnySpace, Array
from reverie.core.errors import EnvError
from reverie.envs import action_range
from reverie.envs.factory import EnvFactory
from reverie.envs.probe import copies, motion
from reverie.envs.probe.description import Description, description_of
from reverie.envs.probe.game_rules import Rules, is_competitive
from reverie.envs.probe.random_play import SEED, RandomPlay
from reverie.envs.traits import Traits
from reverie.envs.vector.parallel_vec_env import ParallelVecEnv, open_vec_env
from reverie.envs.vector.vec_env import VecEnv
from reverie.runtime import watchdog
from reverie.spaces import masks, readings
from reverie.spaces.action_limits import NO_LIMITS, LimitSettings
from reverie.spaces.actions import UNBOUNDED
from reverie.spaces.observation_settings import ObservationSettings
from reverie.spaces.parts import NUMERIC, assemble, gather, label, part_of, parts_of
from reverie.spaces.preprocessor import Preprocessor
from reverie.spaces.readings import Reading

# The sample of observations has a fixed size, so that the decision on how to read them repeats.
_SAMPLE_STEPS, _SAMPLE_EPISODE_STEPS, _SAMPLE_BYTES = 160, 40, 2**26
_STEPS_IF_FROZEN = 1000  # a game may open on a still screen
_REPETITIONS, _REPEATING_SHARE = 5, 0.4  # the most plays of the first steps, and their allowance
_TIMED_STEPS, _TIMED_SECONDS, _TIMED_SHARE = 600, 3, 0.75
_WHOLE_EPISODES, _LEAST_SECONDS, _MOST_SECONDS = 3, 1, 8
_FEW_STEPS = 10
_USUAL_PERIOD = 0.05  # seconds, of hardware that declares none


class Plan(NamedTuple):
    """What an examination includes, besides a sample of the observations."""

    settings: ObservationSettings
    draw_codes: bool = False
    allowance: float = math.inf  # the most steps of it all
    repeated_steps: int = 0  # the first ones, which are played again to see whether they repeat
    timed: bool = False  # measure the speed, and how the observations move
    whole_episodes: bool = False  # go on timing to the end of a few episodes
    vet: Callable[[Description], None] | None = None  # may refuse the environment before any step
    limits: LimitSettings = NO_LIMITS


class Examination(NamedTuple):
    """What random play showed. A field that the plan left out has its default."""

    description: Description
    readings: tuple[Reading, ...] = ()
    rules: Rules = Rules()
    findings: tuple[str, ...] = ()  # what the user should mend

    traits: Traits = Traits()
    sleeps: bool = False

    step_seconds: float = 0  # on one core, resets included
    ends_early: bool = False  # an episode ended before the limit
    step_size: float = 1  # the typical change of an observed number in a step, over its deviation
    needs_memory: bool = False
    image_values: int = 0  # after cropping and resizing


_Player = Callable[..., RandomPlay]  # of an allowance and a copy


def examine(plan: Plan, factory: EnvFactory) -> Examination:
    """Carry out the plan, as a job. Hardware is not played, so its spaces are all there is."""
    opened = time.monotonic()
    with contextlib.closing(open_vec_env(factory)) as vec_env:
        description = description_of(vec_env)
        if plan.vet:
            plan.vet(description)
        if factory.traits.hardware:
            return _from_spaces(plan, factory, description, masks.method_of(vec_env.envs[0]))
        found = Examination(description, traits=description.traits)
        plan = plan._replace(allowance=plan.allowance / found.traits.batch_size)
        if plan.repeated_steps or plan.timed:
            copies.require_second_copy(vec_env, factory.id, opened)
        player = functools.partial(RandomPlay, vec_env, factory.id, limits=plan.limits)
        repeated = int(min(plan.repeated_steps, plan.allowance * _REPEATING_SHARE / _REPETITIONS))
        left = plan.allowance - _REPETITIONS * repeated
        if plan.repeated_steps:
            found, more = _with_repetition(found, vec_env, factory, player, repeated, left)
            left -= more
        play = player(left * (1 - _TIMED_SHARE) if plan.timed else left)
        sample = _sample(play, vec_env.observation_space)

        space, settings = vec_env.observation_space, plan.settings
        decided = readings.decide(space, sample, settings.kind, settings.range, plan.draw_codes)
        is_telling = not play.spent or play.steps >= _SAMPLE_EPISODE_STEPS
        findings = _frozen(space, decided, sample) if is_telling else []
        findings += _changing_text(space, decided, sample)
        if not factory.action_range:
            acted = vec_env.team.action_spaces if vec_env.team else [vec_env.action_space]
            findings += action_range.findings(*acted)
        found = found._replace(readings=decided, rules=_rules(vec_env, play))
        if plan.timed:
            found = _with_timing(found, player(left - play.steps), plan)
    return found._replace(findings=(*findings, *_untracked(factory)))


def resets_repeat(_: None, factory: EnvFactory) -> bool:
    with contextlib.closing(open_vec_env(factory)) as vec_env:
        first, second = ([*vec_env.start([0], [SEED]).observations] for _ in range(2))
    return bool(data_equivalence(first, second))


def traits_of(limits: LimitSettings, factory: EnvFactory) -> Traits:
    """A job that finds only those, and refuses what is hardware."""
    opened = time.monotonic()
    with contextlib.closing(open_vec_env(factory)) as vec_env:
        found = Examination(description := description_of(vec_env), traits=description.traits)
        copies.require_second_copy(vec_env, factory.id, opened)
        player = functools.partial(RandomPlay, vec_env, factory.id, limits=limits)
        return _with_repetition(found, vec_env, factory, player, _FEW_STEPS, math.inf)[0].traits


def _from_spaces(
    plan: Plan, factory: EnvFactory, description: Description, mask_method: masks.MaskMethod
) -> Examination:
    """The bounds of the observations stand in for a sample of them."""
    space, settings = description.observation_space, plan.settings

    def bound(side: str, _: object, part: AnySpace) -> Array | None:
        ends = getattr(part, side) if isinstance(part, Box) else None
        return None if ends is None else np.where(abs(ends) < UNBOUNDED, ends, 0).astype(part.dtype)

    sample = [assemble(space, functools.partial(bound, side)) for side in ("low", "high")]
    decided = readings.decide(space, sample, settings.kind, settings.range, plan.draw_codes)
    codec = Preprocessor(
        space, description.action_space, settings, 1, None, decided, limits=plan.limits
    )
    is_narrowed = factory.action_range or (plan.limits.low and plan.limits.high)
    findings = [] if is_narrowed else action_range.findings(description.action_space)
    return Examination(
        description,
        decided,
        Rules(masked=bool(mask_method) or masks.is_observed(space)),
        (*findings, *_untracked(factory)),
        factory.traits,
        step_seconds=factory.device().timing.period or _USUAL_PERIOD,
        image_values=math.prod(codec.observations.image_shape or [0]),
    )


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


def _with_repetition(
    found: Examination,
    vec_env: VecEnv,
    factory: EnvFactory,
    player: _Player,
    steps: int,
    spare: float,
) -> tuple[Examination, float]:
    """Play the first steps twice alone, and then beside a second copy. Refuse what is hardware.

    It also returns how many of the `spare` steps that took.
    """

    def first_steps(
        count: int = 1, disturb: Callable[[int], object] | None = None
    ) -> tuple[object, RandomPlay]:
        plays = [player(steps, copy) for copy in range(count)]
        for play in plays:
            play.advance()
        watched, seen = plays[0], [plays[0].observations[0]]
        while not (watched.ended or watched.spent):
            if disturb and len(seen) <= 2:
                disturb(SEED + len(seen))
            for play in plays:
                if not play.ended:
                    vec_env.action_space.seed(len(seen))  # no action depends on the other copies
                    play.advance()
            seen.append((watched.observations[0], watched.rewards[-1][0]))
        return seen, watched

    def reset_here(seed: int) -> None:
        generators = random.getstate(), np.random.get_state()
        vec_env.start([1], [seed])
        random.setstate(generators[0])
        np.random.set_state(generators[1])

    def reset_elsewhere(seed: int) -> None:
        watchdog.heartbeat(watchdog.OPENING)
        with loky.ProcessPoolExecutor(1) as process:
            process.submit(_reset, factory, seed).result()

    if not found.traits.repeats:  # It is known to be a batch that seeds its own episodes.
        return found, 0
    (first, _), (second, play) = first_steps(), first_steps()
    sleeps = play.seconds > 0.004 * play.steps > 0 and play.busy < 0.3 * play.seconds
    if data_equivalence(first, second):
        interfere = not data_equivalence(first, first_steps(count=2)[0])
        shares = interfere and not data_equivalence(first, first_steps(disturb=reset_here)[0])
        traits = found.traits._replace(copies_interfere=interfere, shares_state=shares)
        more = steps * shares
        is_one = shares and not data_equivalence(first, first_steps(disturb=reset_elsewhere)[0])
    else:  # there is nothing to compare with, so a shared display is reason enough
        interfere = "pygame" in sys.modules and bool(sys.modules["pygame"].display.get_surface())
        traits = found.traits._replace(repeats=False, copies_interfere=interfere)
        pair = player(copy=0), player(copy=1)
        follow = copies.follow_each_other(*pair, 3 * steps + 0.75 * spare)
        more = max(pair[0].steps + pair[1].steps - 3 * steps, 0)
        is_one = bool(follow)
        if follow is None and sleeps:
            raise EnvError(
                f"{factory.id} does not repeat on a seed, waits in its steps, and may have copies "
                f"that share their state.\n{copies.AS_HARDWARE}"
            )
    if is_one:
        raise EnvError(
            f"The copies of {factory.id} share their state: using one moves the others.\n"
            + copies.AS_HARDWARE
        )
    seconds = play.seconds / max(play.steps, 1)
    return found._replace(traits=traits, sleeps=sleeps, step_seconds=seconds), more


def _reset(factory: EnvFactory, seed: int) -> None:
    with contextlib.closing(open_vec_env(factory)) as vec_env:
        vec_env.start([0], [seed])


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
