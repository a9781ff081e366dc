"""How an environment is named, and how it is made from its name."""

import contextlib
import inspect
import json
import pkgutil
import re
import sys
import traceback
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, find_highest_version

from reverie.core import user_code
from reverie.core.arrays import Env
from reverie.core.errors import InputError
from reverie.envs import callables, frame_pooling, registration, robotics, vizdoom_games
from reverie.envs.action_range import ActionRange, narrow_actions
from reverie.envs.batched.single import single_copy
from reverie.envs.faults import KEYWORD, Faults, Faulty
from reverie.envs.hardware.device import Device, only_copy
from reverie.envs.rendering import choose_opengl
from reverie.envs.time_limits import DEFAULT_STEP_LIMIT, own_step_limit, raise_limit, wrappers_of
from reverie.envs.traits import Traits
from reverie.runtime import imports

EnvFunction = Callable[..., Env]
Keywords = Mapping[str, Any]

CALLABLE = "<callable>:"  # starts the id of an environment that was passed as a Python object
_SIZE = "num_envs"  # the keyword for the copies in a batch


@dataclass(frozen=True)
class Instance:
    """An environment that the user has opened. It is hardware, and they close it."""

    env: gymnasium.Env[Any, Any]

    def __call__(self, **keywords: object) -> Env:
        if named := sorted(keywords.keys() - {"render_mode"}):
            raise InputError(f"An instance has been made already, and cannot take {named[0]}.")
        return self.env

    @property
    def name(self) -> str:
        """It is known by its classes, spaces and registration, which stepping does not change."""
        env, spec = self.env, self.env.unwrapped.spec
        layers = [type(layer).__qualname__ for layer in (*wrappers_of(env), env.unwrapped)]
        facts = layers, env.observation_space, env.action_space, own_step_limit(env)
        return f"{layers[-1]}#{callables.digest((str(facts), spec and (spec.id, spec.kwargs)))}"


EnvSource = str | EnvFunction | gymnasium.Env[Any, Any]


def accepted(
    env: EnvSource | None, settings: Keywords
) -> tuple[str | EnvFunction | None, Keywords]:
    """What a user passed as the environment, and their dotted settings as that changes them."""
    if not isinstance(env, gymnasium.Env):
        return env, settings
    if not settings.get("env.hardware", True):
        raise InputError(
            "An instance cannot be copied. Pass a function that makes the environment."
        )
    return Instance(env), {**settings, "env.hardware": True}


def name_of(env: str | EnvFunction) -> str:
    """The `env.id` for what a user passed as the environment."""
    if isinstance(env, str):
        return user_code.anchored(env, Path.cwd())
    if isinstance(env, Instance):
        return CALLABLE + env.name
    if not callable(env):
        raise InputError(
            "env must be an id, a function that makes a new environment each call, or an instance "
            "of gymnasium.Env."
        )
    name = getattr(env, "__qualname__", type(env).__qualname__)
    return f"{CALLABLE}{name}#{callables.digest(env)}"


def without_digest(env_id: str) -> str:
    """Strip the hash that tells a callable from others of its name."""
    return env_id.partition("#")[0] if env_id.startswith(CALLABLE) else env_id


def merged(below: Keywords, above: Keywords) -> dict[str, Any]:
    """Merge two sets of keywords, also within nested tables. `above` wins."""
    result = dict(below)
    for key, value in above.items():
        both_tables = isinstance(value, Mapping) and isinstance(below.get(key), Mapping)
        result[key] = merged(below[key], value) if both_tables else value
    return result


def is_user_code(env_id: str) -> bool:
    """Whether making this environment would import something that the id itself names."""
    module, colon, name = env_id.partition(":")
    supported = module == registration.support_for(name).module
    known = supported and name.isprintable() and ":" not in name
    return (bool(colon) and not (module and known)) or user_code.split(env_id) is not None


@dataclass(frozen=True)
class EnvFactory:
    """All that a worker needs to make copies of an environment."""

    id: str
    kwargs: Keywords = field(default_factory=dict)
    max_steps: int | None = None
    rendered: bool = False
    function: EnvFunction | None = None
    traits: Traits = Traits()  # noqa: RUF009 (it cannot change)
    pool_frames: bool = True
    action_range: ActionRange | None = None
    period: float | None = None
    spec: EnvSpec | None = field(init=False)  # the user's script may have registered the id
    code: user_code.Bundle | None = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "spec", gymnasium.registry.get(self.id))
        object.__setattr__(self, "code", user_code.bundle(self.id))

    @property
    def key(self) -> str:
        facts = self.id, self.kwargs, self.max_steps, self.rendered, self.pool_frames
        return json.dumps([*facts, self.action_range], sort_keys=True)

    def step_limit(self, env: Env) -> int:
        return min(filter(None, [self.max_steps, own_step_limit(env)]), default=DEFAULT_STEP_LIMIT)

    def make(self, **more: object) -> Env:
        env = self.device(**more) if self.traits.hardware else self._opened(more)
        if merged(self.kwargs, more).get(KEYWORD) is not None:
            if not isinstance(env, gymnasium.Env):
                raise InputError(
                    f"Faults need a Gymnasium environment, and {self.id} is PettingZoo's."
                )
            env = Faulty(env, self.faults(more))
        return narrow_actions(env, self.action_range, self.id) if self.action_range else env

    def device(self, **more: object) -> Device:
        """The hardware, which the first call of a command opens."""
        is_ours = not isinstance(self.function, Instance)
        return only_copy(self.id, lambda: self._opened(more), self.period, is_ours)

    def _opened(self, more: Keywords) -> Env:
        choose_opengl()
        maker, keywords = self._maker(), merged(self.kwargs, more)
        robotics.mend()
        keywords.pop(KEYWORD, None)
        if _SIZE not in self.kwargs:
            size = keywords.pop(_SIZE, 1)
            keywords |= {_SIZE: size} if _takes_size(maker) else {}
        else:
            keywords[_SIZE] = self.kwargs[_SIZE]
        try:
            env = _call_maker(maker, keywords)
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"Cannot make the environment {self.id}: {_cause(error)}"
                + (self.code.advice() if self.code else _gym_id_advice(self.id, error))
            ) from None
        if copy := single_copy(env, self.id):
            return copy
        if not isinstance(env, gymnasium.Env):
            return self._as_parallel_env(env)
        if type(env.unwrapped).__module__.startswith("vizdoom."):
            env = vizdoom_games.StockScenario(env)
        env = frame_pooling.pooled(env) if self.pool_frames else env
        if self.max_steps and not isinstance(self.function, Instance):
            raise_limit(env, self.max_steps)
        return env

    def _as_parallel_env(self, env: Any) -> Env:
        import pettingzoo

        if isinstance(env, pettingzoo.AECEnv):
            from reverie.envs.turn_based import TurnBased

            env = TurnBased(env)
        if not isinstance(env, pettingzoo.ParallelEnv):
            remedy = ""
            if hasattr(env, "reset") and hasattr(env, "step"):
                remedy = " Subclass gymnasium.Env. For the old Gym's, wrap it with Shimmy."
            raise InputError(
                f"{self.id} must return a gymnasium.Env, PettingZoo's ParallelEnv or AECEnv, or a "
                f"vector or JAX environment, not {type(env).__name__}.{remedy}"
            )
        return env

    def maker(self, drawn: bool) -> EnvFunction:
        return self.make_renderable if drawn or self.rendered else self.make

    def faults(self, more: Keywords) -> Faults:
        """The factory's faults, overridden by any that these keywords carry."""
        return Faults(**{**self.kwargs.get(KEYWORD, {}), **more.get(KEYWORD, {})})

    def make_renderable(self, **more: object) -> Env:
        try:
            with warnings.catch_warnings(action="ignore"):  # Gymnasium's, if there is no such mode
                return self.make(render_mode="rgb_array", **more)
        except InputError as error:  # a factory need not take the keyword
            if self.traits.hardware and "render_mode" not in str(error):
                raise
            return self.make(**more)

    def _maker(self) -> EnvFunction:
        if self.function is not None:
            return self.function
        if self.id.startswith(CALLABLE):
            name = without_digest(self.id).removeprefix(CALLABLE)
            raise InputError(
                f"The environment was the Python callable {name}. Pass it again, as env= from "
                "Python."
            )
        if self.code and user_code.split(self.id):
            return self.code.load()
        if self.code:
            self.code.install()
        support = registration.support_for(self.id.rpartition(":")[2])
        if support.make:
            return pkgutil.resolve_name(support.make)
        # The user's own id may begin like a package's.
        theirs = not self.spec or support.module.partition(".")[0] in str(self.spec.entry_point)
        if support.module and theirs and not self.code:
            imports.require(support.module, support.install)
            if support.register and self.id not in gymnasium.registry:
                pkgutil.resolve_name(support.register)()
        if self.spec:
            gymnasium.registry[self.id] = self.spec
            if ".mujoco." in str(self.spec.entry_point):
                imports.require("mujoco", ".[mujoco]")
        return self._registered

    def _registered(self, **kwargs: Any) -> Any:
        """Make it from Gymnasium's registry, a function in the id's module, or PettingZoo's."""
        module, _, name = self.id.rpartition(":")
        try:
            return gymnasium.make(self.id, disable_env_checker=True, **kwargs)
        except gymnasium.error.UnregisteredEnv:
            if callable(function := getattr(sys.modules.get(module), name, None)):
                return function(**kwargs)
            import pettingzoo
            from pettingzoo.env_registry.exceptions import PettingZooRegistryError

            specs = pettingzoo.parallel_registry | pettingzoo.aec_registry
            namespaces = {spec.namespace for spec in specs.values()} - {None}
            if name not in specs and name.rpartition("/")[0] not in namespaces:
                raise
        try:
            pettingzoo.spec("parallel", name)
        except PettingZooRegistryError:  # such as a board game's, which has no parallel form
            return pettingzoo.make("aec", name, **kwargs)
        return pettingzoo.make("parallel", name, **kwargs)


def _takes_size(maker: EnvFunction) -> bool:
    with contextlib.suppress(TypeError, ValueError):  # if it has no signature
        return _SIZE in inspect.signature(maker).parameters
    return False


def _call_maker(maker: EnvFunction, keywords: Keywords) -> Env:
    """A config cannot hold a tuple, so its lists stand for tuples where the environment insists."""
    try:
        return maker(**keywords)
    except (TypeError, AssertionError) as error:
        if not re.search("tuple|unhashable type: 'list'", str(error).partition(" was raised")[0]):
            raise
    return maker(**_with_tuples(keywords))


def _with_tuples(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _with_tuples(part) for key, part in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value


def _cause(error: Exception) -> str:
    """An error's message, with the line that raised it if the message says little."""
    boilerplate = " was raised from the environment creator| Available environments"
    reason = re.split(boilerplate, str(error))[0].strip()
    cause = f"{type(error).__name__}: {reason}" if reason else type(error).__name__
    if " " in reason:
        return cause
    while error.__context__ and isinstance(error.__context__, type(error)):  # Gymnasium's re-raise
        error = error.__context__
    place = traceback.extract_tb(error.__traceback__)[-1]
    remedy = "Look at that line, and at the keywords in env.kwargs."
    if package := re.search(r"site-packages.(\w+)", place.filename):
        remedy = (
            f"That is inside {package[1]}: it may not take these keywords, or not work with the "
            "installed versions of the packages that it uses."
        )
    where = f"line {place.lineno} of {place.filename}, in {place.name}"
    return f"{cause}, from {where}:\n  {place.line}\n{remedy}"


def _gym_id_advice(name: str, error: Exception) -> str:
    """Advice on an id from the old `gym`, where Gymnasium's own error has none."""
    stem, _, version = name.rpartition(":")[2].rpartition("-v")
    newest = find_highest_version(None, stem)
    is_old = version.isdecimal() and int(version) < (newest or 0)
    if is_old and isinstance(error, ImportError | gymnasium.error.DependencyNotInstalled):
        return f" Use {stem}-v{newest} instead."
    if isinstance(error, gymnasium.error.NameNotFound) and version in ("0", "4"):
        game = stem.removesuffix("NoFrameskip").removesuffix("Deterministic")
        return f" If it is an Atari game, use ALE/{game}-v5."
    return ""
