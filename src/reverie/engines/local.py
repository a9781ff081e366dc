"""Persistent worker processes on this machine."""

import contextlib
import hashlib
import logging
import os
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple, Self

import cloudpickle
import loky

from reverie import stopping
from reverie.engines import Job, Result, Shared, worker
from reverie.errors import RunError

_ATTEMPTS = 3
_SECONDS_TO_CLOSE = 3

log = logging.getLogger(__name__)


class _Slot:
    """One worker, started on first use. It has its own executor, so its death harms no other."""

    def __init__(self, core: int | None, lifetime: int | None) -> None:
        self._core, self._lifetime, self._jobs = core, lifetime, 0
        self._executor: Any = None
        self._pid: Future[int] = Future()
        self._digest = b""

    def submit(
        self, function: Callable[..., Any], digest: bytes, blob: bytes, job: Any
    ) -> Future[Any]:
        if self._jobs == self._lifetime:
            self.retire()
        self._jobs += 1
        try:
            if self._executor is None:
                self._executor = loky.ProcessPoolExecutor(
                    1,
                    initializer=worker.prepare,
                    initargs=(os.getpid(), self._core),
                    env=worker.ENVIRONMENT,
                )
                self._pid = self._executor.submit(os.getpid)
            needed, self._digest = None if digest == self._digest else blob, digest
            return self._executor.submit(worker.run, function, needed, job)
        except loky.BrokenProcessPool as error:  # it died while idle
            failed: Future[Any] = Future()
            failed.set_exception(error)
            return failed

    def retire(self) -> None:
        """Give an idle worker a moment to close its environments, and then kill it."""
        if self._executor is not None:
            with contextlib.suppress(loky.BrokenProcessPool, TimeoutError):
                self._executor.submit(worker.finish).result(_SECONDS_TO_CLOSE)
        self.kill()

    def kill(self) -> None:
        if self._executor is not None:
            if self._pid.done() and not self._pid.exception():
                worker.kill_family(self._pid.result())
            self._executor.shutdown(kill_workers=True)
        self._executor, self._digest, self._jobs = None, b"", 0


def _cores(workers: int) -> list[int | None]:
    """A core to pin each worker to, if together they fill every core. Else other runs may be about.

    XLA hands each step to a thread of its own, and that is a quarter faster on the same core.
    """
    allowed = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    if len(allowed) != workers:
        return [None] * workers
    first = os.getpid() % workers  # lone jobs go to the first worker: spread them across runs
    return [*allowed[first:], *allowed[:first]]


class _Running(NamedTuple):
    slot: _Slot
    position: int
    job: Any
    attempt: int


class LocalEngine:
    """By default, one worker for each core that affinity and the container's quota allow.

    With `worker_jobs`, a worker is replaced after that many jobs, which frees what it has leaked.
    """

    def __init__(self, workers: int | None = None, worker_jobs: int | None = None) -> None:
        self.workers: int = workers or loky.cpu_count()
        self._slots = [_Slot(core, worker_jobs) for core in _cores(self.workers)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with ThreadPoolExecutor(self.workers) as helpers:
            list(helpers.map(_Slot.retire, self._slots))

    def map(
        self,
        function: Callable[[Shared, Job], Result],
        shared: Shared,
        jobs: Iterable[Job],
        on_result: Callable[[Result], None] | None = None,
    ) -> list[Result]:
        blob = cloudpickle.dumps(shared)
        digest = hashlib.sha256(blob).digest()
        waiting = enumerate(jobs)
        running: dict[Future[Result], _Running] = {}
        results: dict[int, Result] = {}

        def launch(task: _Running) -> None:
            running[task.slot.submit(function, digest, blob, task.job)] = task

        def feed(slot: _Slot) -> None:
            if following := next(waiting, None):
                launch(_Running(slot, *following, attempt=1))

        try:
            for slot in self._slots:
                feed(slot)
            while running:
                done, _ = wait(running, timeout=0.1, return_when=FIRST_COMPLETED)
                stopping.check()
                for future in done:
                    task = running[future]
                    if isinstance(future.exception(), loky.BrokenProcessPool):
                        launch(self._after_death(running.pop(future), future))
                    else:
                        results[task.position] = future.result()
                        feed(running.pop(future).slot)
                        if on_result:
                            on_result(results[task.position])
        finally:
            for task in running.values():  # so that no late result meets a later `map`
                task.slot.kill()
        return [results[position] for position in range(len(results))]

    @staticmethod
    def _after_death(task: _Running, future: Future[Any]) -> _Running:
        task.slot.kill()
        if task.attempt == _ATTEMPTS:
            raise RunError(
                f"A worker died {_ATTEMPTS} times on the same job. Does the environment crash, "
                f"or is memory short?\n{future.exception()}"
            )
        log.warning("A worker died. Its job runs again with the same seeds.")
        return task._replace(attempt=task.attempt + 1)
