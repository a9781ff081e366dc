"""One copy of a batched environment, as a `gymnasium.Env`: for checks, videos and wrappers."""

import inspect
import sys
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np

from reverie.envs.batched.pool import Pool, pool_of
from reverie.envs.traits import Traits
from reverie.runtime import step_count

if TYPE_CHECKING:
    from reverie.envs.batched.jax_env import JaxEnv

_FIRST = np.arange(1)


class OfPool(gymnasium.Env[Any, Any]):
    def __init__(self, pool: Pool) -> None:
        self.pool, env = pool, pool.env
        self.observation_space = env.single_observation_space
        self.action_space, self.render_mode = env.single_action_space, env.render_mode
        self.metadata = dict(env.metadata)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.pool.start(_FIRST, [int(self.np_random.integers(2**31)) if seed is None else seed])
        return self.pool.begun(_FIRST)[0]

    def step(self, action: Any) -> Any:
        [(seen, info)], *outcome = self.pool.step(_FIRST, self.pool.actions.rows([action]))
        step_count.add(-1)  # The pool has counted it, and so has the caller.
        return seen, *(column.item() for column in outcome), info

    def render(self) -> Any:
        frames = self.pool.env.render()
        return None if frames is None else frames[0]

    def close(self) -> None:
        self.pool.env.close()


class OfJax(gymnasium.Env[Any, Any]):
    def __init__(self, env: "JaxEnv") -> None:
        self.jax_env, self.action_space = env, env.action_space
        self.observation_space = env.observation_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        import jax  # late, like all of it

        super().reset(seed=seed)
        self._seed = np.uint32((self.np_random.integers(2**31) if seed is None else seed) % 2**32)
        (seen, self._state), self._time = self.jax_env.first(self._seed), np.int32(0)
        return jax.device_get(seen), {}

    def step(self, action: Any) -> Any:
        import jax

        seen, self._state, *rest = self.jax_env.next(self._seed, self._time, self._state, action)
        self._time += 1
        seen, (*outcome, info) = jax.device_get((seen, rest))
        return seen, *(one.item() for one in outcome), info

    def render(self) -> None:
        return None


def single_copy(made: Any, name: str) -> gymnasium.Env[Any, Any] | None:
    """If what a factory has made is a batched environment of any kind."""
    env: gymnasium.Env[Any, Any]
    if isinstance(made, gymnasium.vector.VectorEnv):
        env, limit = OfPool(pool := pool_of(made, name)), pool.step_limit()
    elif "jax" in sys.modules and _is_functional(made):
        from reverie.envs.batched import jax_env

        env, limit = OfJax(functions := jax_env.of(made, name)), functions.limit
    else:
        return None
    return gymnasium.wrappers.TimeLimit(env, limit) if limit else env


def with_batch(traits: Traits, env: Any) -> Traits:
    """The traits, with those that follow from what this is a copy of."""
    if isinstance(copy := env.unwrapped, OfPool):
        pool, repeats = copy.pool, traits.repeats and copy.pool.repeats
        facts: Any = {"batch_size": pool.cost, "resets_itself": not pool.resets_rows}
        return traits._replace(batch="vector", repeats=repeats, **facts)
    return traits._replace(batch="jax") if isinstance(copy, OfJax) else traits


def _is_functional(made: Any) -> bool:
    if isinstance(made, tuple):
        return len(made) == 2 and hasattr(made[0], "step_env")
    if isinstance(made, gymnasium.Env) or not hasattr(made, "observation_space"):
        return False
    if callable(step := getattr(made, "step", None)):
        return len(inspect.signature(step).parameters) >= 3
    return hasattr(made, "transition")
