"""An engine's overhead for each job, beside `concurrent.futures`, and a projection from it.

    python benchmarks/engines.py local
    python benchmarks/engines.py ray
    mpiexec -n 2 python benchmarks/engines.py mpi

A job carries 16 candidates of 867 weights, and does nothing with them.
"""

import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from reverie.engines import EngineOptions
from reverie.engines.choice import open_engine

JOBS, JOB_SECONDS, CORES = 500, (0.1, 1, 10), (64, 1000)
JOB = np.ones((16, 867), np.float32)


def round_trip(run: Callable[[], object]) -> float:
    times = []
    for _ in range(JOBS):
        began = time.perf_counter()
        run()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def main() -> None:
    name = sys.argv[1]
    with open_engine(name, EngineOptions(2)) as engine:
        engine.map(np.shares_memory, JOB, [JOB] * JOBS)
        latency = round_trip(lambda: engine.map(np.shares_memory, None, [JOB]))
        began = time.process_time()
        engine.map(np.shares_memory, None, [JOB] * JOBS)
        serial = (time.process_time() - began) / JOBS
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        peer = round_trip(lambda: pool.submit(np.shares_memory, None, JOB).result())
    print(
        f"{name}: a round trip takes {latency * 1e3:.2f} ms, {latency / peer:.1f}x a process "
        f"pool's, and a job takes {serial * 1e3:.2f} ms of the coordinator's time."
    )
    print("Projected, not measured: the share of time at work, with one equal job for each core.")
    for cores in CORES:
        shares = (f"{job / (job + latency + cores * serial):.0%} at {job} s" for job in JOB_SECONDS)
        print(f"  {cores:,} cores: {', '.join(shares)}")


if __name__ == "__main__":
    main()
