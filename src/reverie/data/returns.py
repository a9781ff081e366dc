"""Lambda returns (Sutton, 1988), of imagined rollouts and of recorded episodes.

    G_t = r_t + discount_t * ((1 - lambda) * V_{t+1} + lambda * G_{t+1})

`discount_t` is 0 where the episode terminates. Where it is only cut off, the last value stands for
the rest.
"""

from typing import TypeVar

import jax
import numpy as np

from reverie.core.arrays import Array
from reverie.storage import episodes
from reverie.storage.episodes import Shard

T = TypeVar("T", float, jax.Array)


def _backed_up(next_return: T, reward: T, discount: T, next_value: T, lambda_: float) -> T:
    return reward + discount * (next_value + lambda_ * (next_return - next_value))


def lambda_returns(
    rewards: jax.Array, discounts: jax.Array, next_values: jax.Array, lambda_: float
) -> jax.Array:
    """G_t, compiled and differentiable. Every array is (time, ...)."""

    def step(
        later: jax.Array, now: tuple[jax.Array, jax.Array, jax.Array]
    ) -> tuple[jax.Array, jax.Array]:
        earlier = _backed_up(later, *now, lambda_)
        return earlier, earlier

    return jax.lax.scan(step, next_values[-1], (rewards, discounts, next_values), reverse=True)[1]


def generalised_advantages(shard: Shard, values: Array, discount: float, lambda_: float) -> Array:
    """GAE (Schulman et al., 2016), which is G_t - V_t, in doubles. Every array is (rows,)."""
    rewards, discounts = shard["reward"].tolist(), (discount * ~shard["terminated"]).tolist()
    estimates = values.tolist()
    returns = estimates.copy()  # which stays so in each episode's last row
    for row in reversed(episodes.action_rows(shard).tolist()):
        returns[row] = _backed_up(
            returns[row + 1], rewards[row], discounts[row], estimates[row + 1], lambda_
        )
    return np.array(returns) - values
