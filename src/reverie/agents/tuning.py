"""Opening a saved agent, with the few things that may be changed after training."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from reverie.agents import agent_file, rewards, sharks
from reverie.agents.agent_file import SavedAgent
from reverie.agents.planning import PlanningPolicy
from reverie.agents.settings import Conduct
from reverie.envs import user_code
from reverie.envs.aquarium.rules import Rules
from reverie.errors import InputError
from reverie.limits import require_memory
from reverie.settings import flatten, nest, validate

_SHARK_KEYS = {f"env.kwargs.{name}" for name in Rules.model_fields}


def open_agent(
    name: str | os.PathLike[str],
    settings: Mapping[str, Any] | None = None,
    reward: rewards.Function | None = None,
    command: Sequence[str] = (),
) -> SavedAgent:
    """`command` is the command line to offer if the agent's reward function has to be named."""
    saved, changes = agent_file.read(agent_file.locate(name)), flatten(settings or {})
    policy = saved.brain.policy
    if isinstance(policy, sharks.ScriptedShark) and changes.keys() <= _SHARK_KEYS and not reward:
        keywords = {key.removeprefix("env.kwargs."): value for key, value in changes.items()}
        return replace(saved, brain=sharks.scripted(policy.waits, keywords))
    if not isinstance(policy, PlanningPolicy):
        if changes or reward:
            raise InputError(
                f"{next(iter(changes), 'A reward')} cannot be set here: this agent is fixed once "
                "trained. Only env.kwargs.NAME, env.faults.* and env.max_steps can."
            )
        return saved
    before = policy.conduct
    conduct = validate(Conduct, nest(flatten(before.model_dump()) | changes))
    named = conduct.reward.function
    if reward is not None:
        if not callable(reward):
            raise InputError("reward must be a function. Name a file with reward.function.")
        named = "FILE.py:FUNCTION"
    elif named and named not in rewards.BUILT_IN and "reward.function" not in changes:
        raise InputError(
            "This agent's reward is code that the file only names. If you trust that code, "
            f"name it yourself:\n  {_how(command, named)}"
        )
    elif not named and not policy.knows_reward:
        raise InputError(
            "This agent was trained on logs with no rewards, so it needs a reward function:\n  "
            + _how(command, "FILE.py:FUNCTION")
        )
    elif named:
        named = user_code.anchored(named, Path.cwd())
    aim = conduct.reward.model_copy(update={"function": named})
    policy = conducted(policy, conduct.model_copy(update={"reward": aim}), reward)
    learned = saved.brain.learned
    if learned is not None and conduct.adapt.window != before.adapt.window:
        raise InputError(
            f"This agent was saved with a window of {before.adapt.window} transitions, so "
            "adapt.window cannot change."
        )
    learned = learned if policy.adaptation else None
    return replace(saved, brain=replace(saved.brain, policy=policy, learned=learned))


def _how(command: Sequence[str], function: str) -> str:
    if command:
        return shlex.join([*command, "--set", f"reward.function={function}"])
    return f"reverie.load(path, reward=function)  # {function}"


def conducted(
    policy: PlanningPolicy, conduct: Conduct, reward: rewards.Source | None = None
) -> PlanningPolicy:
    """The policy under these settings, once they have been checked against it."""
    model, planner, limits = policy.model, conduct.planner, conduct.limits
    for key, values in limits.model_dump().items():
        if values and policy.actions.kind != "range":
            raise InputError(f"limits.{key} needs a Box of actions.")
        if len(values) not in (0, 1, policy.actions.size):
            raise InputError(f"limits.{key} needs 1 or {policy.actions.size} values, not {values}.")
    low, high = policy.bounds
    if (np.maximum(limits.low or low, low) > np.minimum(limits.high or high, high)).any():
        raise InputError(f"limits.low and limits.high leave no action from {low} to {high}.")
    width = 2 * (model.inputs + model.state + max(model.judge, default=0))
    needed = (
        4 * width * planner.horizon * planner.samples * max(planner.particles * model.members, 1)
    )
    require_memory(needed, "One decision", "Lower planner.samples, .horizon or .particles.")
    if reward is None and (name := conduct.reward.function):
        reward = rewards.BUILT_IN.get(name) or (user_code.bundle(name) if ".py" in name else None)
        if reward is None:
            raise InputError(f'reward.function must be file.py:function or "reach", not {name}.')
        if name == "reach" and not 0 < len(conduct.reward.goal) <= model.state:
            raise InputError(f'"reach" needs a reward.goal of 1 to {model.state} numbers.')
    policy = replace(policy, conduct=conduct, reward=reward)
    if reward is not None:
        sizes = model.state, model.actions, model.state
        rows = [np.zeros((3, size), np.float32) for size in sizes]
        rewards.check(reward, *rows, np.array(conduct.reward.goal, np.float32))
    return policy
