"""Estimates of what followed each step of recorded or imagined episodes."""

import jax
import numpy as np

from reverie.core.arrays import Array
from reverie.storage import episodes
from reverie.storage.episodes import Shard


def generalised_advantages(
    shard: Shard, values: Array, discount: float, gae_lambda: float
) -> Array:
    """GAE (Schulman et al., 2016) for each row. With the values added, these are lambda returns.

    Where an episode was only cut off, the value of its last observation stands for the rest.
    """
    discounts = discount * ~shard["terminated"]
    td_errors = shard["reward"] + discounts * np.roll(values, -1) - values
    advantages, last = np.zeros(len(values)), episodes.last_rows(shard)
    for back in range(1, shard["lengths"].max()):
        rows = last[shard["lengths"] > back] - back
        advantages[rows] = td_errors[rows] + gae_lambda * discounts[rows] * advantages[rows + 1]
    return advantages


def lambda_returns(
    rewards: jax.Array, discounts: jax.Array, next_values: jax.Array, weight: float
) -> jax.Array:
    """For each step of (time, ...) rollouts. `weight` is lambda."""

    def step(later: jax.Array, now: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        reward, discount, value = now
        own = reward + discount * (value + weight * (later - value))
        return own, own

    return jax.lax.scan(step, next_values[-1], (rewards, discounts, next_values), reverse=True)[1]
