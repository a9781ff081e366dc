"""One task in every batched form. Its observation shows the step, so that a reset cannot hide."""

from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.experimental.functional import FuncEnv

SEEN, ACTED = gym.spaces.Box(-9, 9, (3,)), gym.spaces.Box(-1, 1, (1,))
LIMIT = 7


def moved(xp, seen, action):
    """The observation is the place, the time, and the time at which the episode terminates."""
    after = xp.stack([seen[0] + action[0] / 2, seen[1] + 1, seen[2]])
    return after, -xp.abs(after[0]), after[1] >= after[2], {"effort": xp.abs(action[0])}


class Walk(gym.Env):
    observation_space, action_space = SEEN, ACTED

    def __init__(self, tally=None):
        self.tally = tally

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = np.float32([self.np_random.uniform(-1, 1), 0, self.np_random.integers(3, 10)])
        return self.seen, {}

    def step(self, action):
        if self.tally:
            with Path(self.tally).open("a") as file:
                file.write(".")
        self.seen, reward, terminated, info = moved(np, self.seen, action)
        return self.seen, float(reward), bool(terminated), False, info


def walk(tally=None):
    return gym.wrappers.TimeLimit(Walk(tally), LIMIT)


def vector(num_envs, mode="NextStep", wrapped=False, kind="SyncVectorEnv", tally=None):
    env = getattr(gym.vector, kind)([lambda: walk(tally)] * num_envs, autoreset_mode=mode)
    return gym.wrappers.vector.TransformReward(env, lambda same: same) if wrapped else env


def five(**keywords):
    return vector(5, **keywords)


class JaxWalk:
    observation_space, action_space, max_episode_steps = SEEN, ACTED, LIMIT

    def __init__(self, gain=1.0):
        self.gain = gain

    def reset(self, key):
        first, second = jax.random.split(key)
        place = jax.random.uniform(first, minval=-1, maxval=1)
        seen = jnp.stack([place, 0, jax.random.randint(second, (), 3, 10)])
        return seen, {"seen": seen, "key": jax.random.key(0), "total": 0}

    def step(self, key, state, action):
        seen, reward, terminated, info = moved(jnp, state["seen"], action)
        state = state | {"seen": seen, "total": state["total"] + reward}
        return seen, state, self.gain * reward, terminated, False, info | {"done": terminated}


class Untraceable(JaxWalk):
    def step(self, key, state, action):
        return super().step(key, state, action if action[0] > 0 else -action)


class FuncWalk(FuncEnv):
    observation_space, action_space = SEEN, ACTED

    def initial(self, rng):
        return JaxWalk().reset(rng)[0]

    def transition(self, state, action, rng):
        return moved(jnp, state, action)[0]

    def observation(self, state, rng):
        return state

    def reward(self, state, action, after, rng):
        return -jnp.abs(after[0])

    def terminal(self, state, rng):
        return state[1] >= state[2]


def like_gymnax():
    def box(space):
        return lambda _: SimpleNamespace(
            low=space.low, high=9, shape=space.shape, dtype=jnp.float32
        )

    env = SimpleNamespace(observation_space=box(SEEN), action_space=lambda _: ACTED)
    env.reset_env = lambda key, _: JaxWalk().reset(key)
    env.is_truncated = lambda state, params: state["seen"][1] >= params.max_steps_in_episode

    def step_env(key, state, action, _):
        seen, state, reward, terminated, _, info = JaxWalk().step(key, state, action)
        return seen, state, reward, terminated, info

    env.step_env = step_env
    return env, SimpleNamespace(max_steps_in_episode=LIMIT)


def native(num_envs):
    return gym.make_vec("CartPole-v1", num_envs, vectorization_mode="vector_entry_point")


def env_pool(num_envs):
    import envpool

    return envpool.make_gymnasium("CartPole-v1", num_envs=num_envs)
