"""Which method suits an environment and a budget. Nothing here knows an environment's name."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from reverie.core.settings import Values
from reverie.envs.probe.traits import Traits
from reverie.methods.dreamer.config import FEW_FEATURES, GrowingCollectSettings

DEFAULT_MINUTES = 10.0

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
_PPO_LEAD = 6  # times another method's steps, with which PPO overtakes it
_PPO_ENOUGH = {"choices": 5e4, "continuous": 5e5, "images": 1e6, "large images": 1e7}  # decisions
_SAC_ENOUGH = 50_000
_FINE = 0.5  # a `step_size` below which holding an action for two steps loses nothing
_FAST_FPS, _FRAME_SKIP = 35, 4  # the usual skip for video games (Mnih et al., 2015)
_MEMORY = 64


class Budget(NamedTuple):
    steps: int | None
    minutes: float | None
    cores: int


class Choice(NamedTuple):
    preset: str
    settings: Values
    why: str


def choices(traits: Traits, budget: Budget) -> Iterator[Choice]:
    """The best first. The rest are for settings that only another method has."""
    repeat = _action_repeat(traits)
    held = {"action_repeat": repeat} if repeat > 1 else {}
    for preset, why in _ranked(traits, budget, repeat):
        settings = dict[str, object](held if traits.images or preset != "ppo" else {})
        if preset == "ppo" and traits.needs_memory:
            settings["policy.memory"] = _MEMORY
        if preset == "mpc":
            settings = {}
        if preset == "dreamer":
            decisions = affordable(preset, traits, budget, repeat) / repeat
            settings |= (
                {"collect.warm_up": math.ceil(decisions / 5)} if decisions < _HANDFUL else {}
            )
            if (per_update := _per_update(traits, budget, repeat)) != _USUAL_PER_UPDATE:
                settings["collect.per_update"] = per_update
        yield Choice(preset, settings, why)


def _ranked(traits: Traits, budget: Budget, repeat: int) -> Iterator[tuple[str, str]]:
    def steps(preset: str) -> float:
        return affordable(preset, traits, budget, repeat if traits.images or preset != "ppo" else 1)

    def about(preset: str) -> str:
        return f"about {_rounded(steps(preset)):,.0f} steps"

    if traits.players > 1:
        yield "ppo", "it trains several agents" + ", by self-play" * traits.rules.competitive
        return
    numbers = not (traits.images or traits.needs_memory)
    frugal = "sac" if traits.continuous and numbers else "dreamer"
    kind = "images" if traits.images else "continuous" if frugal == "sac" else "choices"
    kind = "large images" if _large_images(traits) else kind
    leads = steps("ppo") >= _PPO_LEAD * steps(frugal)
    endless = frugal == "sac" and not traits.ends_early and steps("sac") >= _SAC_ENOUGH
    decisions = steps("ppo") / (repeat if traits.images else 1)
    plenty = decisions >= _PPO_ENOUGH[kind] and not (frugal == "sac" and budget.minutes)
    gradual = traits.continuous or traits.step_size < 1
    if numbers and gradual and steps(frugal) <= _HANDFUL and not leads:
        yield "mpc", f"the budget allows {about('mpc')}, and planning needs the fewest"
    if plenty or (leads and not endless):
        yield "ppo", f"the budget allows it {about('ppo')}, and it learns fastest by the clock"
    if frugal == "sac" and repeat > 1 and steps("tdmpc") >= steps("sac"):
        yield "tdmpc", f"it gets the most from {about('tdmpc')} of a smooth system"
    yield frugal, f"the budget allows it {about(frugal)}, and it gets more from each than ppo"
    for preset in "ppo", "tdmpc", "dreamer", "mpc", "es":
        yield preset, "it has the settings that you named"


def affordable(preset: str, traits: Traits, budget: Budget, repeat: int) -> float:
    """Real steps. PPO collects and learns in turn, and the others do both at once if they can."""
    start, learning = _COSTS[preset]
    if preset == "dreamer" and _large_images(traits):
        learning = _IMAGE_UPDATE / _per_update(traits, budget, repeat)
    learning *= (2 if traits.images and preset == "ppo" else 1) / repeat
    if preset == "ppo":
        each = traits.step_seconds / min(budget.cores, 2) + learning
    else:
        each = (max if budget.cores > 1 else sum)([traits.step_seconds, learning])
    seconds = 60 * (budget.minutes or math.inf)
    return min(budget.steps or math.inf, max(seconds - start, seconds / 20) / each)


def _large_images(traits: Traits) -> bool:
    return traits.image_values > FEW_FEATURES


def _per_update(traits: Traits, budget: Budget, repeat: int) -> float:
    """Dreamer's decisions for each update, so that collecting and updating take about as long."""
    if not budget.minutes or not _large_images(traits):
        return _USUAL_PER_UPDATE
    meanwhile = _IMAGE_UPDATE / (repeat * traits.step_seconds + _ACTING)
    allowed = (budget.steps or math.inf) / repeat / (60 * budget.minutes / _IMAGE_UPDATE)
    # A power of two, so that a slightly busier machine mostly makes the same choice.
    return 1 << max(round(math.log2(min(meanwhile, allowed, _MOST_PER_UPDATE))), 0)


def _action_repeat(traits: Traits) -> int:
    if traits.players > 1 or traits.rules.masked:
        return 1
    if traits.images:
        return _FRAME_SKIP if traits.fps >= _FAST_FPS else 1
    smooth = traits.step_size < _FINE and traits.step_limit >= 500 and not traits.ends_early
    return 2 if traits.continuous and smooth else 1


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")


def explained(traits: Traits, budget: Budget, choice: Choice) -> str:
    """Two lines: what was found, and what follows."""
    facts = [
        *[f"{traits.players} players"] * (traits.players > 1),
        "images" if traits.images else "numbers",
        *["a state that is partly hidden"] * traits.needs_memory,
        f"{'continuous' if traits.continuous else 'discrete'} actions"
        + " with a mask" * traits.rules.masked,
        f"episodes of up to {traits.step_limit:,} steps",
        f"{_rounded(1000 * traits.step_seconds):g} ms a step",
    ]
    limits = [f"{budget.steps:,} steps" if budget.steps else "", f"{budget.minutes or 0:g} min"]
    spent = " or ".join(filter(None, limits[: 1 + bool(budget.minutes)]))
    changed = ", ".join(f"{key} = {own}" for key, own in choice.settings.items())
    return (
        f"Found {', '.join(facts)}. The budget is {spent}.\n"
        f"Chose {choice.preset}{f' with {changed}' * bool(changed)}: {choice.why}."
    )
