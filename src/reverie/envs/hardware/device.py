"""The only copy of some hardware: opened once, closed once, and never called after an error."""

import contextlib
import logging
import sys
import traceback
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import gymnasium

from reverie.core.arrays import Env
from reverie.core.errors import InputError, RunError
from reverie.envs.episode_log import Logging
from reverie.envs.hardware.timing import Timing
from reverie.envs.rendering import fps_of
from reverie.envs.vector import step_results
from reverie.runtime import stopping
from reverie.spaces.space_trees import Info, Wrapper

log = logging.getLogger(__name__)


class DeviceError(RunError):
    """The hardware raised an exception, which is this one's cause."""


class _Guarded(Wrapper):
    def __init__(self, env: Env, name: str, timing: Timing) -> None:
        super().__init__(env)
        self._name, self._timing = name, timing
        self.is_usable = True

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Any:
        return self._call("reset", 2, seed=seed, **({"options": options} if options else {}))

    def step(self, action: Any) -> Any:
        return self._call("step", 5, action)

    def _call(self, method: str, size: int, *action: object, **keywords: object) -> Any:
        if not self.is_usable:
            raise RunError(f"{self._name} has been stopped, and is not called again.")
        self.is_usable = False
        try:
            with stopping.interruptible():
                self._timing.begin_call()
                outcome = getattr(self.env, method)(*action, **keywords)
                self._timing.end_call(method == "step")
        except (Exception, SystemExit) as error:
            if "keyword argument 'seed'" in str(error):
                raise step_results.old_interface(self._name) from None
            place = traceback.extract_tb(error.__traceback__)[-1]
            raise DeviceError(
                f"The {method}() of {self._name} raised {type(error).__name__}: {error}\n"
                f"  in line {place.lineno} of {place.filename}. Nothing more was sent to it."
            ) from error
        if not isinstance(outcome, tuple | list) or len(outcome) != size:
            raise step_results.old_interface(self._name)
        self.is_usable = True
        return outcome


class Device(Logging):
    """Whatever is given this may call `close`, which does nothing. `shut` ends its use."""

    def __init__(self, env: Env, name: str, period: float | None, is_ours: bool) -> None:
        if not isinstance(env, gymnasium.Env):
            env.close()
            raise InputError(f"Hardware must be a gymnasium.Env, and {name} is PettingZoo's.")
        self.timing, self._to_close = Timing(period, _declared_period(env)), is_ours
        self._guarded = _Guarded(env, name, self.timing)
        self.before_reset: Callable[[], None] = lambda: None
        try:
            super().__init__(self._guarded, name)
        except InputError:
            self.shut()
            raise

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        self.before_reset()
        return super().reset(seed=seed, options=options)

    def close(self) -> None:
        pass

    def shut(self) -> None:
        """Close the hardware, unless it is the caller's own instance."""
        self._guarded.is_usable, closes, self._to_close = False, self._to_close, False
        try:
            if closes:
                self._guarded.close()
        except Exception as error:
            log.warning("The environment's close() raised %s: %s", type(error).__name__, error)


def _declared_period(env: Any) -> float | None:
    if isinstance(dt := getattr(env.unwrapped, "dt", None), int | float) and dt > 0:
        return float(dt)
    return 1 / fps_of(env) if fps_of(env) else None


class _Command(contextlib.ExitStack):
    device: Device | None = None


_command: ContextVar[_Command | None] = ContextVar("command", default=None)


@contextlib.contextmanager
def opened_once() -> Iterator[None]:
    """Within this block, hardware is opened when it is first made. It is closed at the end."""
    with stopping.deferred(), _Command() as command:
        command.callback(_command.reset, _command.set(command))
        yield


def only_copy(name: str, make: Callable[[], Env], period: float | None, is_ours: bool) -> Device:
    if (command := _command.get()) is None:
        raise InputError(
            f"{name} is hardware, which only train, eval, watch, record and check can use, and "
            "only one run at a time."
        )
    if command.device is None:
        if is_ours:  # as in a worker, so that what it prints stays out of a command's result
            command.enter_context(contextlib.redirect_stdout(sys.stderr))
        command.device = Device(make(), name, period, is_ours)
        command.callback(command.device.shut)
    return command.device
