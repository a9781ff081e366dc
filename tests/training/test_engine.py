import ctypes
import os
import time
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from helpers import is_gone, wait_until

from reverie import RunError
from reverie.engines import EngineOptions, serialization
from reverie.engines.local import LocalEngine
from reverie.runtime import watchdog


def slow_sum(shared, job):
    time.sleep(0.05 * (job % 3))
    return shared + job, os.getpid()


def test_results_keep_their_order_and_workers_persist_until_the_end():
    with LocalEngine(EngineOptions(3)) as engine:
        first, second = (engine.map(slow_sum, shared, range(7)) for shared in (10, 20))
        workers = [psutil.Process(pid) for pid in {pid for _, pid in first + second}]
    assert [value for value, _ in first + second] == [*range(10, 17), *range(20, 27)]
    assert len(workers) == 3
    wait_until(lambda: all(map(is_gone, workers)))


def count_uses(shared, _):
    shared["uses"] += 1
    return shared["uses"]


def test_a_shared_value_is_sent_once_for_each_change():
    with LocalEngine(EngineOptions(1)) as engine:
        assert engine.map(count_uses, {"uses": 0}, range(2)) == [1, 2]
        assert engine.map(count_uses, {"uses": 0}, range(2)) == [3, 4]
        assert engine.map(count_uses, {"uses": 10}, range(2)) == [11, 12]


def test_workers_can_be_recycled_without_changing_results():
    with LocalEngine(EngineOptions(1, worker_jobs=2)) as engine:
        values, pids = zip(*engine.map(slow_sum, 10, range(5)), strict=True)
    assert (values, len(set(pids))) == ((10, 11, 12, 13, 14), 3)


def maths_threads(*_):
    import jax
    import threadpoolctl

    return jax.default_backend(), {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}


def test_workers_use_the_cpu_and_one_maths_thread():
    with LocalEngine(EngineOptions(1)) as engine:
        assert engine.map(maths_threads, None, [0]) == [("cpu", {1})]


def die_on_zero(_, job):
    if job == 0:
        os._exit(3)
    time.sleep(job)
    return job


def test_a_job_that_always_dies_ends_the_map_and_leaves_no_late_result():
    with LocalEngine(EngineOptions(2)) as engine:
        with pytest.raises(RunError, match=r"failed 3 times(.|\n)*died \(EXIT\(3\)"):
            engine.map(die_on_zero, None, [0, 500])
        assert engine.map(die_on_zero, None, [0.01, 0.02]) == [0.01, 0.02]


def test_a_worker_killed_between_jobs_is_replaced():
    with LocalEngine(EngineOptions(1)) as engine:
        [(_, pid)] = engine.map(slow_sum, 1, [0])
        psutil.Process(pid).kill()
        assert engine.map(slow_sum, 1, [3])[0][0] == 4


def test_large_arrays_travel_once_until_they_are_forgotten(monkeypatch):
    monkeypatch.setattr(serialization, "_KEPT", 200_000)
    weights, first, second = (np.full(10_000, value) for value in (1.0, 2.0, 3.0))
    sent = serialization.SentBlobs()

    def kilobytes(parent, generation):
        shared = serialization.pack(
            {"weights": weights, "generation": generation}, all_large_arrays=True
        )
        message = sent.deliver(serialization.pack([serialization.Blob(parent)]), shared)
        [blob], arrived = serialization.receive(message)
        np.testing.assert_equal(arrived, {"weights": weights, "generation": generation})
        np.testing.assert_equal(blob.array, parent)
        return len(serialization.pack(message).content) // 1000

    sent = [kilobytes(parent, at) for at, parent in enumerate([first, first, second, first])]
    assert sent == [160, 0, 80, 80]


def misbehave(_, fault):
    for _ in range(8):  # longer in all than the timeout, which is on each call
        watchdog.heartbeat()
        time.sleep(0.1)
    if fault == "hang":
        ctypes.PyDLL(None).sleep(999)  # without letting go of the interpreter's lock
    if fault == "segfault":
        ctypes.string_at(0)
    return "fine"


@pytest.mark.parametrize(("fault", "cause"), [("hang", "did not answer"), ("segfault", "Segmenta")])
def test_a_hang_or_a_crash_is_reported_with_where_it_happened(fault, cause):
    with LocalEngine(EngineOptions(1, timeout=0.7, retries=0)) as engine:
        assert engine.map(misbehave, None, ["none"]) == ["fine"]
        with pytest.raises(RunError, match=f"{cause}(.|\n)*in misbehave"):
            engine.map(misbehave, None, [fault])


def test_the_default_timeout_follows_the_longest_pause_and_doubles_on_a_retry(monkeypatch):
    limits, clock = [], iter([1000, 1002, 1012, 2000])
    monkeypatch.setattr(watchdog, "time", SimpleNamespace(monotonic=clock.__next__))
    timer = SimpleNamespace(
        dump_traceback_later=lambda limit, **_: limits.append(limit),
        cancel_dump_traceback_later=list,
    )
    for name, value in [
        ("faulthandler", timer),
        ("_report", ""),
        ("_timeout", None),
        ("_attempt", 1),
        ("_longest_pause", 0),
    ]:
        monkeypatch.setattr(watchdog, name, value)
    for _ in range(3):
        watchdog.heartbeat()
    watchdog.pause()
    watchdog.configure(None, attempt=2)
    watchdog.heartbeat()
    watchdog.pause()
    assert limits == pytest.approx([20, 20, 100, 200], rel=0.06)


def visible_device(*_):
    return os.environ["CUDA_VISIBLE_DEVICES"], os.environ["JAX_PLATFORMS"]


def test_workers_share_the_devices_that_they_are_given():
    with LocalEngine(EngineOptions(3, devices=(4, 6))) as engine:
        assert engine.map(visible_device, None, range(3)) == [("4", ""), ("6", ""), ("4", "")]
