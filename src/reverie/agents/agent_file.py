"""`agent.safetensors`: weights, preprocessing, spaces and provenance, and no code."""

import contextlib
import functools
import os
import pkgutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar, cast

import jax
import numpy as np
from pydantic import TypeAdapter, ValidationError

from reverie import registry
from reverie.agents.policy import AnyPolicy, PolicyBundle
from reverie.agents.protocols import HasUserNetwork
from reverie.envs.preprocessor import Preprocessor
from reverie.envs.settings import EnvSettings
from reverie.errors import InputError, suggestion
from reverie.storage import checkpoints, files, versions
from reverie.storage.run_folder import RunFolder

P = TypeVar("P", bound=AnyPolicy)

ZOO = Path(__file__).parent / "zoo"


@dataclass(frozen=True)
class SavedAgent:
    bundle: PolicyBundle
    env: EnvSettings
    iteration: int
    stage: str


def pack(agent: SavedAgent) -> bytes:
    bundle = agent.bundle
    tree = {
        "kind": bundle.policy.kind,
        "policy": _adapter(bundle.policy.kind).dump_python(bundle.policy, mode="json"),
        "parameters": bundle.parameters,
        "model": bundle.model,
        "carry": bundle.carry,
        "preprocessor": bundle.preprocessor.describe(),
        "env": agent.env.model_dump_json(),
        "iteration": agent.iteration,
        "stage": agent.stage,
    }
    return files.pack(versions.AGENT, tree)


@functools.cache
def _adapter(kind: str) -> TypeAdapter[AnyPolicy]:
    return TypeAdapter(pkgutil.resolve_name(registry.policies()[kind]))


def read(path: Path) -> SavedAgent:
    with damage_reported(str(path)):
        tree = files.unpack(versions.AGENT, path, verify=True)
        if tree["kind"] not in registry.policies():
            raise InputError(
                f"{path} holds a kind of agent, {tree['kind']!r}, that needs a newer Reverie."
            )
        policy = _adapter(tree["kind"]).validate_python(tree["policy"], extra="forbid")
        preprocessor = Preprocessor.rebuild(tree["preprocessor"])
        bundle = PolicyBundle(
            policy, tree["parameters"], preprocessor, tree["model"], tree["carry"]
        )
        if not (
            isinstance(policy, HasUserNetwork) and policy.user_network
        ):  # else once it is named
            check_shapes(bundle)
        env = EnvSettings.model_validate_json(tree["env"])
        return SavedAgent(bundle, env, int(tree["iteration"]), str(tree["stage"]))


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
    try:
        yield
    except InputError:
        raise
    except ValidationError as error:
        first = next((one for one in error.errors() if "keyword" in one["type"]), error.errors()[0])
        place = ".".join(map(str, first["loc"]))
        raise InputError(f"{name} is a damaged agent file ({place}: {first['msg']}).") from None
    except (LookupError, TypeError, ValueError, AssertionError, AttributeError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"{name} is a damaged agent file ({type(error).__name__}: {reason})."
        ) from None


def check_shapes(bundle: PolicyBundle) -> None:
    """Trace one step, so that weights which do not fit are found now rather than in mid-episode."""
    carry, blank = bundle.initial_carry(np.zeros(1, int)), bundle.preprocessor.observations.blank()
    jax.eval_shape(bundle.policy.step, bundle.parameters, carry, blank)


def locate(agent: str | os.PathLike[str]) -> Path:
    """The file for a run folder, `DIR@last`, `DIR@ITERATION`, an agent file or `zoo:NAME`."""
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
        if which not in kept:
            raise InputError(f"{folder} has no checkpoint {which}. It keeps: {', '.join(kept)}.")
        return run.checkpoints.path(kept[which]) / checkpoints.AGENT
    raise InputError(f"There is no agent at {name}. Name a run folder, an agent file or zoo:NAME.")
