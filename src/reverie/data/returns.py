"""Lambda returns (Sutton, 1988), of imagined rollouts and of recorded episodes.

    G_t = r_t + discount_t * ((1 - lambda) * V_{t+1} + lambda * G_{t+1})

`discount_t` is 0 where the episode terminates. Where it is only cut off, the last value stands for
the rest.
"""

import jax
import jax.numpy as jnp

from reverie.nets.types import Tensor

_Sums = tuple[jax.Array, jax.Array, jax.Array]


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


def generalised_advantages(
    rewards: Tensor, discounts: Tensor, acted: Tensor, values: jax.Array, lambda_: float
) -> jax.Array:
    """GAE (Schulman et al., 2016), which is G_t - V_t, for the rows of a shard.

    It is a discounted sum of TD errors, of which each pass takes in twice as many.
    """

    def doubled(now: _Sums) -> _Sums:
        sums, weights, span = now
        return sums + weights * jnp.roll(sums, -span), weights * jnp.roll(weights, -span), 2 * span

    errors = jnp.where(acted, rewards + discounts * jnp.roll(values, -1) - values, 0)
    start = errors, jnp.where(acted, discounts * lambda_, 0), jnp.array(1)
    return jax.lax.while_loop(lambda now: now[1].any() & (now[2] < len(values)), doubled, start)[0]
