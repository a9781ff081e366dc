"""Lambda returns (Sutton, 1988), of imagined rollouts and of recorded episodes.

    G_t = r_t + discount_t * ((1 - lambda) * V_{t+1} + lambda * G_{t+1})

`discount_t` is 0 where the episode terminates. Where it is only cut off, the last value stands for
the rest.
"""

import jax
import numpy as np

from reverie.core.arrays import Array
from reverie.storage import episodes
from reverie.storage.episodes import Shard


def lambda_returns(
    rewards: jax.Array, discounts: jax.Array, next_values: jax.Array, lambda_: float
) -> jax.Array:
    """G_t, compiled and differentiable. Every array is (time, ...)."""

    def step(
        later: jax.Array, now: tuple[jax.Array, jax.Array, jax.Array]
    ) -> tuple[jax.Array, jax.Array]:
        reward, discount, next_value = now
        earlier = reward + discount * (next_value + lambda_ * (later - next_value))
        return earlier, earlier

    return jax.lax.scan(step, next_values[-1], (rewards, discounts, next_values), reverse=True)[1]


def generalised_advantages(shard: Shard, values: Array, discount: float, lambda_: float) -> Array:
    """GAE (Schulman et al., 2016), which is G_t - V_t, in doubles. Every array is (rows,).

    It is a discounted sum of TD errors, of which each pass takes in twice as many.
    """
    discounts, last = discount * ~shard["terminated"], episodes.last_rows(shard)
    sums = shard["reward"] + discounts * np.roll(values, -1) - values
    sums[last] = discounts[last] = 0
    weights, span = discounts * lambda_, 1
    while span < shard["lengths"].max():
        sums[:-span] += weights[:-span] * sums[span:]
        weights[:-span] *= weights[span:].copy()
        span *= 2
    return sums
