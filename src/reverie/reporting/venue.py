"""Deciding which environment a saved agent is shown in."""

import shlex
from collections.abc import Mapping
from typing import Any

from reverie.envs.recipe import CALLABLE, EnvSettings, Factory, Recipe, is_user_code, name_of
from reverie.errors import InputError
from reverie.settings import Settings, flatten, nest, validate


class _Overrides(Settings):
    env: EnvSettings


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
                f"{key} cannot be set here: an agent is fixed once trained. Only env.kwargs.NAME "
                "and env.max_steps can."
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
    kept = {"env": saved.model_dump(include={"kwargs", "max_steps"})} if same else {}
    changes = {"env.rendered": saved.rendered} | changes
    chosen = validate(_Overrides, nest(flatten(kept) | changes | {"env.id": env_id}))
    return chosen.env.scoring(env if callable(env) else None)
