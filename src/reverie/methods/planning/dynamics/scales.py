"""What a model measures on its transitions: the scales of inputs and outputs, and a regulator."""

import numpy as np

from reverie.core.arrays import Array
from reverie.data import reward_scale
from reverie.data.reward_scale import RewardStatistics
from reverie.data.transitions import Transitions
from reverie.methods.planning.dynamics import angles
from reverie.methods.planning.dynamics.networks import Dynamics, DynamicsScales
from reverie.nets.normalisation import measured, scale_of, unscaled

_HORIZON, _RIDGE = 100, 1e-3  # of the regulator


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
    known = [part["reward"][part["has_reward"] > 0] for part in tables]
    rewards = np.concatenate(known, dtype=float)
    ends = any(part["terminated"].any() for part in tables)
    changes = np.asarray(model.change(obs, table["next_obs"]))
    mean_obs, mean_action = obs.mean(axis=0), action.mean(axis=0)
    offsets, moves = model.difference(mean_obs, obs), model.difference(obs, table["next_obs"])
    gain = _regulator_gain(np.asarray(offsets), action - mean_action, np.asarray(moves))
    scales: DynamicsScales = {
        **first_scales(model),
        "inputs": measured([np.asarray(model.features(obs, action))]),
        "change": measured([changes]),
        "regulator": {"state": mean_obs, "action": mean_action, "gain": gain},
    }
    return with_reward_scale(scales, reward_scale.with_rewards(reward_scale.blank(), rewards, ends))


def _regulator_gain(offsets: Array, actions: Array, changes: Array) -> Array:
    """Return the matrix K for which `offset @ K` is the action that brings the offset back to zero.

    This is a linear-quadratic regulator. In an unstable system, such as a balanced pole, nearly
    every sampled plan falls over within the horizon, and it supplies one that does not. Offsets and
    actions are measured from their means. One standard deviation of any costs the same.
    """
    size, inputs = offsets.shape[1], np.hstack([offsets, actions], dtype=float)
    spread = np.where(inputs.std(axis=0) > 1e-6, inputs.std(axis=0), 1)
    inputs, outputs = inputs / spread, (changes - changes.mean(axis=0)) / spread[:size]
    ridge = _RIDGE * np.eye(len(spread))
    slopes = np.linalg.solve(inputs.T @ inputs + ridge, inputs.T @ outputs).T
    a, b, cost = np.eye(size) + slopes[:, :size], slopes[:, size:], np.eye(size)
    with np.errstate(all="ignore"):  # the cost grows without bound where nothing can be done
        for _ in range(_HORIZON):
            k = np.linalg.solve(np.eye(b.shape[1]) + b.T @ cost @ b, b.T @ cost @ a)
            cost = np.eye(size) + a.T @ cost @ (a - b @ k)
            if not np.abs(cost).max() < 1e9:
                break
    return (-k.T * spread[size:] / spread[:size, None]).astype(np.float32)


def with_reward_scale(scales: DynamicsScales, rewards: RewardStatistics) -> DynamicsScales:
    scale, found = reward_scale.scale_of(rewards), scales.copy()
    found["reward"] = scale_of(reward_scale.ordinary(rewards))
    found["ends"] = np.array(rewards["ends"], np.float32)
    if scale.penalty:
        floor, largest = (np.array(value, np.float32) for value in (scale.floor, scale.penalty))
        found["penalty"] = {"floor": floor, "largest": largest}
    return found


def undeclared_angles(model: Dynamics, table: Transitions) -> list[int]:
    jumps = np.asarray(model.change(table["obs"], table["next_obs"]))
    return sorted(angles.wrapping(table["obs"], jumps))
