"""Deciding which environment a saved agent is shown in."""

import json
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import tomlkit

from reverie.agents import agent_file, loading, withheld
from reverie.agents.agent_file import SavedAgent
from reverie.agents.controller import Controller, controller_of
from reverie.agents.match_policy import matched, played_by
from reverie.agents.policy import PolicyBundle
from reverie.agents.protocols import FitsEnv, HasUserNetwork, Overrides, StepFunction
from reverie.core import user_code
from reverie.core.errors import InputError
from reverie.core.settings import Settings, Values, flatten, nest, validate
from reverie.core.user_code import is_controller
from reverie.envs import keywords
from reverie.envs.factory import (
    CALLABLE,
    EnvFactory,
    EnvFunction,
    EnvSource,
    Instance,
    accepted,
    is_user_code,
    name_of,
    without_digest,
)
from reverie.envs.settings import EnvSettings

_AGENT_ENV_KEYS = "rendered", "pool_frames", "action_range"  # they hold in any environment


class _EnvOnly(Settings):
    env: EnvSettings


class Prepared(NamedTuple):
    name: Any  # the AGENT as it was given
    agent: SavedAgent | Controller  # which has no spaces until its environment is open
    factory: EnvFactory
    settings: Values  # those that concern the agent


def word_for(agent: object) -> str:
    """An AGENT as a command line would have it."""
    return os.fspath(agent) if isinstance(agent, str | os.PathLike) else "FILE.py:NAME"


def prepare(
    agent: Any,
    env: EnvSource | None,
    settings: Values,
    command: list[str],
    reward: StepFunction | None = None,
    constraint: StepFunction | None = None,
) -> Prepared:
    """The agent and its environment, each under the settings that concern it."""
    env, changes = accepted(env, flatten(settings))
    about_env = {key: value for key, value in changes.items() if key.startswith("env.")}
    about_agent = {key: value for key, value in changes.items() if key not in about_env}
    command = [*command, *options(changes)]
    if is_controller(agent):
        controller = controller_of(agent)
        Overrides({}, reward, constraint=constraint).refuse()
        if not (env or changes.get("env.id")):
            raise InputError(f"The controller {controller.name} has no environment. Add --env ID.")
        factory = factory_for(EnvSettings(), env, about_env, command)
        return Prepared(agent, controller, factory, about_agent)
    saved = agent_file.read(path := agent_file.locate(agent))
    name = env or changes.get("env.id") or saved.env.id
    needed = isinstance(name, str) and not name.startswith(CALLABLE) and (env or is_user_code(name))
    with_env = [*command, "--env", str(name)] if needed else command
    saved = loading.configured(saved, Overrides(about_agent, reward, with_env, constraint))
    in_run = withheld.run_of(path) is not None
    factory = factory_for(saved.env, env, about_env, command, in_run, saved.withheld)
    return Prepared(
        agent, replace(saved, bundle=in_env(saved.bundle, factory)), factory, about_agent
    )


def in_env(bundle: PolicyBundle, factory: EnvFactory) -> PolicyBundle:
    policy = bundle.policy
    return policy.fitted_to(bundle, factory) if isinstance(policy, FitsEnv) else bundle


def against(agent: PolicyBundle, opponent: Any, settings: Values) -> PolicyBundle:
    """Put the agent in one seat, and random play or any other AGENT in the others."""
    if opponent is None:
        return agent
    ours = agent.preprocessor
    if ours.agents < 2:
        raise InputError("--opponent needs a game of two or more agents, and this agent is alone.")
    if opponent == "random":
        return matched(agent, None)
    if is_controller(opponent):
        return matched(agent, played_by(controller_of(opponent), ours))
    other = agent_file.read(agent_file.locate(opponent))
    network = loading.network_settings(settings, other.withheld)
    needs = isinstance(policy := other.bundle.policy, HasUserNetwork) and policy.user_network
    theirs = loading.configured(other, Overrides(network if needs else {})).bundle
    if agent.controllers:  # which takes observations as they come
        theirs.preprocessor.fitted_to("the environment", ours.spaces, str(opponent))
        return matched(played_by(agent.controllers[0], theirs.preprocessor), theirs)
    first, second = ours.describe(), theirs.preprocessor.describe()
    for key in sorted(first.keys() - {"masked"}):
        if first[key] != second[key]:
            raise InputError(
                f"{opponent} cannot play this agent, as they differ in "
                f"{key.replace('_', ' ')}: {second[key]!s:.200} and {first[key]!s:.200}."
            )
    return matched(agent, theirs)


def options(settings: Values) -> list[str]:
    return [word for key, value in settings.items() for word in ("--set", f"{key}={_toml(value)}")]


def _toml(value: object) -> str:
    if isinstance(value, str):
        bare = re.fullmatch(r"(?!(?i:true|false|none|null|inf|nan)$)[A-Za-z/][\w/.:-]*", value)
        return value if bare else json.dumps(value, ensure_ascii=not value.isprintable())
    row = tomlkit.array()
    try:
        row.append(value)
    except tomlkit.exceptions.ConvertError:
        return str(value).lower()
    return row.as_string()[1:-1]


def factory_for(
    saved: EnvSettings,
    env: str | EnvFunction | None,
    settings: Values,
    command: list[str],
    in_run: bool = False,
    names: Sequence[str] = (),
) -> EnvFactory:
    """The agent's own environment, unless the user names another.

    An agent file may come from a stranger, so code that it names is run only if the user names it
    too, and so are keywords that are not known to be harmless. `command` is the command line to
    offer for that. If the file is `in_run` and the user names the very code that it was trained on,
    its keywords need no naming. `names` are those of the keywords whose values the file lacks.
    """
    changes = flatten(settings)
    for key in changes:
        if not key.startswith("env.") or key.startswith("env.train_"):
            raise InputError(
                f"{key} cannot be set here. Only env.kwargs.NAME, env.faults.*, env.action_range, "
                "env.max_steps, env.hardware and env.period can."
            )
    env = changes.pop("env.id", None) if env is None else env
    saved_id = saved.id or ""
    unnamed = {
        key: value for key, value in keywords.needs_naming(saved).items() if key not in changes
    }
    lacking = withheld.lacking(names, withheld.ENV, changes)
    command = [*command, *options(unnamed | lacking)]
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
    same = env_id in (saved_id, saved.train_id) or (is_user_code(env_id) and is_user_code(saved_id))
    same_name = without_digest(env_id) == without_digest(saved_id)
    own_code = in_run and same_name and (callable(env) or user_code.split(env_id))
    command += ["--env", env] if isinstance(env, str) else []
    is_made = isinstance(env, Instance)
    if same and lacking and not is_made:
        raise InputError(
            "This agent's file has only the names of keywords that could be secrets. Give the "
            f"values that its environment had:\n  {shlex.join(command)}"
        )
    if same and unnamed and not (own_code or is_made):
        raise InputError(
            "This agent's file gives its environment keywords that are not known to be harmless: "
            "one could name a program to run or a file to write. If you trust them, name them "
            f"yourself:\n  {shlex.join(command)}"
        )
    keys = {"max_steps", "faults", "hardware"} | (set() if is_made else {"kwargs"})
    keys |= {"period"} if changes.get("env.hardware", True) else set()
    kept = {"env": saved.model_dump(include=keys)} if same else {}
    kept = flatten(kept) | {f"env.{key}": getattr(saved, key) for key in _AGENT_ENV_KEYS}
    chosen = validate(_EnvOnly, nest(kept | changes | {"env.id": env_id}))
    return chosen.env.scoring(env if callable(env) else None)
