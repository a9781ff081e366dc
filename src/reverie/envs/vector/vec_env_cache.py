"""Choosing the vector environment for a factory, and keeping it open."""

import atexit
import pkgutil

from reverie.envs import faults, registration
from reverie.envs.factory import EnvFactory
from reverie.envs.vector.action_replay import ActionReplay, Restorable
from reverie.envs.vector.gymnasium_vec_env import GymnasiumVecEnv
from reverie.envs.vector.parallel_vec_env import open_vec_env
from reverie.envs.vector.vec_env import VecEnv

_shared: dict[str, VecEnv] = {}
_stepped: dict[str, GymnasiumVecEnv] = {}
_reserved: dict[tuple[str, int], Restorable] = {}


def vec_env_for(factory: EnvFactory) -> VecEnv:
    """This process's shared `VecEnv`. It stays open, as some environments start slowly."""
    if factory.traits.hardware:  # which stays open for one command only
        return open_vec_env(factory)
    _forget_spoilt_episodes(factory)
    if factory.key not in _shared:
        _shared[factory.key] = _open(factory)
    return _shared[factory.key]


def stepped_vec_env(factory: EnvFactory) -> GymnasiumVecEnv:
    """The same, but always of the environment's own copies, and never of a faster simulator."""
    if factory.traits.hardware:
        return open_vec_env(factory)
    if factory.key not in _stepped:
        _stepped[factory.key] = open_vec_env(factory)
        atexit.register(_stepped[factory.key].close)
    return _stepped[factory.key]


def reserved_vec_env(factory: EnvFactory, number: int) -> Restorable:
    """A `VecEnv` that only jobs with this number use, so that their episodes can wait in it."""
    _forget_spoilt_episodes(factory, spared=(factory.key, number))
    if (key := (factory.key, number)) not in _reserved:
        vec_env = _open(factory)
        _reserved[key] = vec_env if isinstance(vec_env, Restorable) else ActionReplay(vec_env)
    return _reserved[key]


def forget_waiting_episodes() -> None:
    for vec_env in _reserved.values():
        if isinstance(vec_env, ActionReplay):
            vec_env.clear()


def _forget_spoilt_episodes(factory: EnvFactory, spared: tuple[str, int] | None = None) -> None:
    """Where copies share state, using one spoils the others' episodes. Those will be replayed."""
    if factory.traits.shares_state:
        for key in _reserved.keys() - {spared}:
            _reserved[key].clear()


def _open(factory: EnvFactory) -> VecEnv:
    unwrapped = not (factory.rendered or factory.action_range or faults.KEYWORD in factory.kwargs)
    faster = unwrapped and registration.support_for(factory.id).vec_env
    vec_env = pkgutil.resolve_name(faster)(factory) if faster else open_vec_env(factory)
    if isinstance(vec_env, GymnasiumVecEnv):
        atexit.register(vec_env.close)
    return vec_env
