"""Which method suits an environment and a budget. Nothing here knows an environment's name."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from reverie.core.settings import Values
from reverie.envs.probe.examination import Examination
from reverie.methods.dreamer.config import FEW_FEATURES, GrowingCollectSettings
from reverie.spaces.actions import ActionCodec
from reverie.spaces.preprocessor import agents_per_env

DEFAULT_MINUTES = 10.0

_COMPILED = 30  # copies of a JAX environment that step in about the time of one
# The seconds that a method takes to start, and then to learn from each decision.
_COSTS = {
    "ppo": (10, 2e-4),
    "mpc": (15, 2e-2),
    "sac": (20, 4e-3),
    "tdmpc": (25, 1e-2),
    "dreamer": (40, 3e-3),
}
_IMAGE_UPDATE = 0.06  # seconds for each of dreamer's updates from large images
_ACTING = 2e-4  # seconds for each of its decisions
_USUAL_PER_UPDATE, _MOST_PER_UPDATE = GrowingCollectSettings().per_update, 32
_HANDFUL = 5000  # steps, from which only a planner learns much
_HANDFUL_ON_HARDWARE = 2000  # where tdmpc makes more updates for each
_PPO_LEAD = 6  # times another method's steps, with which PPO overtakes it
_PPO_ENOUGH = {"choices": 5e4, "continuous": 5e5, "images": 1e6, "large images": 1e7}  # decisions
_SAC_ENOUGH = 50_000
_FINE = 0.5  # a `step_size` below which holding an action for two steps loses nothing
_FAST_FPS, _FRAME_SKIP = 35, 4  # the usual skip for video games (Mnih et al., 2015)
_MEMORY = 64
# Where steps cost next to nothing, PPO takes more of them, and passes over each less often.
_QUICK = {"ppo.envs": 128, "ppo.n_steps": 32, "ppo.batch_size": 512, "ppo.epochs": 2}
_QUICK |= {"ppo.estimates": 1, "eval.every": 10}
# A size's cores, its time to learn in that of small, and the decisions it needs in those of medium.
_SIZES = {"large": (12, 8, 10), "medium": (4, 3, 1)}
_MEDIUM_NEEDS = {"ppo": 1e7, "sac": 3e5, "tdmpc": 3e5, "dreamer": 5e5}


class Budget(NamedTuple):
    steps: int | None
    minutes: float | None
    cores: int


class Choice(NamedTuple):
    preset: str
    settings: Values
    why: str


def choices(found: Examination, budget: Budget) -> Iterator[Choice]:
    """The choices, the best first. The rest are for settings that only another method has."""
    repeat = _action_repeat(found)
    held = {"action_repeat": repeat} if repeat > 1 else {}
    for preset, why in _ranked(found, budget, repeat):
        settings = dict[str, object](held if found.image_values or preset != "ppo" else {})
        if preset == "ppo" and found.needs_memory:
            settings["policy.memory"] = _MEMORY
        if preset == "ppo" and _is_cheap(found, budget):
            settings |= _QUICK
        elif size := _size(preset, found, budget, repeat):
            settings["size"] = size
        if preset == "mpc":
            settings = {}
        if preset == "dreamer":
            decisions = affordable(preset, found, budget, repeat) / repeat
            if decisions < _HANDFUL:
                settings["collect.warm_up"] = math.ceil(decisions / 5)
            if (per_update := _per_update(found, budget, repeat)) != _USUAL_PER_UPDATE:
                settings["collect.per_update"] = per_update
        yield Choice(preset, settings, why)


def _is_cheap(found: Examination, budget: Budget) -> bool:
    return found.traits.batch == "jax" and not budget.steps


def _size(preset: str, found: Examination, budget: Budget, repeat: int) -> str | None:
    """The largest that has its cores, and time to learn from as many decisions as it needs."""
    if budget.minutes and preset in _MEDIUM_NEEDS:
        for size, (cores, cost, needs) in _SIZES.items():
            decisions = affordable(preset, found, budget, repeat, cost) / repeat
            if budget.cores >= cores and decisions >= needs * _MEDIUM_NEEDS[preset]:
                return size
    return None


def _ranked(found: Examination, budget: Budget, repeat: int) -> Iterator[tuple[str, str]]:
    def steps(preset: str) -> float:
        holds_actions = found.image_values or preset != "ppo"
        return affordable(preset, found, budget, repeat if holds_actions else 1)

    def about(preset: str) -> str:
        return f"about {_rounded(steps(preset)):,.0f} steps"

    if _players(found) > 1:
        how = ", by self-play" if found.rules.competitive else ""
        yield "ppo", f"it trains several agents{how}"
        return
    if _has_hindsight(found):
        yield "sac", "it learns from every episode, by hindsight replay of the goals"
    numbers = not (found.image_values or found.needs_memory)
    frugal = "sac" if _is_continuous(found) and numbers else "dreamer"
    kind = "images" if found.image_values else "continuous" if frugal == "sac" else "choices"
    kind = "large images" if _large_images(found) else kind
    leads = steps("ppo") >= _PPO_LEAD * steps(frugal)
    endless = frugal == "sac" and not found.ends_early and steps("sac") >= _SAC_ENOUGH
    decisions = steps("ppo") / (repeat if found.image_values else 1)
    suits_sac = frugal == "sac" and budget.minutes and not _is_cheap(found, budget)
    plenty = decisions >= _PPO_ENOUGH[kind] and not suits_sac
    is_real = found.traits.hardware
    gradual = _is_continuous(found) or found.step_size < 1 or is_real
    handful = _HANDFUL_ON_HARDWARE if is_real and frugal == "sac" else _HANDFUL
    if numbers and gradual and steps(frugal) <= handful and not leads:
        yield "mpc", f"the budget allows {about('mpc')}, and planning needs the fewest"
    if plenty or (leads and not endless):
        yield "ppo", f"the budget allows it {about('ppo')}, and it learns fastest by the clock"
    if frugal == "sac" and repeat > 1 and steps("tdmpc") >= steps("sac"):
        yield "tdmpc", f"it gets the most from {about('tdmpc')} of a smooth system"
    if frugal == "sac" and is_real and steps("tdmpc") < _SAC_ENOUGH:
        yield "tdmpc", f"it gets the most from {about('tdmpc')}, with the time between them"
    yield frugal, f"the budget allows it {about(frugal)}, and it gets more from each than ppo"
    for preset in "ppo", "tdmpc", "dreamer", "mpc", "es":
        yield preset, "it has the settings that you named"


def affordable(
    preset: str, found: Examination, budget: Budget, repeat: int, cost: float = 1
) -> float:
    """The real steps that fit. PPO collects and learns in turn, and the others in parallel."""
    start, learning = _COSTS[preset]
    if preset == "dreamer" and _large_images(found):
        learning = _IMAGE_UPDATE / _per_update(found, budget, repeat)
    learning *= cost * (2 if found.image_values and preset == "ppo" else 1) / repeat
    if found.traits.batch == "jax":  # A single copy's step was timed, which is mostly its call.
        found = found._replace(step_seconds=found.step_seconds / _COMPILED)
    if found.traits.hardware:  # which does not wait for learning
        each = found.step_seconds
    elif preset == "ppo":
        each = found.step_seconds / min(budget.cores, 2) + learning
    else:
        each = (max if budget.cores > 1 else sum)([found.step_seconds, learning])
    seconds = 60 * (budget.minutes or math.inf)
    return min(budget.steps or math.inf, max(seconds - start, seconds / 20) / each)


def _players(found: Examination) -> int:
    return agents_per_env(found.description)


def _is_continuous(found: Examination) -> bool:
    return ActionCodec(found.description.action_space).layout.kind == "range"


def _has_hindsight(found: Examination) -> bool:
    return found.description.goals and _is_continuous(found) and not found.image_values


def _large_images(found: Examination) -> bool:
    return found.image_values > FEW_FEATURES


def _per_update(found: Examination, budget: Budget, repeat: int) -> float:
    """Dreamer's decisions for each update, so that collecting and updating take about as long."""
    if not budget.minutes or not _large_images(found):
        return _USUAL_PER_UPDATE
    meanwhile = _IMAGE_UPDATE / (repeat * found.step_seconds + _ACTING)
    allowed = (budget.steps or math.inf) / repeat / (60 * budget.minutes / _IMAGE_UPDATE)
    # A power of two, so that a slightly busier machine mostly makes the same choice.
    return 1 << max(round(math.log2(min(meanwhile, allowed, _MOST_PER_UPDATE))), 0)


def _action_repeat(found: Examination) -> int:
    if _players(found) > 1 or found.rules.masked:
        return 1
    if found.image_values:
        return _FRAME_SKIP if found.description.fps >= _FAST_FPS else 1
    is_long = found.description.step_limit >= 500 and not found.ends_early
    return 2 if _is_continuous(found) and is_long and found.step_size < _FINE else 1


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")


def explained(found: Examination, budget: Budget, choice: Choice) -> str:
    """Two lines: what was found, and what follows."""
    players, mask = _players(found), " with a mask" if found.rules.masked else ""
    facts = [
        f"{players} players" if players > 1 else "",
        "images" if found.image_values else "numbers",
        "goals" if found.description.goals else "",
        "a state that is partly hidden" if found.needs_memory else "",
        f"{'continuous' if _is_continuous(found) else 'discrete'} actions{mask}",
        f"episodes of up to {found.description.step_limit:,} steps",
        f"{_rounded(1000 * found.step_seconds):g} ms a step",
    ]
    limits = [
        f"{budget.steps:,} steps" if budget.steps else "",
        f"{budget.minutes:g} min" if budget.minutes else "",
    ]
    changed = ", ".join(f"{key} = {value}" for key, value in choice.settings.items())
    return (
        f"Found {', '.join(filter(None, facts))}. "
        f"The budget is {' or '.join(filter(None, limits))}.\n"
        f"Chose {choice.preset}{f' with {changed}' if changed else ''}: {choice.why}."
    )
