"""Ending a worker whose environment has hung.

Whatever calls a foreign environment sends a heartbeat before each call, and then pauses. So the
limit is on one call, and holds however long episodes grow. The timer is `faulthandler`'s, which
fires even while an extension holds the interpreter's lock, and writes down where the worker stood.
"""

import faulthandler
import time
from typing import IO

OPENING = 10  # making an environment may take this many times as long as a step

_SHORTEST_LIMIT, _MARGIN = 20.0, 10

_report: IO[str] | None = None
_timeout: float | None = 0
_attempt = 1
_longest_pause = _last_beat = _renew_at = 0.0


def install(report: IO[str]) -> None:
    """From now on, a hang or a crash of this process is described in `report`."""
    global _report
    _report = report
    faulthandler.enable(report, all_threads=False)


def configure(timeout: float | None, attempt: int) -> None:
    """A timeout of 0 is none. None follows the pauses so far, and doubles with each attempt."""
    global _timeout, _attempt
    _timeout, _attempt = timeout, attempt


def heartbeat(allowance: float = 1) -> None:
    global _longest_pause, _last_beat, _renew_at
    if _report is None or _timeout == 0:
        return
    now = time.monotonic()
    if _last_beat and now - _last_beat > _longest_pause:
        _longest_pause = now - _last_beat
    _last_beat = now
    if now >= _renew_at:  # setting the timer starts a thread, which is too slow for every step
        limit = _timeout or max(_SHORTEST_LIMIT, _MARGIN * _longest_pause) * 2 ** (_attempt - 1)
        slack = limit / 20
        faulthandler.dump_traceback_later(limit * allowance + slack, file=_report, exit=True)
        _renew_at = now + slack


def pause() -> None:
    global _last_beat, _renew_at
    if _renew_at:
        faulthandler.cancel_dump_traceback_later()
    _last_beat = _renew_at = 0.0
