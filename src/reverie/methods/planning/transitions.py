"""Recorded episodes and logs as one table of transitions."""

import math
from collections.abc import Sequence

import numpy as np

from reverie.arrays import Array, Tree
from reverie.envs.interface import Interface
from reverie.envs.robot_logs import Log
from reverie.errors import InputError
from reverie.nets import scaling
from reverie.nets.dynamics import Dynamics
from reverie.search import regulator
from reverie.storage.episodes import Shard

Table = dict[str, Array]

_BLOCK = 25  # transitions that are held out together, as neighbours give each other away


def of_shard(shard: Shard) -> Table:
    rows = np.delete(np.arange(len(shard["action"])), np.cumsum(shard["lengths"]) - 1)
    known = np.ones(len(shard["action"])) * ("reward" in shard)
    columns = {
        "state": shard["vector"],
        "action": shard["action"],
        "reward": shard.get("reward", known),
        "rewarded": known,
        "terminated": shard["terminated"],
    }
    table = {name: column[rows].astype(np.float32) for name, column in columns.items()}
    return table | {"following": shard["vector"][rows + 1]}


def shard_of(name: str, log: Log, interface: Interface) -> Shard:
    size, space = interface.observations.vector_size, interface.actions.space
    if log.observations.shape[1] != size or log.actions.shape[1] != math.prod(space.shape or ()):
        raise InputError(
            f"{name}.npz has {log.observations.shape[1]} observed numbers and actions in "
            f"{log.action_space}, but the environment has {size} and {space}."
        )
    ended = np.zeros(len(log.actions)) if log.terminated is None else log.terminated
    shard = {
        "vector": log.observations,
        "action": interface.actions.encode(list(log.actions), f"An action in {name}.npz"),
        "terminated": ended.astype(bool),
        "lengths": log.lengths,
    }
    return shard if log.rewards is None else shard | {"reward": log.rewards.astype(np.float32)}


def joined(tables: Sequence[Table]) -> Table:
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def split(table: Table, share: float) -> tuple[Table, Table]:
    """Those to train on, and those held out: evenly spaced blocks, with at least one of each."""
    count, period = len(table["state"]), round(1 / share)
    block = min(_BLOCK, max(count // period, 1))
    held = (np.arange(count)[::-1] // block % period == 0) & (np.arange(count) > 0)
    kept, checked = ({name: rows[part] for name, rows in table.items()} for part in (~held, held))
    return kept, checked


def by_episode(table: Table, lengths: Array) -> Table:
    """As many rows again, drawn evenly from each episode, whatever its length.

    Scales come from these. Otherwise a few long, steady episodes would shrink them until the state
    at a reset looked strange.
    """
    lengths = lengths[lengths > 0]
    places = np.arange(lengths.sum()) * len(lengths)
    episode, within = np.divmod(places, lengths.sum())
    rows = (np.cumsum(lengths) - lengths)[episode] + within * lengths[episode] // lengths.sum()
    sample = {name: column[rows] for name, column in table.items()}
    return sample | {"terminated": table["terminated"]}  # so that no ending is missed


def first_scales(model: Dynamics) -> Tree:
    sizes = {"inputs": model.inputs, "change": model.state, "reward": 1}
    scales = {name: scaling.unscaled(size) for name, size in sizes.items()}
    shapes = {"state": model.state, "action": model.actions, "gain": (model.state, model.actions)}
    usual = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    return scales | {"ends": np.array(0, np.float32), "usual": usual}


def scales_of(model: Dynamics, table: Table) -> Tree:
    """`ends` says whether any episode has terminated. The judge never quite rules an ending out."""
    rewards = table["reward"][table["rewarded"] > 0, None]
    changes = model.change(table["state"], table["following"])
    usual = {name: table[name].mean(axis=0) for name in ("state", "action")}
    offsets = model.change(usual["state"], table["state"])
    return {
        "usual": usual
        | {"gain": regulator.gain(offsets, table["action"] - usual["action"], changes)},
        "inputs": scaling.measured(model.features(table["state"], table["action"])),
        "change": scaling.measured(changes),
        "reward": scaling.measured(rewards) if len(rewards) else scaling.unscaled(1),
        "ends": np.array(table["terminated"].any(), np.float32),
    }


def undeclared_angles(model: Dynamics, table: Table) -> list[int]:
    """Features that stay within one turn, and now and then jump across nearly all of it."""
    jumps = np.abs(model.change(table["state"], table["following"]))
    span = np.ptp(table["state"], axis=0)
    found = np.zeros(model.state, bool)
    for turn in (math.tau, 360):
        crossings = (jumps > 0.85 * turn).mean(axis=0)
        found |= (span <= 1.001 * turn) & (crossings > 0) & (crossings < 0.2)
    return np.flatnonzero(found).tolist()
