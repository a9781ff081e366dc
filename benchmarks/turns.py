"""Measuring: a whole command, or rivals in turns, so that a change of load touches them all."""

import contextlib
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import psutil

from reverie.engines import worker

Work = Callable[[], int]  # does some, and returns how many steps that was


def use_one_core() -> None:
    """Call this before JAX or PyTorch first computes."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    os.environ |= {"PJRT_NPROC": "1", "OMP_NUM_THREADS": "1"}


def use_a_workers_settings() -> None:
    """And one core. The allocator and BLAS read them only at the start, so this starts again."""
    use_one_core()
    if "MALLOC_MMAP_MAX_" not in os.environ:
        os.execve(sys.executable, sys.orig_argv, os.environ | worker.environment(None))


def _rate(work: Work) -> float:
    began = time.perf_counter()
    return work() / (time.perf_counter() - began)


def race(rivals: dict[str, Work], pairs: list[tuple[str, str]], turns: int = 5) -> dict[str, float]:
    """Print each one's rate and each pair's ratio. A first turn, which compiles, is left out."""
    rates = [{name: _rate(work) for name, work in rivals.items()} for _ in range(turns + 1)][1:]
    print(f"Medians of {turns} turns:")
    medians = {name: statistics.median(turn[name] for turn in rates) for name in rivals}
    for name, rate in medians.items():
        print(f"{name:32}{rate:10,.1f} a second")
    for name, peer in pairs:
        ratios = sorted(turn[name] / turn[peer] for turn in rates)
        print(f"{name} / {peer}: {ratios[turns // 2]:.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})")
    return medians


def _tree_memory(root: psutil.Process) -> int:
    total = 0
    with contextlib.suppress(psutil.Error):
        for process in [root, *root.children(recursive=True)]:
            total += process.memory_full_info().pss
    return total


def watched(command: list) -> tuple[int, bytes]:
    """The peak bytes of its process tree, and its output. Sampling takes at most 1% of a core."""
    peak = 0
    with psutil.Popen(command, stdout=subprocess.PIPE) as process:
        while True:
            began = time.process_time()
            peak = max(peak, _tree_memory(process))
            with contextlib.suppress(psutil.TimeoutExpired):
                if status := process.wait(max(100 * (time.process_time() - began), 0.5)):
                    sys.exit(status)
                return peak, process.stdout.read()
