"""What runs inside a worker process, whichever engine it serves."""

import atexit
import contextlib
import functools
import os
import signal
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import NamedTuple

import psutil

from reverie.core.errors import InputError, RunError
from reverie.engines import serialization
from reverie.runtime import compile_cache, step_count, watchdog

# A fixed number of maths threads is what makes results exact: XLA adds up gradients in an order
# that depends on how many it has.
_THREADS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
)
_ENVIRONMENT = {
    "JAX_PLATFORMS": "cpu",
    "JAX_ENABLE_X64": "0",
    # Else glibc returns each step's temporary arrays to the system, and faults them in again.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
    # In a heap that compiling has fragmented, finding room takes a tenth of a gradient step.
    "MALLOC_ARENA_MAX": "8",
    # Else loky replaces a worker that has grown by 300 MB, as importing JAX makes it do.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e18",
    "SDL_VIDEODRIVER": "offscreen",  # under "dummy", some games draw nothing
    "SDL_AUDIODRIVER": "dummy",
    "PYGAME_HIDE_SUPPORT_PROMPT": "1",
}


class JobRequest(NamedTuple):
    message: serialization.Message
    attempt: int
    timeout: float | None
    device: int | None
    renew: bool  # run it in a new process
    tally: step_count.Place | None  # where it counts its steps
    wasted: int  # the steps of its earlier attempts


class Crash(Exception):
    """A job raised, hung or took its worker down. It may succeed if it runs again."""


Outcome = bytes | Exception
"""A pickled result, or an error as a value, so that it crosses any transport unchanged."""


def environment(device: int | None, threads: int = 1) -> dict[str, str]:
    """Only XLA gets several `threads`, as OpenBLAS takes no more than the machine has cores."""
    usual = _ENVIRONMENT | dict.fromkeys(_THREADS, "1") | {"PJRT_NPROC": str(threads)}
    if device is None:
        return usual
    inherited = os.environ.get("CUDA_VISIBLE_DEVICES")  # the cards that this job may use
    card = str(device) if inherited is None else "".join(inherited.split(",")[device : device + 1])
    return usual | {
        "JAX_PLATFORMS": "",
        "CUDA_VISIBLE_DEVICES": card.strip(),
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }


def require_gpu(devices: tuple[int, ...], _: int) -> None:
    import jax

    if jax.default_backend() == "cpu":
        raise InputError(
            f"devices is {list(devices)}, but a worker finds no such GPU. The numbers count from 0 "
            'among the visible cards, and JAX needs its plugin: pip install ".[cuda]"'
        )


def prepare(parent: int, core: int | None, background: bool, report: Path) -> None:
    """Leave signals to the parent, keep its standard output clean, and never outlive it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.setpgid(0, 0)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    os.dup2(2, 1)
    if core is not None:
        os.sched_setaffinity(0, {core})
    if background:
        os.nice(5)  # at 19, any other busy program would bring learning to a halt
    watchdog.install(report.open("w"))
    with contextlib.suppress(OSError):
        report.unlink()  # the parent has it open too, and a kill now leaves nothing behind
    threading.Thread(target=_follow, args=(parent,), daemon=True).start()


def _follow(parent: int) -> None:
    while os.getppid() == parent and psutil.pid_exists(parent):
        time.sleep(0.2)
    kill_tree(os.getpid())


def finish() -> None:
    """Run the exit handlers, without waiting for the interpreter to take itself apart."""
    atexit._run_exitfuncs()


def kill_tree(pid: int) -> None:
    """Kill a worker and every process that its environments started."""
    with contextlib.suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                child.kill()
    # The group takes in orphans, and any child that the worker has started since that list.
    with contextlib.suppress(OSError):
        os.killpg(pid, signal.SIGKILL)
    with contextlib.suppress(psutil.Error):
        psutil.Process(pid).kill()


@functools.cache
def _prepare_jax() -> contextlib.ExitStack:
    """Use the compile cache for the rest of this process's life."""
    if os.environ["PJRT_NPROC"] == "1":  # Handing each call to another thread would only cost.
        sys.modules["jax"].config.update("jax_cpu_enable_async_dispatch", False)
    stack = contextlib.ExitStack()
    stack.enter_context(compile_cache.for_jax())
    return stack


def run(request: JobRequest) -> Outcome:
    try:
        (function, job), shared = serialization.receive(request.message)
    except ModuleNotFoundError as error:
        return InputError(
            f"A worker cannot import {error.name}. Install it on every node, or name the "
            "environment as file.py:factory, which is sent to the workers."
        )
    if "jax" in sys.modules:
        _prepare_jax()
    watchdog.configure(request.timeout, request.attempt)
    try:
        with step_count.counting_at(request.tally, request.wasted):
            return serialization.answer(function(shared, job))
    except (InputError, RunError) as error:
        return error
    except (Exception, SystemExit):
        # As text, because the user's own exception might not survive pickling.
        return Crash(traceback.format_exc().rstrip())
    finally:
        watchdog.pause()
