"""An agent's deterministic `act` as one ONNX graph.

The graph is traced from the same codecs and policy step that `act` runs.
"""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box
from jax.flatten_util import ravel_pytree

from reverie.agents.policy import PolicyBundle
from reverie.agents.protocols import Exportable
from reverie.core.arrays import AnySpace, Array
from reverie.core.errors import InputError
from reverie.export.onnx_graph import Port, convert, observed, port
from reverie.nets.types import Observation
from reverie.spaces import masks, observations
from reverie.spaces.actions import ActionCodec
from reverie.spaces.parts import KeyPath, parts_of

Parts = dict[KeyPath, jax.Array]
_Step = Callable[[Parts, jax.Array], list[jax.Array]]

_MASK: KeyPath = (masks.KEY,)

log = logging.getLogger(__name__)


class _AgentGraph(NamedTuple):
    suffix: str  # of its inputs' and outputs' names
    bundle: PolicyBundle
    space: AnySpace
    actions: ActionCodec

    @property
    def mask_size(self) -> int:
        masked = self.bundle.preprocessor.masked or masks.is_observed(self.space)
        return masks.MaskCodec(self.actions).size if masked else 0


def require_exportable(bundle: PolicyBundle) -> None:
    if not (isinstance(bundle.policy, Exportable) and bundle.policy.graphs(bundle.parameters)):
        raise InputError(
            "This agent is not a network: it searches for each action by sampling plans, and may "
            "retrain its model as it goes. An ONNX graph holds neither. Use reverie.load, or add "
            "--model to export its model."
        )


def exported_policy(bundle: PolicyBundle) -> PolicyBundle:
    """The agent that the graph is to equal."""
    policy = bundle.policy.with_determinism(True)
    if policy != bundle.policy:
        log.warning("This agent was scored while sampling. The graph does not sample.")
    actor = next(_graphs(bundle := replace(bundle, policy=policy))).bundle
    if actor.policy.kind == policy.kind:
        return bundle
    log.warning(
        "The graph is the agent's learned policy. It makes no plans, and keeps to no "
        "constraint. To score it: reverie eval AGENT --set planner.kind=policy"
    )
    return actor


def _graphs(bundle: PolicyBundle) -> Iterator[_AgentGraph]:
    """One graph, or one for each agent of a team with separate networks."""
    preprocessor, team = bundle.preprocessor, bundle.preprocessor.team
    parts = cast(Exportable, bundle.policy).graphs(bundle.parameters)
    bundles = [PolicyBundle(*part, preprocessor) for part in parts]
    if not team or len(parts) == 1:
        yield _AgentGraph("", bundles[0], preprocessor.observations.space, preprocessor.actions)
        return
    members = zip(team.names, bundles, team.observation_spaces, team.action_spaces, strict=True)
    for name, member, seen, acted in members:
        yield _AgentGraph(f".{name}", member, seen, ActionCodec(acted))


def _encoded(graph: _AgentGraph, parts: Parts) -> Observation:
    codec = graph.bundle.preprocessor.observations
    if graph.space == codec.space:
        return codec.joined(lambda path, _: parts[path][None], jnp)
    flat = [  # as `AgentSpaces.common_observation` gives it
        observations.flat(cast(Array, parts[path][None]), space, jnp).astype(np.float32)
        for path, space in parts_of(graph.space)
    ]
    gap = jnp.zeros((1, codec.vector_size - sum(part.shape[1] for part in flat)))
    return {"vector": jnp.concatenate([*flat, gap] if gap.size else flat, axis=1)}


def _stepper(graph: _AgentGraph) -> tuple[_Step, int]:
    """Build one step, and size its state: the steps and action held, the history, and the carry."""
    bundle, size = graph.bundle, graph.actions.layout.size
    first = bundle.initial_carry(np.zeros(1, int))
    blank, rebuild = ravel_pytree(first)
    history = bundle.preprocessor.history
    carry_at = 1 + size + history.size

    def step(parts: Parts, state: jax.Array) -> list[jax.Array]:
        carry = rebuild(state[carry_at:]) if blank.size else first
        past = state[None, 1 + size : carry_at] if history.size else None
        seen, held_for = dict(history.shown(_encoded(graph, parts), past, jnp)), state[:1]
        if graph.mask_size:
            allowed = cast(Array, parts[_MASK].reshape(-1) != 0)
            mask = masks.MaskCodec(graph.actions).expanded(allowed, jnp)
            held_for = jnp.where(jnp.any((state[1 : 1 + size] != 0) & ~mask), 0, held_for)
            seen["mask"] = mask[None]
        vector, carry, _ = bundle.policy.step(bundle.parameters, carry, seen)
        if history.size:
            vector = history.limited(vector, past, jnp)
            past = history.after(past, vector, jnp)
        leaves = jax.tree.leaves((vector, past, carry))
        fresh = jnp.concatenate([leaf.reshape(-1) for leaf in leaves])
        kept, held_for = jnp.where(held_for == 0, fresh, state[1:]), held_for + 1
        held_for = jnp.where(held_for < bundle.preprocessor.action_repeat, held_for, 0)
        values = graph.actions.values(cast(Array, kept[None, :size]), jnp)
        pairs = zip(parts_of(graph.actions.space), values, strict=True)
        actions = [_clip_to_bounds(space, jnp.asarray(batch[0])) for (_, space), batch in pairs]
        return [*actions, jnp.concatenate([held_for, kept])]

    return step, carry_at + blank.size


def _pooling(step: _Step, size: int, space: AnySpace) -> tuple[_Step, int]:
    """Pool frames as `PoolingAgent` does. The last frame follows the rest of the state."""

    def pooled(parts: Parts, state: jax.Array) -> list[jax.Array]:
        frame = parts[()].astype(jnp.float32)
        both = jnp.maximum(frame, state[size:].reshape(frame.shape)).astype(space.dtype)
        *actions, rest = step(parts | {(): both}, state[:size])
        return [*actions, jnp.concatenate([rest, frame.reshape(-1)])]

    return pooled, size + math.prod(space.shape or ())


def _clip_to_bounds(space: AnySpace, action: jax.Array) -> jax.Array:
    """Clip an action to its bounds, as a float64 bound may round outwards in float32."""
    if not isinstance(space, Box) or space.dtype != np.float64:
        return action
    with np.errstate(over="ignore"):
        low, high = space.low.astype(np.float32), space.high.astype(np.float32)
    low = np.where(low < space.low, np.nextafter(low, high), low)
    return jnp.clip(action, low, np.where(high > space.high, np.nextafter(high, low), high))


def build(bundle: PolicyBundle, pools: bool) -> Any:
    inputs, outputs, steps = list[Port](), list[Port](), []
    for graph in _graphs(bundle):
        codec, (step, size) = graph.bundle.preprocessor.observations, _stepper(graph)
        step, size = _pooling(step, size, graph.space) if pools else (step, size)
        parts = codec.used_parts if graph.space == codec.space else dict(parts_of(graph.space))
        if graph.mask_size and masks.is_observed(graph.space):
            parts |= {path: part for path, part in parts_of(graph.space) if path == _MASK}
        name = f"observation{graph.suffix}"
        ports = {path: observed(name, path, part, codec) for path, part in parts.items()}
        if graph.mask_size and _MASK not in ports:
            ports[_MASK] = Port(f"mask{graph.suffix}", (graph.mask_size,), np.dtype(bool))
        steps.append((step, list(ports)))
        inputs += ports.values()
        inputs.append(Port(f"state{graph.suffix}", (size,), np.dtype(np.float32)))
        for path, space in parts_of(graph.actions.space):
            outputs.append(port(f"action{graph.suffix}", path, space))
        outputs.append(inputs[-1]._replace(name=f"next_state{graph.suffix}"))

    def act(*values: jax.Array) -> list[jax.Array]:
        given, results = iter(values), []
        for step, paths in steps:
            results += step({path: next(given) for path in paths}, next(given))
        return results

    return convert(act, inputs, outputs)
