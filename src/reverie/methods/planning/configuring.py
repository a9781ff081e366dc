"""Checking a planner's settings, and finding the functions that they name."""

import logging
from pathlib import Path

import numpy as np

from reverie.agents.protocols import Overrides
from reverie.core import user_code
from reverie.core.errors import InputError
from reverie.core.settings import Unused, asks_for_nothing, flatten, nest, require_effect, validate
from reverie.methods.planning import step_functions
from reverie.methods.planning.dynamics.networks import Dynamics
from reverie.methods.planning.planner import Planner
from reverie.methods.planning.settings import MPCSettings
from reverie.methods.planning.step_functions import BUILT_IN_REWARDS, Role, Source
from reverie.methods.planning.unused_settings import of_planner
from reverie.runtime.limits import require_memory

_SOME_FUNCTION = "FILE.py:FUNCTION"

log = logging.getLogger(__name__)


def overridden(before: MPCSettings, overrides: Overrides, knows_reward: bool) -> MPCSettings:
    """Lay the user's settings over a saved agent's. Code that only the file names is refused."""
    values = flatten(before.model_dump())
    if not overrides.plans:
        values["constraint.function"] = None
    values = flatten(validate(MPCSettings, nest({**values, **overrides.settings})).model_dump())
    unnamed = {}
    for role, given in ("reward", overrides.reward), ("constraint", overrides.constraint):
        named = values[key := f"{role}.function"]
        if given is not None:
            if not callable(given):
                raise InputError(f"{role} must be a function. Name a file with {key}.")
            values[key] = _SOME_FUNCTION
        elif named and key in overrides.settings:
            values[key] = user_code.anchored(named, Path.cwd())
        elif named and named not in BUILT_IN_REWARDS:
            unnamed[key] = named
    if unnamed:
        roles = " and ".join(key.removesuffix(".function") for key in unnamed)
        raise InputError(
            f"This agent's {roles} is code that the file only names. If you trust that code, "
            f"name it yourself:\n  {overrides.how_to_name(unnamed)}"
        )
    if not values["reward.function"] and not knows_reward:
        if overrides.plans:
            raise InputError(
                "This agent was trained on logs with no rewards, so it needs a reward function:\n  "
                + overrides.how_to_name({"reward.function": _SOME_FUNCTION})
            )
        log.warning("This agent was trained on logs with no rewards, so it predicts none but 0.")
    after = validate(MPCSettings, nest(values))
    _require_effect(before, after, overrides)
    return after


def _require_effect(before: MPCSettings, after: MPCSettings, overrides: Overrides) -> None:
    old, new = flatten(before.model_dump()), flatten(after.model_dump())
    changed = {key for key in overrides.settings if old.get(key) != new.get(key)}
    cases = [
        Unused(
            "planner constraint adapt",
            not overrides.plans,
            "an exported graph makes no plans",
            but="planner.kind" if after.planner.kind == "policy" else "",
        ),
        *of_planner(new, before.adapt.mode != "off"),
    ]
    require_effect({key for key in changed if not asks_for_nothing(new.get(key))}, cases)


def check(planner: Planner, has_policy: bool) -> None:
    net, search = planner.model.net, planner.settings.planner
    if search.kind == "policy" and not has_policy:
        raise InputError('planner.kind is "policy", but this agent has learned none.')
    if search.kind == "policy" and planner.settings.constraint.function:
        raise InputError('planner.kind is "policy", but only a search can keep a constraint.')
    planner.limits.require_possible(planner.actions)
    width = 2 * (net.inputs + net.state + max(net.reward_hidden, default=0) + 256 * has_policy)
    rows = search.horizon * search.samples * max(search.particles * net.members, 1)
    require_memory(
        4 * width * rows, "One decision", "Lower planner.samples, .horizon or .particles."
    )
    adapt = planner.settings.adapt
    if adapt.mode != "off":
        at_once = adapt.steps if adapt.mode == "episodic" else adapt.slice
        needed = 16 * (
            adapt.window * (net.inputs + net.state + net.situations) + at_once * adapt.batch_size
        )
        require_memory(needed, "Adapting", "Lower adapt.window, .steps, .slice or .batch_size.")


def function_for(
    role: Role, net: Dynamics, settings: MPCSettings, given: Source | None
) -> Source | None:
    """Return the function given, or else the one named, once it has been tried."""
    goal, built_in = settings.reward.goal, BUILT_IN_REWARDS if role == "reward" else {}
    if given is None and (name := getattr(settings, role).function):
        given = built_in.get(name) or (user_code.bundle(name) if ".py" in name else None)
        if given is None:
            choices = " or ".join(["file.py:function", *(f'"{known}"' for known in built_in)])
            raise InputError(f"{role}.function must be {choices}, not {name}.")
        if name == "reach" and not 0 < len(goal) <= net.observed:
            raise InputError(f'"reach" needs a reward.goal of 1 to {net.observed} numbers.')
    if given is not None:
        sizes = net.observed, net.actions, net.observed
        rows = [np.zeros((3, size), np.float32) for size in sizes]
        step_functions.check(role, given, *rows, np.array(goal, np.float32))
    return given
