"""Choosing the vector environment for a factory, and keeping it open."""

import atexit
import pkgutil
from typing import TYPE_CHECKING

from reverie.envs import faults, registration
from reverie.envs.factory import EnvFactory
from reverie.envs.vector.action_replay import ActionReplay, Restorable
from reverie.envs.vector.gymnasium_vec_env import GymnasiumVecEnv
from reverie.envs.vector.parallel_vec_env import open_vec_env
from reverie.envs.vector.pool_vec_env import PoolVecEnv
from reverie.envs.vector.vec_env import VecEnv

if TYPE_CHECKING:
    from reverie.envs.batched.jax_env import JaxEnv

_shared: dict[tuple[str, int], VecEnv] = {}
_stepped: dict[str, GymnasiumVecEnv] = {}
_reserved: dict[tuple[str, int, int], Restorable] = {}


def vec_env_for(factory: EnvFactory, batch: int = 0) -> VecEnv:
    """This process's shared `VecEnv`. It stays open, as some environments start slowly.

    `batch` is the number of copies, if they may be the rows of a vector environment.
    """
    if factory.traits.hardware:  # which stays open for one command only
        return open_vec_env(factory)
    _forget_spoilt_episodes(factory)
    if (key := (factory.key, batch := batch * _is_pool(factory))) not in _shared:
        _shared[key] = _open(factory, batch)
    return _shared[key]


def stepped_vec_env(factory: EnvFactory) -> GymnasiumVecEnv:
    """The same, but always of the environment's own copies, and never of a faster simulator."""
    if factory.traits.hardware:
        return open_vec_env(factory)
    if factory.key not in _stepped:
        _stepped[factory.key] = open_vec_env(factory)
        atexit.register(_stepped[factory.key].close)
    return _stepped[factory.key]


def reserved_vec_env(factory: EnvFactory, number: int, batch: int = 0) -> Restorable:
    """A `VecEnv` that only jobs with this number use, so that their episodes can wait in it."""
    key = factory.key, number, (batch := batch * _is_pool(factory))
    _forget_spoilt_episodes(factory, spared=key)
    if key not in _reserved:
        vec_env = _open(factory, batch)
        _reserved[key] = vec_env if isinstance(vec_env, Restorable) else ActionReplay(vec_env)
    return _reserved[key]


def forget_waiting_episodes() -> None:
    for vec_env in _reserved.values():
        if isinstance(vec_env, ActionReplay):
            vec_env.clear()


def _forget_spoilt_episodes(factory: EnvFactory, spared: object = None) -> None:
    """Where copies share state, using one spoils the others' episodes. Those will be replayed."""
    if factory.traits.shares_state:
        for key in _reserved.keys() - {spared}:
            _reserved[key].clear()


def jax_env_for(factory: EnvFactory) -> "tuple[JaxEnv, int] | None":
    """The environment's functions and its time limit, if it has such and needs no wrapper."""
    if not (factory.traits.batch == "jax" and _is_bare(factory)):
        return None
    vec_env = stepped_vec_env(factory)
    return vec_env.envs[0].unwrapped.jax_env, vec_env.step_limit


def _is_pool(factory: EnvFactory) -> bool:
    return factory.traits.batch == "vector" and _is_bare(factory)


def _is_bare(factory: EnvFactory) -> bool:
    return not (factory.rendered or factory.action_range or faults.KEYWORD in factory.kwargs)


def _open(factory: EnvFactory, batch: int) -> VecEnv:
    vec_env: VecEnv
    if faster := _is_bare(factory) and registration.support_for(factory.id).vec_env:
        vec_env = pkgutil.resolve_name(faster)(factory)
    else:
        vec_env = PoolVecEnv(factory, batch) if batch else open_vec_env(factory)
    if isinstance(vec_env, GymnasiumVecEnv):
        atexit.register(vec_env.close)
    return vec_env
