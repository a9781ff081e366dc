import os
import time

import psutil
import pytest
from helpers import is_gone, wait_until

from reverie import RunError
from reverie.engines.local import LocalEngine


def slow_sum(shared, job):
    time.sleep(0.05 * (job % 3))
    return shared + job, os.getpid()


def test_results_keep_their_order_and_workers_persist_until_the_end():
    with LocalEngine(3) as engine:
        first, second = (engine.map(slow_sum, shared, range(7)) for shared in (10, 20))
        workers = [psutil.Process(pid) for pid in {pid for _, pid in first + second}]
    assert [value for value, _ in first + second] == [*range(10, 17), *range(20, 27)]
    assert len(workers) == 3
    wait_until(lambda: all(map(is_gone, workers)))


def count_uses(shared, _):
    shared["uses"] += 1
    return shared["uses"]


def test_a_shared_value_is_sent_once_for_each_change():
    with LocalEngine(1) as engine:
        assert engine.map(count_uses, {"uses": 0}, range(2)) == [1, 2]
        assert engine.map(count_uses, {"uses": 0}, range(2)) == [3, 4]
        assert engine.map(count_uses, {"uses": 10}, range(2)) == [11, 12]


def test_workers_can_be_recycled_without_changing_results():
    with LocalEngine(1, worker_jobs=2) as engine:
        values, pids = zip(*engine.map(slow_sum, 10, range(5)), strict=True)
    assert (values, len(set(pids))) == ((10, 11, 12, 13, 14), 3)


def maths_threads(*_):
    import jax
    import threadpoolctl

    return jax.default_backend(), {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}


def test_workers_use_the_cpu_and_one_maths_thread():
    with LocalEngine(1) as engine:
        assert engine.map(maths_threads, None, [0]) == [("cpu", {1})]


def die_on_zero(_, job):
    if job == 0:
        os._exit(3)
    time.sleep(job)
    return job


def test_a_job_that_always_dies_ends_the_map_and_leaves_no_late_result():
    with LocalEngine(2) as engine:
        with pytest.raises(RunError, match="died 3 times"):
            engine.map(die_on_zero, None, [0, 500])
        assert engine.map(die_on_zero, None, [0.01, 0.02]) == [0.01, 0.02]


def test_a_worker_killed_between_jobs_is_replaced():
    with LocalEngine(1) as engine:
        [(_, pid)] = engine.map(slow_sum, 1, [0])
        psutil.Process(pid).kill()
        assert engine.map(slow_sum, 1, [3])[0][0] == 4
