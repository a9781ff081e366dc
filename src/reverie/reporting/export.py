"""`reverie export`: an agent's deterministic `act` as one ONNX graph.

The graph is traced from the same codecs and policy step that `act` runs.
"""

import importlib.metadata
import logging
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box
from jax.flatten_util import ravel_pytree

from reverie import extras
from reverie.agents import agent_file
from reverie.agents.actors import Actors
from reverie.agents.planning import PlanningPolicy
from reverie.agents.policy import Brain
from reverie.arrays import Tree
from reverie.envs import observations
from reverie.envs.actions import ActionCodec
from reverie.errors import InputError
from reverie.storage import files

FORMAT = files.Format("onnx", 1)

Parts = dict[observations.Path, jax.Array]

log = logging.getLogger(__name__)


class _Seat(NamedTuple):
    suffix: str  # of its inputs' and outputs' names
    brain: Brain
    space: Space[Any]
    actions: ActionCodec


def export(agent: str | os.PathLike[str], out: Path) -> Path:
    if out.suffix.lower() != ".onnx":
        raise InputError(f"--out must end in .onnx, and {out} does not.")
    saved = agent_file.read(agent_file.locate(agent))
    if isinstance(saved.brain.policy, PlanningPolicy):
        raise InputError(
            "This agent is not a network: it searches for each action by sampling plans, and may "
            "retrain its model as it goes. An ONNX graph holds neither. Use reverie.load."
        )
    policy = saved.brain.policy.with_determinism(True)
    if policy != saved.brain.policy:
        log.warning("This agent was scored while sampling. The graph does not sample.")
    with files.reserved(out) as partial:
        model = _graph(list(_seats(replace(saved.brain, policy=policy))))
        facts = FORMAT.stamp() | {"env": saved.env.id or ""}
        for key, value in (facts | {"reverie": importlib.metadata.version("reverie")}).items():
            model.metadata_props.add(key=key, value=str(value))
        partial.write_bytes(model.SerializeToString())
    return out


def _seats(brain: Brain) -> Iterator[_Seat]:
    """One, unless the agents of a team have networks of their own."""
    interface, policy = brain.interface, brain.policy
    if not (interface.team and isinstance(policy, Actors) and len(policy.networks) > 1):
        yield _Seat("", brain, interface.observations.space, interface.actions)
        return
    team, networks = interface.team, brain.parameters["networks"]
    for at, name in enumerate(team.names):
        own = Brain(Actors((policy.networks[at],), True), {"networks": [networks[at]]}, interface)
        actions = ActionCodec(team.action_spaces[at])
        yield _Seat(f".{name}", own, team.observation_spaces[at], actions)


def _encoded(seat: _Seat, parts: Parts) -> Tree:
    codec = seat.brain.interface.observations
    if seat.space == codec.space:
        return codec.joined(lambda path, _: parts[path][None], jnp)
    flat = [  # as `Team.seen` gives it
        observations.flat(parts[path][None], space, jnp).astype(np.float32)
        for path, space in observations.parts_of(seat.space)
    ]
    gap = jnp.zeros((1, codec.vector_size - sum(part.shape[1] for part in flat)))
    return {"vector": jnp.concatenate(flat + [gap] * bool(gap.size), axis=1)}


def _stepper(seat: _Seat) -> tuple[Callable[[Parts, jax.Array], list[jax.Array]], int]:
    """One step, and the size of its state: the steps held, the action held, and the memory."""
    brain, size = seat.brain, seat.actions.layout.size
    blank, rebuild = ravel_pytree(brain.start(np.zeros(1, int)))

    def step(parts: Parts, state: jax.Array) -> list[jax.Array]:
        memory = rebuild(state[1 + size :]) if blank.size else {}
        vector, memory, _ = brain.policy.step(brain.parameters, memory, _encoded(seat, parts))
        fresh = jnp.concatenate([leaf.reshape(-1) for leaf in jax.tree.leaves((vector, memory))])
        kept, held_for = jnp.where(state[:1] == 0, fresh, state[1:]), state[:1] + 1
        held_for = jnp.where(held_for < brain.interface.action_repeat, held_for, 0)
        action = _inside(seat.actions.space, seat.actions.values(kept[None, :size], jnp)[0])
        return [action, jnp.concatenate([held_for, kept])]

    return step, 1 + size + blank.size


def _inside(space: Space[Any], action: jax.Array) -> jax.Array:
    """A bound that is a double may round outwards as a single."""
    if not isinstance(space, Box) or space.dtype != np.float64:
        return action
    with np.errstate(over="ignore"):
        low, high = space.low.astype(np.float32), space.high.astype(np.float32)
    low = np.where(low < space.low, np.nextafter(low, high), low)
    return jnp.clip(action, low, np.where(high > space.high, np.nextafter(high, low), high))


def _graph(seats: list[_Seat]) -> Any:
    extras.require("onnx", "onnx", "Exporting")
    from reverie.reporting.onnx_graph import Port, convert

    def port(name: str, space: Space[Any]) -> Port:
        return Port(name, space.shape or (), np.dtype(space.dtype))

    inputs, outputs, steps = list[Port](), list[Port](), []
    for seat in seats:
        (step, size), parts = _stepper(seat), dict(observations.parts_of(seat.space))
        steps.append((step, list(parts)))
        for path, space in parts.items():
            inputs.append(port(".".join([f"observation{seat.suffix}", *map(str, path)]), space))
        inputs.append(Port(f"state{seat.suffix}", (size,), np.dtype(np.float32)))
        outputs.append(port(f"action{seat.suffix}", seat.actions.space))
        outputs.append(inputs[-1]._replace(name=f"next_state{seat.suffix}"))

    def act(*values: jax.Array) -> list[jax.Array]:
        given = iter(values)
        return [
            result
            for step, paths in steps
            for result in step({path: next(given) for path in paths}, next(given))
        ]

    return convert(act, inputs, outputs)
