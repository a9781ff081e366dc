"""Ctrl-C, SIGTERM and SIGUSR1 as a request to stop at the next safe point.

An exception raised from a signal handler can land in the middle of a save, or be swallowed by
an import or a finaliser. So the handler only sets a flag, and whatever waits or loops checks it.
"""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from reverie.core.errors import Stopped

_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, name)
]

_requested = False
_listening = False
_interruptible_from = math.inf
_PATIENCE = 1.0  # seconds


def _request(*_: object) -> None:
    global _requested
    _requested = True
    if time.monotonic() >= _interruptible_from:
        raise Stopped


@contextmanager
def deferred() -> Iterator[None]:
    """Inside this block, a signal takes effect at the next `check`."""
    global _listening, _requested
    if _listening or threading.current_thread() is not threading.main_thread():
        yield
        return
    before = {number: signal.signal(number, _request) for number in _SIGNALS}
    _listening = True
    try:
        yield
    finally:
        _listening = _requested = False
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


@contextmanager
def interruptible() -> Iterator[None]:
    """Around a call that may wait for ever: once it has taken a while, a signal ends it."""
    global _interruptible_from
    is_main = threading.current_thread() is threading.main_thread()
    _interruptible_from = time.monotonic() + _PATIENCE if is_main else math.inf
    try:
        yield
    finally:
        _interruptible_from = math.inf


@contextmanager
def raised() -> Iterator[None]:
    """Inside this block, other threads stop as they would after a signal."""
    global _requested
    before, _requested = _requested, True
    try:
        yield
    finally:
        _requested = before


def requested() -> bool:
    return _requested


def check() -> None:
    if _requested:
        raise Stopped
