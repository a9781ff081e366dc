"""What an agent would have done at each step of some recorded episodes."""

import jax
import numpy as np

from reverie.agents.controller import Players
from reverie.agents.policy import PolicyBundle, compiled_step, with_last_action
from reverie.core.arrays import Array
from reverie.nets.chunks import in_chunks
from reverie.runtime import stopping
from reverie.spaces.decoding import ObservationDecoder
from reverie.storage import episodes
from reverie.storage.episodes import Shard

_CHUNK, _SIDE_BY_SIDE = 1024, 32  # rows, and episodes of a policy with a memory


def actions_along(bundle: PolicyBundle, shard: Shard) -> Array:
    """An action vector for each row. A policy's memory gets the recorded actions."""
    if bundle.controllers:
        return _of_controller(bundle, shard)
    parameters, count = jax.device_put(bundle.parameters), len(shard["action"])

    def without_memory(rows: Array) -> Array:
        seen = {"vector": shard["vector"][rows]}
        return np.asarray(
            compiled_step(bundle.policy, parameters, bundle.initial_carry(rows), seen)[0]
        )

    if not set(bundle.initial_carry(np.zeros(1, int)) or ()) - {"rng"}:
        return _limited(bundle, in_chunks(without_memory, count, _CHUNK), shard)
    chosen, lengths, firsts = (
        np.zeros_like(shard["action"]),
        shard["lengths"],
        episodes.first_rows(shard),
    )
    order = np.argsort(lengths, kind="stable")
    size = min(len(order), _SIDE_BY_SIDE) if np.ptp(lengths) < lengths.mean() else 1
    for at in range(0, len(order), size):
        group = np.resize(order[at : at + size], size)
        carry = bundle.initial_carry(group)
        for step in range(lengths[group].max()):
            stopping.check()
            rows, going = (
                firsts[group] + np.minimum(step, lengths[group] - 1),
                step < lengths[group],
            )
            seen = {"vector": shard["vector"][rows]}
            actions, carry, _ = compiled_step(bundle.policy, parameters, carry, seen)
            chosen[rows[going]] = np.asarray(actions)[going]
            carry = with_last_action(carry, shard["action"][rows])
    return _limited(bundle, chosen, shard)


def _of_controller(bundle: PolicyBundle, shard: Shard) -> Array:
    decoder = ObservationDecoder(bundle.preprocessor.observations)
    players, firsts, chosen = (
        Players(bundle.controllers, bundle.preprocessor),
        set(episodes.first_rows(shard).tolist()),
        [],
    )
    for row, vector in enumerate(shard["vector"]):
        if row in firsts:
            players.begin(0, row)
        chosen.append(players.act(0, decoder.decode({"vector": vector}), None).vector)
    return _limited(bundle, np.array(chosen, np.float32), shard)


def _limited(bundle: PolicyBundle, chosen: Array, shard: Shard) -> Array:
    if not (limits := bundle.preprocessor.history.limits).settings:
        return chosen
    previous = np.roll(shard["action"], 1, axis=0)
    previous[episodes.first_rows(shard)] = limits.at_rest
    return limits.nearest(chosen, previous)
