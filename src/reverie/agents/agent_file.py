"""`agent.safetensors`: weights, preprocessing, spaces and provenance, and no code."""

import functools
import os
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
from pydantic import TypeAdapter

from reverie.agents.actors import Actors
from reverie.agents.network import NetworkPolicy
from reverie.agents.planning import PlanningPolicy
from reverie.agents.policy import Brain, Policy
from reverie.agents.sharks import ScriptedShark
from reverie.agents.world_model import WorldModelPolicy
from reverie.arrays import Tree
from reverie.envs.interface import Interface
from reverie.envs.recipe import EnvSettings
from reverie.errors import InputError, suggestion
from reverie.storage import checkpoints, files
from reverie.storage.run_folder import RunFolder

FORMAT = files.Format("agent", 1)
ZOO = Path(__file__).parent / "zoo"

_POLICIES: dict[str, type[Policy]] = {
    policy.kind: policy
    for policy in (WorldModelPolicy, NetworkPolicy, PlanningPolicy, Actors, ScriptedShark)
}


@dataclass(frozen=True)
class SavedAgent:
    brain: Brain
    env: EnvSettings
    iteration: int
    stage: str


def pack(agent: SavedAgent) -> bytes:
    policy = agent.brain.policy
    tree = {
        "kind": policy.kind,
        "policy": _adapter(policy.kind).dump_python(policy, mode="json"),
        "parameters": agent.brain.parameters,
        "model": agent.brain.model,
        "learned": agent.brain.learned,
        "interface": agent.brain.interface.describe(),
        "env": agent.env.model_dump_json(),
        "iteration": agent.iteration,
        "stage": agent.stage,
    }
    return files.pack(FORMAT, tree)


@functools.cache
def _adapter(kind: str) -> TypeAdapter[Policy]:
    return TypeAdapter(_POLICIES[kind])


def read(path: Path) -> SavedAgent:
    try:
        tree = files.unpack(FORMAT, path, verify=True)
        if tree["kind"] not in _POLICIES:
            raise InputError(
                f"{path} holds a kind of agent, {tree['kind']!r}, that needs a newer Reverie."
            )
        policy = _adapter(tree["kind"]).validate_python(tree["policy"])
        interface = Interface.rebuild(tree["interface"])
        brain = Brain(policy, tree["parameters"], interface, tree["model"], tree.get("learned"))
        _check_shapes(brain)
        env = EnvSettings.model_validate_json(tree["env"])
        return SavedAgent(brain, env, int(tree["iteration"]), str(tree["stage"]))
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AssertionError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"{path} is a damaged agent file ({type(error).__name__}: {reason})."
        ) from None


def _check_shapes(brain: Brain) -> None:
    """Trace one step, so that weights which do not fit are found now rather than in mid-episode."""
    memory: Tree = brain.start(np.zeros(1, int))
    jax.eval_shape(
        brain.policy.step, brain.parameters, memory, brain.interface.observations.blank()
    )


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
