"""Keywords that an agent file stores by name only, and how its run gives their values back."""

import json
import tomllib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from reverie.agents.policy import PolicyBundle
from reverie.agents.protocols import HasUserNetwork
from reverie.envs import keywords
from reverie.envs.factory import merged
from reverie.envs.settings import EnvSettings
from reverie.storage import files
from reverie.storage.run_folder import RunFolder

ENV, NETWORK = "env.kwargs.", "network.kwargs."


def from_env(env: EnvSettings) -> tuple[EnvSettings, list[str]]:
    """What may be stored, and the config keys of the rest. Training's keywords are not needed."""
    kept, names = keywords.split_keywords(env.kwargs, keywords.is_harmless)
    stored = env.model_copy(update={"kwargs": kept, "train_kwargs": {}})
    return stored, [ENV + name for name in names]


def from_network(bundle: PolicyBundle) -> tuple[PolicyBundle, list[str]]:
    """These keywords reach only code that the user names, so they stay unless they look secret."""
    kept, names = keywords.split_keywords(
        network_kwargs(bundle), lambda key, value: not keywords.looks_secret(key, value)
    )
    stored = with_network_kwargs(bundle, kept) if names else bundle
    return stored, [NETWORK + name for name in names]


def network_kwargs(bundle: PolicyBundle) -> dict[str, Any]:
    network = bundle.policy.user_network if isinstance(bundle.policy, HasUserNetwork) else None
    return json.loads(network.kwargs) if network else {}


def with_network_kwargs(bundle: PolicyBundle, kwargs: dict[str, Any]) -> PolicyBundle:
    if not (isinstance(policy := bundle.policy, HasUserNetwork) and policy.user_network):
        return bundle
    network = replace(policy.user_network, kwargs=json.dumps(kwargs, sort_keys=True))
    return replace(bundle, policy=policy.with_user_network(network))


def run_of(path: Path) -> RunFolder | None:
    """The run that holds this agent file, as its best agent or in a checkpoint."""
    folders = map(RunFolder, path.absolute().parents[:3])
    return next((folder for folder in folders if folder.is_run()), None)


def restore_values(
    path: Path, bundle: PolicyBundle, env: EnvSettings, names: list[str]
) -> tuple[PolicyBundle, EnvSettings, list[str]]:
    """Fill in withheld values from the config of the file's run, if it is in one.

    The last result holds the names that still lack a value.
    """
    try:
        run = run_of(path) if names else None
        config = tomllib.loads(files.read_text(run.config)) if run else {}
    except (OSError, *files.MALFORMED):
        config = {}
    if not config or config.get("env", {}).get("id") != env.id:
        return bundle, env, names
    env = env.model_copy(update={"kwargs": merged(config["env"].get("kwargs", {}), env.kwargs)})
    kwargs = merged(config.get("network", {}).get("kwargs", {}), network_kwargs(bundle))
    return with_network_kwargs(bundle, kwargs), env, []


def lacking(names: Iterable[str], table: str, given: Iterable[str]) -> dict[str, str]:
    """The names in that table that the user has not set, each with a placeholder for its value."""
    return {
        name: "VALUE"
        for name in names
        if name.startswith(table) and not any(f"{key}.".startswith(f"{name}.") for key in given)
    }
