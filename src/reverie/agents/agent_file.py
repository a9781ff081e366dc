"""`agent.safetensors`: weights, preprocessing, spaces and provenance, and no code."""

import contextlib
import functools
import os
import pkgutil
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar, cast

from pydantic import TypeAdapter, ValidationError

from reverie.agents import validation, withheld
from reverie.agents.model.world_model import NO_EPISODES, Episodes
from reverie.agents.policy import AnyPolicy, PolicyBundle
from reverie.agents.protocols import HasUserNetwork
from reverie.core import registry
from reverie.core.errors import InputError, suggestion
from reverie.core.user_code import is_controller
from reverie.envs.settings import EnvSettings
from reverie.spaces.preprocessor import Preprocessor
from reverie.storage import checkpoints, files, versions
from reverie.storage.formats import Unreadable
from reverie.storage.run_folder import RunFolder

P = TypeVar("P", bound=AnyPolicy)

ZOO = Path(__file__).parent / "zoo"
_NAMES = TypeAdapter(list[str])


@dataclass(frozen=True)
class SavedAgent:
    bundle: PolicyBundle
    env: EnvSettings
    iteration: int
    stage: str
    episodes: Episodes = NO_EPISODES
    withheld: tuple[str, ...] = ()  # the config keys of keywords whose values it lacks


def pack(agent: SavedAgent) -> bytes:
    env, env_keys = withheld.from_env(agent.env)
    bundle, network_keys = withheld.from_network(agent.bundle)
    tree = {
        "kind": bundle.policy.kind,
        "policy": _adapter(bundle.policy.kind).dump_python(bundle.policy, mode="json"),
        "parameters": bundle.parameters,
        "model": bundle.model,
        "carry": bundle.carry,
        "preprocessor": bundle.preprocessor.describe(),
        "env": env.model_dump_json(),
        "withheld": sorted({*agent.withheld, *env_keys, *network_keys}),
        "iteration": agent.iteration,
        "stage": agent.stage,
        "episodes": agent.episodes._asdict(),
    }
    return files.pack(versions.AGENT, tree)


@functools.cache
def _adapter(kind: str) -> TypeAdapter[AnyPolicy]:
    return TypeAdapter(pkgutil.resolve_name(registry.policies()[kind]))


def read(path: Path) -> SavedAgent:
    with damage_reported(str(path)):
        tree = files.unpack(versions.AGENT, path, verify=True)
        if tree["kind"] not in registry.policies():
            raise Unreadable(
                f"{path} holds a kind of agent, {str(tree['kind'])[:40]!r}, that needs a newer "
                "Reverie."
            )
        adapter, preprocessor = _adapter(tree["kind"]), Preprocessor.rebuild(tree["preprocessor"])
        policy = adapter.validate_python(tree["policy"], extra="forbid")
        validation.check_sizes(adapter.dump_python(policy), preprocessor.action_layouts)
        bundle = PolicyBundle(
            policy, tree["parameters"], preprocessor, tree["model"], dict(tree["carry"])
        )
        validation.check_arrays(bundle)
        has_user_code = isinstance(policy, HasUserNetwork) and policy.user_network
        if not has_user_code:  # else this is checked once the user has named that code
            validation.check_shapes(bundle)
        env = EnvSettings.model_validate_json(tree["env"])
        if type(tree["iteration"]) is not int:
            raise ValueError(f"its iteration is {tree['iteration']!r}")
        episodes = Episodes(**tree["episodes"])
        validation.check_episodes(episodes, preprocessor)
        names = _NAMES.validate_python(tree["withheld"])
        bundle, env, names = withheld.restore_values(path, bundle, env, names)
        return SavedAgent(bundle, env, tree["iteration"], str(tree["stage"]), episodes, (*names,))


def read_kind(kind: type[P], key: str, name: str) -> tuple[P, PolicyBundle]:
    """The earlier agent that a config key names, for a run to start from."""
    bundle = read(locate(name)).bundle
    if bundle.policy.kind != kind.kind:
        raise InputError(
            f"{key}: {name} has a {bundle.policy.kind} policy, but this run needs {kind.kind}."
        )
    return cast(P, bundle.policy), bundle


@contextlib.contextmanager
def damage_reported(name: str) -> Iterator[None]:
    """Whatever goes wrong in reading a stranger's data is the fault of the data."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Unreadable:
        raise
    except ValidationError as error:
        problems = error.errors()
        first = next((found for found in problems if "keyword" in found["type"]), problems[0])
        reason = f"{'.'.join(map(str, first['loc']))[:100]}: {first['msg'][:200]}"
        raise InputError(f"{name} is a damaged agent file ({reason}).") from None
    except Exception as error:
        line = str(error).partition("\n")[0][:300].rstrip(".")
        reason = f"{type(error).__name__}: {line}"
        raise InputError(f"{name} is a damaged agent file ({reason}).") from None


def locate(agent: str | os.PathLike[str]) -> Path:
    """The file for a run folder, `DIR@last`, `DIR@ITERATION`, an agent file or `zoo:NAME`."""
    if is_controller(agent):
        raise InputError(f"{agent} is a controller, and this needs an agent that Reverie trained.")
    name, path = os.fspath(agent), Path(agent).expanduser()
    if name.startswith("zoo:"):
        shipped = {f"zoo:{file.stem}": file for file in ZOO.glob("*.safetensors")}
        if name not in shipped:
            raise InputError(f"There is no agent {name}. {suggestion(name, shipped)}")
        return shipped[name]
    if path.is_file():
        return path
    if path.is_dir():
        if not RunFolder(path).agent.is_file():
            raise InputError(f"{path} holds no agent. Name a folder that `reverie train` made.")
        return RunFolder(path).agent
    folder, _, which = str(path).rpartition("@")
    if folder and (run := RunFolder(Path(folder))).is_run():
        kept = {str(iteration): iteration for iteration in run.checkpoints.iterations()}
        kept |= {"last": max(kept.values())} if kept else {}
        which = str(int(which)) if which.isdecimal() else which
        if which not in kept and which.isdecimal() and run.kept_agents.path(int(which)).is_file():
            return run.kept_agents.path(int(which))
        if which not in kept:
            raise InputError(f"{folder} has no checkpoint {which}. It keeps: {', '.join(kept)}.")
        return run.checkpoints.path(kept[which]) / checkpoints.AGENT
    raise InputError(
        f"There is no agent at {name}. Name a run folder, an agent file, zoo:NAME or file.py:name."
    )
