"""Ctrl-C, SIGTERM and SIGUSR1 as a request to stop at the next safe point.

An exception raised from a signal handler can land in the middle of a save, or be swallowed by
an import or a finaliser. So the handler only sets a flag, and whatever waits or loops checks it.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from reverie.core.errors import Stopped

_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, name)
]

_requested = False
_listening = False


def _request(*_: object) -> None:
    global _requested
    _requested = True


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


def requested() -> bool:
    return _requested


def check() -> None:
    if _requested:
        raise Stopped
