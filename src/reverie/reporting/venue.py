"""Deciding which environment a saved agent is shown in."""

import os
import shlex
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import tomlkit

from reverie.agents import rewards, sharks, tuning
from reverie.agents.agent_file import SavedAgent
from reverie.envs import AQUARIUM
from reverie.envs.recipe import CALLABLE, EnvSettings, Factory, Recipe, is_user_code, name_of
from reverie.errors import InputError
from reverie.settings import Settings, flatten, nest, validate


class _Overrides(Settings):
    env: EnvSettings


def prepare(
    agent: str | os.PathLike[str],
    env: str | Factory | None,
    settings: Mapping[str, Any],
    command: list[str],
    reward: rewards.Function | None = None,
) -> tuple[SavedAgent, Recipe]:
    """The agent and its environment, each under the settings that concern it."""
    changes = flatten(settings)
    about_env = {key: value for key, value in changes.items() if key.startswith("env.")}
    own = {key: value for key, value in changes.items() if key not in about_env}
    command, named = [*command, *options(changes)], ["--env", env] if isinstance(env, str) else []
    saved = tuning.open_agent(agent, own, reward, [*command, *named])
    recipe = recipe_for(saved.env, env, about_env, command)
    if isinstance(policy := saved.brain.policy, sharks.ScriptedShark) and recipe.id == AQUARIUM:
        saved = replace(saved, brain=sharks.scripted(policy.waits, recipe.kwargs))
    return saved, recipe


def options(settings: Mapping[str, Any]) -> list[str]:
    return [word for key, value in settings.items() for word in ("--set", f"{key}={_toml(value)}")]


def _toml(value: Any) -> str:
    if isinstance(value, str):
        return value
    row = tomlkit.array()
    try:
        row.append(value)
    except tomlkit.exceptions.ConvertError:
        return str(value).lower()
    return row.as_string()[1:-1]


def recipe_for(
    saved: EnvSettings, env: str | Factory | None, settings: Mapping[str, Any], command: list[str]
) -> Recipe:
    """The agent's own environment, unless the user names another.

    An agent file may come from a stranger, so code that it names is run only if the user names it
    too. `command` is the command line to offer for that.
    """
    changes = flatten(settings)
    for key in changes:
        if not key.startswith("env.") or key.startswith("env.stand_in"):
            raise InputError(
                f"{key} cannot be set here. Only env.kwargs.NAME, env.faults.* and "
                "env.max_steps can."
            )
    env = changes.pop("env.id", None) if env is None else env
    saved_id = saved.id or ""
    if env is None and saved_id.startswith(CALLABLE):
        raise InputError(
            "This agent was trained on a Python callable. Pass it again as env=, or name a "
            f"factory:\n  {shlex.join([*command, '--env', 'FILE.py:FACTORY'])}"
        )
    if env is None and is_user_code(saved_id):
        raise InputError(
            "This agent's environment is code that the file only names. If you trust that code, "
            f"name it yourself:\n  {shlex.join([*command, '--env', saved_id])}"
        )
    env_id = saved_id if env is None else name_of(env)
    same = env_id in (saved_id, saved.stand_in) or (is_user_code(env_id) and is_user_code(saved_id))
    kept = {"env": saved.model_dump(include={"kwargs", "max_steps", "faults"})} if same else {}
    changes = {"env.rendered": saved.rendered} | changes
    chosen = validate(_Overrides, nest(flatten(kept) | changes | {"env.id": env_id}))
    return chosen.env.scoring(env if callable(env) else None)
