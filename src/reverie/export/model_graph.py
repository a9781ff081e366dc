"""`reverie export --model`: one expected step of an agent's world model, as an ONNX graph."""

from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from reverie.agents.model.world_model import ModelState
from reverie.agents.policy import PolicyBundle
from reverie.agents.protocols import HasModel, model_weights
from reverie.core.arrays import Array
from reverie.core.errors import InputError
from reverie.export.onnx_graph import Port, convert, observed, port
from reverie.spaces.decoding import ObservationDecoder
from reverie.spaces.parts import parts_of

_FLOAT = np.dtype(np.float32)


def build(bundle: PolicyBundle) -> Any:
    """Build the graph of one step.

    A model with memory has a `state`. It holds a 1 once an episode has begun, the last action, the
    model's state at the last observation, and the state that was predicted from those.
    """
    if (weights := model_weights(bundle)) is None:
        raise InputError("This agent has no learned model. Leave out --model to export its policy.")
    model = cast(HasModel, bundle.policy).world_model
    seen, acted = bundle.preprocessor.observations, bundle.preprocessor.actions
    decoder = ObservationDecoder(seen)
    first = model.observe(weights, seen.blank())
    remembers = bool(jax.tree.leaves(first.get("carry")))
    kept, rebuild = ravel_pytree((jnp.zeros((1, acted.layout.size)), first, first))

    def step(*values: jax.Array) -> list[jax.Array]:
        given = iter(values)
        parts = {path: next(given) for path in seen.used_parts}
        observation = seen.joined(lambda path, _: parts[path][None], jnp)
        action = acted.vectors([cast(Array, next(given)[None]) for _ in parts_of(acted.space)], jnp)
        now = model.observe(weights, observation)
        if remembers:
            imagined, state = given
            last_action, before, predicted = rebuild(state[1:])
            went_on = model.observe(weights, observation, before, last_action)
            now = _select(state[0], _select(imagined, predicted, went_on), now)
        after, reward, continues = model.imagine(weights, now, action)
        columns = {key: rows[0] for key, rows in model.decode(weights, after).items()}
        results = [*decoder.parts(cast(dict[str, Array], columns), jnp).values()]
        results += [reward[0], continues[0]]
        if remembers:
            leaves = jax.tree.leaves((jnp.ones(1), action, now, after))
            results.append(jnp.concatenate([leaf.reshape(-1) for leaf in leaves]))
        return results

    inputs = [observed("observation", *part, seen) for part in seen.used_parts.items()]
    inputs += [port("action", *part) for part in parts_of(acted.space)]
    outputs = []
    for path, space in decoder.spaces.items():
        output = observed("next_observation", path, space, seen)
        floats = np.dtype(float) if output.offset else _FLOAT
        outputs.append(output if decoder.is_exact(path) else output._replace(dtype=floats))
    outputs += [Port("reward", (), _FLOAT), Port("continues", (), _FLOAT)]
    if remembers:
        inputs += [Port("imagined", (), np.dtype(bool)), Port("state", (1 + kept.size,), _FLOAT)]
        outputs.append(inputs[-1]._replace(name="next_state"))
    return convert(step, inputs, outputs)


def _select(condition: jax.Array, first: ModelState, second: ModelState) -> ModelState:
    return jax.tree.map(lambda *both: jnp.where(condition > 0, *both), first, second)
