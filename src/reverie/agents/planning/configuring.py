"""Checking a planner's settings, and finding the reward function that they name."""

from pathlib import Path

import numpy as np

from reverie import user_code
from reverie.agents.planning import rewards
from reverie.agents.planning.planner import Planner
from reverie.agents.planning.settings import MPCSettings, RewardSettings
from reverie.agents.protocols import Overrides
from reverie.errors import InputError
from reverie.limits import require_memory
from reverie.nets.dynamics import Dynamics
from reverie.settings import flatten, nest, validate


def overridden(before: MPCSettings, overrides: Overrides, knows_reward: bool) -> MPCSettings:
    """A saved agent's settings under the user's. Code that only the file names is refused."""
    settings = validate(MPCSettings, nest({**flatten(before.model_dump()), **overrides.settings}))
    key, named = "reward.function", settings.reward.function
    if overrides.reward is not None:
        if not callable(overrides.reward):
            raise InputError("reward must be a function. Name a file with reward.function.")
        named = "FILE.py:FUNCTION"
    elif named and named not in rewards.BUILT_IN and key not in overrides.settings:
        raise InputError(
            "This agent's reward is code that the file only names. If you trust that code, "
            f"name it yourself:\n  {overrides.how_to_name(key, named)}"
        )
    elif not named and not knows_reward:
        raise InputError(
            "This agent was trained on logs with no rewards, so it needs a reward function:\n  "
            + overrides.how_to_name(key, "FILE.py:FUNCTION")
        )
    elif named:
        named = user_code.anchored(named, Path.cwd())
    reward = settings.reward.model_copy(update={"function": named})
    return settings.model_copy(update={"reward": reward})


def check(planner: Planner) -> None:
    net, search, limits = planner.model.net, planner.settings.planner, planner.settings.limits
    for key, values in limits.model_dump().items():
        if values and planner.actions.kind != "range":
            raise InputError(f"limits.{key} needs a Box of actions.")
        if len(values) not in (0, 1, planner.actions.size):
            raise InputError(
                f"limits.{key} needs 1 or {planner.actions.size} values, not {values}."
            )
    low, high = planner.bounds
    if (np.maximum(limits.low or low, low) > np.minimum(limits.high or high, high)).any():
        raise InputError(f"limits.low and limits.high leave no action from {low} to {high}.")
    width = 2 * (net.inputs + net.state + max(net.reward_hidden, default=0))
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


def reward_for(
    net: Dynamics, settings: RewardSettings, reward: rewards.Source | None
) -> rewards.Source | None:
    """The function given, or else the one named, once it has been tried."""
    if reward is None and (name := settings.function):
        reward = rewards.BUILT_IN.get(name) or (user_code.bundle(name) if ".py" in name else None)
        if reward is None:
            raise InputError(f'reward.function must be file.py:function or "reach", not {name}.')
        if name == "reach" and not 0 < len(settings.goal) <= net.state:
            raise InputError(f'"reach" needs a reward.goal of 1 to {net.state} numbers.')
    if reward is not None:
        rows = [np.zeros((3, size), np.float32) for size in (net.state, net.actions, net.state)]
        rewards.check(reward, *rows, np.array(settings.goal, np.float32))
    return reward
