"""A task that needs memory."""

import gymnasium as gym
from gymnasium.wrappers import TransformObservation


def cartpole(**keywords) -> gym.Env:
    """CartPole-v1, showing only the cart's position and the pole's angle."""
    env = gym.make("CartPole-v1", **keywords)
    whole = env.observation_space
    space = gym.spaces.Box(whole.low[::2], whole.high[::2])
    return TransformObservation(env, lambda seen: seen[::2], space)
