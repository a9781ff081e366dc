"""Recorded episodes and logs as one table of transitions."""

from collections.abc import Iterable, Sequence
from typing import TypedDict, TypeVar

import jax
import numpy as np

from reverie.arrays import Array
from reverie.learning import angles, reward_scale
from reverie.learning.reward_scale import RewardStatistics
from reverie.nets.dynamics import Dynamics, DynamicsScales
from reverie.nets.normalisation import measured, scale_of, unscaled
from reverie.search import regulator
from reverie.storage import episodes
from reverie.storage.episodes import Shard

_BLOCK = 25  # transitions that are held out together, as neighbours give each other away


T = TypeVar("T")


class Transitions(TypedDict):
    obs: Array
    action: Array
    next_obs: Array
    reward: Array
    has_reward: Array
    terminated: Array
    situation: Array


def of_shards(shards: Iterable[Shard], situation: int = 0, unseen: bool = False) -> Transitions:
    """Those that have a next observation, or else the steps of logs whose next one is `unseen`."""
    shard = episodes.concatenated([_completed(shard) for shard in shards])
    rows = episodes.action_rows(shard)
    rows = rows[shard["unseen"][rows + 1] == unseen]
    return Transitions(
        obs=shard["vector"][rows],
        action=shard["action"][rows].astype(np.float32),
        next_obs=shard["vector"][rows + 1],
        reward=shard["reward"][rows].astype(np.float32),
        has_reward=shard["has_reward"][rows],
        terminated=shard["terminated"][rows].astype(np.float32),
        situation=np.full(len(rows), situation, np.int32),
    )


def _completed(shard: Shard) -> Shard:
    """A log may have no rewards, and only a log has `unseen` rows."""
    known = np.full(len(shard["action"]), "reward" in shard, np.float32)
    return {"reward": known, "unseen": np.zeros(len(known), bool), **shard, "has_reward": known}


def rows_of(columns: T, rows: Array) -> T:
    return jax.tree.map(lambda column: column[rows], columns)


def joined(parts: Sequence[Transitions]) -> Transitions:
    return jax.tree.map(lambda *columns: np.concatenate(columns), *parts)


def split(table: Transitions, share: float) -> tuple[Transitions, Transitions]:
    """Those to train on, and those held out: evenly spaced blocks, with at least one of each."""
    count, period = len(table["obs"]), round(1 / share)
    block = min(_BLOCK, max(count // period, 1))
    held = (np.arange(count)[::-1] // block % period == 0) & (np.arange(count) > 0)
    return rows_of(table, ~held), rows_of(table, held)


def by_episode(table: Transitions, lengths: Array) -> Transitions:
    """As many rows again, drawn evenly from each episode, whatever its length.

    Scales come from these. Otherwise a few long, steady episodes would shrink them until the state
    at a reset looked strange.
    """
    lengths = lengths[lengths > 0]
    places = np.arange(lengths.sum()) * len(lengths)
    episode, within = np.divmod(places, lengths.sum())
    rows = (np.cumsum(lengths) - lengths)[episode] + within * lengths[episode] // lengths.sum()
    return {
        **rows_of(table, rows),
        "terminated": table["terminated"],
    }  # so that no ending is missed


def first_scales(model: Dynamics) -> DynamicsScales:
    gain = np.zeros((model.state, model.actions), np.float32)
    return {
        "inputs": unscaled(model.inputs),
        "change": unscaled(model.state),
        "reward": unscaled(1),
        "ends": np.array(0, np.float32),
        "regulator": {"state": gain[:, 0], "action": gain[0], "gain": gain},
    }


def scales_of(model: Dynamics, table: Transitions, *unseen: Transitions) -> DynamicsScales:
    """The steps whose next observation is `unseen` count for their rewards and endings."""
    obs, action, tables = table["obs"], table["action"], (table, *unseen)
    rewards = np.concatenate([own["reward"][own["has_reward"] > 0] for own in tables], dtype=float)
    ends = any(own["terminated"].any() for own in tables)
    changes = np.asarray(model.change(obs, table["next_obs"]))
    mean_obs, mean_action = obs.mean(axis=0), action.mean(axis=0)
    gain = regulator.gain(np.asarray(model.change(mean_obs, obs)), action - mean_action, changes)
    scales: DynamicsScales = {
        **first_scales(model),
        "inputs": measured([np.asarray(model.features(obs, action))]),
        "change": measured([changes]),
        "regulator": {"state": mean_obs, "action": mean_action, "gain": gain},
    }
    return with_reward_scale(scales, reward_scale.with_rewards(reward_scale.blank(), rewards, ends))


def with_reward_scale(scales: DynamicsScales, rewards: RewardStatistics) -> DynamicsScales:
    scale, found = reward_scale.scale_of(rewards), scales.copy()
    found["reward"] = scale_of(reward_scale.ordinary(rewards))
    found["ends"] = np.array(rewards["ends"], np.float32)
    if scale.penalty:
        floor, largest = (np.array(own, np.float32) for own in (scale.floor, scale.penalty))
        found["penalty"] = {"floor": floor, "largest": largest}
    return found


def undeclared_angles(model: Dynamics, table: Transitions) -> list[int]:
    jumps = np.asarray(model.change(table["obs"], table["next_obs"]))
    return sorted(angles.wrapping(table["obs"], jumps))
