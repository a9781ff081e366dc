"""An environment that is a pair of pure JAX functions, and the other forms that become one."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from gymnasium.experimental.functional import FuncEnv

from reverie.core.arrays import AnySpace, Tree
from reverie.core.errors import InputError
from reverie.spaces.actions import ActionCodec
from reverie.spaces.parts import assemble, parts_of

_APART = np.uint32(2**31)  # from the keys of a policy, which are made of the same seed and time
_CONTRACT = (
    "reset(key) must give (observation, state), and step(key, state, action) must give "
    "(observation, state, reward, terminated, truncated, info). JAX must be able to trace both."
)


@dataclass(frozen=True, eq=False)
class JaxEnv:
    """Its keys follow from an episode's seed and time, so a batch plays as its copies would alone.

    `first` and `next` take the state as a list of arrays, whose types never change.
    """

    name: str
    observation_space: AnySpace
    action_space: AnySpace
    reset: Callable[..., Any]
    step: Callable[..., Any]
    limit: int | None = None

    @functools.cached_property
    def _shapes(self) -> tuple[Tree, dict[str, Any]]:
        """Of the state and of the numbers in `info`, after a step."""

        def once(key: jax.Array) -> tuple[Tree, Any]:
            rest = self.actions.nearest(np.zeros(self.actions.layout.size))
            action = self.native([part[0] for part in self.actions.values(rest[None])])
            _, state = self.reset(key)
            _, after, reward, terminated, truncated, info = self.step(key, state, action)
            jax.tree.map(jnp.broadcast_to, state, jax.tree.map(jnp.shape, after))
            jnp.stack([jnp.reshape(one, ()) for one in (reward, terminated, truncated)])
            return after, info

        try:
            state, info = jax.eval_shape(once, _key(np.uint32(0), np.uint32(0)))
        except (TypeError, ValueError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(
                f"{self.name} is taken for a JAX environment. {_CONTRACT} {cause}"
            ) from None
        scalars = {name: one for name, one in (info or {}).items() if getattr(one, "size", 0) == 1}
        return state, scalars

    @functools.cached_property
    def actions(self) -> ActionCodec:
        return ActionCodec(self.action_space)

    @property
    def numbers(self) -> dict[str, bool]:
        """The names of those in `info`, each with whether it is a flag."""
        return {name: one.dtype == bool for name, one in self._shapes[1].items()}

    def native(self, parts: list[Any]) -> Any:
        """One action, from the values of its parts."""
        pairs = zip(parts, parts_of(self.action_space), strict=True)
        kinds = (jnp.asarray(one).astype(_traced(space.dtype)) for one, (_, space) in pairs)
        return assemble(self.action_space, lambda *_: next(kinds))

    @functools.partial(jax.jit, static_argnums=0)
    def first(self, seed: Any) -> tuple[Tree, list[jax.Array]]:
        observation, state = self.reset(_key(seed, np.uint32(0)))
        return observation, self._flat(state)

    @functools.partial(jax.jit, static_argnums=0)
    def next(self, seed: Any, time: Any, state: list[Any], action: Any) -> tuple[Any, ...]:
        """`time` is the number of steps before this one."""
        like, structure = jax.tree.flatten(self._shapes[0])
        pairs = zip(state, like, strict=True)
        whole = jax.tree.unflatten(
            structure,
            [jax.random.wrap_key_data(one) if _is_key(kind) else one for one, kind in pairs],
        )
        seen, after, *outcome, info = self.step(_key(seed, time + 1), whole, action)
        kinds = zip(outcome, (np.float32, bool, bool), strict=True)
        outcome = [jnp.asarray(one, kind).reshape(()) for one, kind in kinds]
        return seen, self._flat(after), *outcome, info or {}

    def _flat(self, state: Tree) -> list[jax.Array]:
        pairs = zip(jax.tree.leaves(state), jax.tree.leaves(self._shapes[0]), strict=True)
        return [
            jax.random.key_data(one)
            if _is_key(like)
            else jnp.broadcast_to(jnp.asarray(one, like.dtype), like.shape)
            for one, like in pairs
        ]


def _traced(dtype: Any) -> Any:
    return jax.dtypes.canonicalize_dtype(dtype)


def _is_key(like: Any) -> bool:
    return bool(jnp.issubdtype(like.dtype, jax.dtypes.prng_key))


def _key(seed: Any, time: Any) -> jax.Array:
    return jnp.stack([jnp.asarray(seed, np.uint32), jnp.asarray(time, np.uint32) + _APART])


def of(made: Any, name: str) -> JaxEnv:
    if isinstance(made, FuncEnv):
        return _of_func_env(made, name)
    if isinstance(made, tuple):
        return _of_gymnax(made[0], made[1], name)
    limit = getattr(made, "max_episode_steps", None)
    return JaxEnv(name, made.observation_space, made.action_space, made.reset, made.step, limit)


def _of_func_env(env: Any, name: str) -> JaxEnv:
    given = () if env.default_params is None else (env.default_params,)

    def reset(key: jax.Array) -> tuple[Any, ...]:
        first, second = jax.random.split(key)
        state = env.initial(first, *given)
        return env.observation(state, second, *given), state

    def step(key: jax.Array, state: Tree, action: Any) -> tuple[Any, ...]:
        keys = jax.random.split(key, 4)
        after = env.transition(state, action, keys[0], *given)
        seen, ends = env.observation(after, keys[1], *given), env.terminal(after, keys[2], *given)
        reward = env.reward(state, action, after, keys[3], *given)
        return seen, after, reward, ends, False, env.transition_info(state, action, after, *given)

    return JaxEnv(name, env.observation_space, env.action_space, reset, step)


def _of_gymnax(env: Any, params: Any, name: str) -> JaxEnv:
    limit = int(params.max_steps_in_episode)

    def step(key: jax.Array, state: Tree, action: Any) -> tuple[Any, ...]:
        seen, state, reward, done, info = env.step_env(key, state, action, params)
        if hasattr(env, "is_truncated"):
            truncated = env.is_truncated(state, params)
        else:  # Before version 1, `done` took in the time limit.
            truncated = state.time >= limit
            done = jnp.logical_and(done, ~truncated)
        return seen, state, reward, done, truncated, {k: info[k] for k in info if k != "discount"}

    seen, acted = _space(env.observation_space(params)), _space(env.action_space(params))
    return JaxEnv(name, seen, acted, lambda key: env.reset_env(key, params), step, limit)


def _space(space: Any) -> AnySpace:
    if isinstance(parts := getattr(space, "spaces", None), dict):
        return spaces.Dict({key: _space(part) for key, part in parts.items()})
    if parts is not None:
        return spaces.Tuple(map(_space, parts))
    if hasattr(space, "n"):
        return spaces.Discrete(int(space.n))
    shape, dtype = np.empty(space.shape).shape, _traced(space.dtype)
    low, high = (np.broadcast_to(bound, shape).astype(dtype) for bound in (space.low, space.high))
    return spaces.Box(low, high, shape, dtype)
