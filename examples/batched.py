"""A JAX environment: push a sliding mass to the origin, and keep it there."""

import gymnasium as gym
import jax
import jax.numpy as jnp


class Slider:
    observation_space = gym.spaces.Box(-10, 10, (2,))  # position and speed
    action_space = gym.spaces.Box(-1, 1, (1,))
    max_episode_steps = 100

    def reset(self, key: jax.Array) -> tuple:
        state = jax.random.uniform(key, (2,), minval=-1, maxval=1)
        return state, state

    def step(self, key: jax.Array, state: jax.Array, action: jax.Array) -> tuple:
        speed = 0.95 * state[1] + 0.1 * action[0] + 0.01 * jax.random.normal(key)
        state = jnp.stack([state[0] + 0.1 * speed, speed])
        return state, state, -jnp.abs(state[0]), False, False, {"effort": jnp.abs(action[0])}
