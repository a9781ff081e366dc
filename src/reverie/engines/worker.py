"""What runs inside a worker process."""

import atexit
import contextlib
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any

import cloudpickle
import psutil

from reverie.errors import InputError, RunError

# One maths thread each. Besides sharing the cores fairly, this is what makes results exact:
# XLA adds up gradients in an order that depends on how many threads it has.
ENVIRONMENT = {
    "JAX_PLATFORMS": "cpu",
    "JAX_ENABLE_X64": "0",
    "PJRT_NPROC": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
    "NUMBA_NUM_THREADS": "1",
    # Else loky replaces a worker that has grown by 300 MB, as importing JAX makes it do.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e18",
    "SDL_VIDEODRIVER": "dummy",
    "SDL_AUDIODRIVER": "dummy",
    "PYGAME_HIDE_SUPPORT_PROMPT": "1",
}

_shared: Any = None


def prepare(parent: int, core: int | None) -> None:
    """Leave signals to the parent, keep its standard output clean, and never outlive it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(os, "setpgid"):
        os.setpgid(0, 0)
        signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    os.dup2(2, 1)
    if core is not None:
        os.sched_setaffinity(0, {core})
    threading.Thread(target=_follow, args=(parent,), daemon=True).start()


def _follow(parent: int) -> None:
    while os.getppid() == parent and psutil.pid_exists(parent):
        time.sleep(0.2)
    kill_family(os.getpid())


def finish() -> None:
    """Run the exit handlers, without waiting for the interpreter to take itself apart."""
    atexit._run_exitfuncs()


def kill_family(pid: int) -> None:
    """Kill a worker and every process that its environments started."""
    family = []
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        family = [*process.children(recursive=True), process]
    for member in family:
        with contextlib.suppress(psutil.Error):
            member.kill()
    if hasattr(os, "killpg"):  # a worker that is already dead has orphans, known by their group
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)


def run(function: Callable[[Any, Any], Any], blob: bytes | None, job: Any) -> Any:
    """Run one job. `blob` is the pickled shared value, or None if this worker already has it."""
    global _shared
    try:
        if blob is not None:
            _shared = cloudpickle.loads(blob)
        return function(_shared, job)
    except (InputError, RunError):
        raise
    except (Exception, SystemExit):
        # As text, because the user's own exception might not survive pickling.
        raise RunError(f"A job failed with this error:\n{traceback.format_exc()}") from None
