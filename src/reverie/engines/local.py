"""Persistent worker processes on this machine."""

import os
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import loky

from reverie.engines import EngineOptions
from reverie.engines.pool import Pool, Worker
from reverie.engines.process import Process
from reverie.runtime import limits

_FILES_PER_WORKER, _OTHER_FILES = 10, 256
_STARTED_AHEAD = 8  # any further workers start with their first job, which may never come


def _cores(workers: int) -> list[int | None]:
    """A core to pin each worker to, if together they fill every core. Else other runs may be about.

    XLA hands each step to a thread of its own, and that is a quarter faster on the same core.
    """
    allowed = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    if len(allowed) != workers:
        return [None] * workers
    first = os.getpid() % workers  # lone jobs go to the first worker: spread them across runs
    return [*allowed[first:], *allowed[:first]]


class LocalEngine(Pool):
    """A pool with by default one worker for each core that affinity and any quota allow."""

    def __init__(self, options: EngineOptions) -> None:
        super().__init__(options)
        cores = _cores(options.workers or max(loky.cpu_count() - options.background, 1))
        limits.allow_open_files(_FILES_PER_WORKER * len(cores) + _OTHER_FILES)
        self._processes = [Process(core, options) for core in cores]
        self._all = [Worker(process, number) for number, process in enumerate(self._processes)]

    def __exit__(self, *_: object) -> None:
        with ThreadPoolExecutor(self.workers) as helpers:
            list(helpers.map(Process.retire, self._processes))

    def _available(self) -> list[Worker]:
        return self._all

    def _while_waiting(self, jobs: Collection[Future[Any]]) -> None:
        if self._to_import:
            for process, worker in zip(self._processes[:_STARTED_AHEAD], self._all, strict=False):
                process.import_ahead(list(self._to_import), self._device_of(worker))
        super()._while_waiting(jobs)
        self._to_import.clear()

    def _abandon(self, workers: list[Worker]) -> None:
        if workers:
            with ThreadPoolExecutor(len(workers)) as helpers:
                list(helpers.map(Worker.clear, workers))
