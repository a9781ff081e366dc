"""The `map` of every engine: handing out jobs, and running failed ones again."""

import concurrent.futures
import logging
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

from reverie.core.errors import RunError
from reverie.engines import EngineOptions, Job, Result, Shared, serialization
from reverie.engines.worker import Crash, JobRequest, Outcome
from reverie.runtime import imports, step_count, stopping

TICK = 0.1  # the longest wait, in seconds, between looks at the stop signal
USUAL_RETRIES, _MOST_LOSSES = 2, 20

log = logging.getLogger(__name__)


class NodeLost(Crash):
    """The job's node went away, which is no fault of the job."""


class WorkerHandle(Protocol):
    """A process, here or elsewhere, that runs one job at a time."""

    def submit(self, request: JobRequest) -> Future[Any]: ...

    def collect(self, job: Future[Any]) -> Outcome:
        """The outcome of a job that is done."""

    def kill(self) -> None:
        """End the worker and its job. Nothing more is heard from either."""


@dataclass(eq=False)
class Worker:
    handle: WorkerHandle
    number: int
    jobs: int = 0
    sent: serialization.SentBlobs = field(default_factory=serialization.SentBlobs)

    def clear(self) -> None:
        self.handle.kill()
        self.jobs, self.sent = 0, serialization.SentBlobs()


@dataclass(eq=False)
class _Task:
    position: int
    payload: serialization.Payload
    failures: int = 0
    losses: int = 0
    wasted: int = 0  # steps, by its failed attempts
    counted: int = 0  # by its worker, when the latest attempt began


def _counted_by(worker: Worker) -> int:
    tally = step_count.place_for(worker.number)
    return tally.read() if tally else 0


class Pool(ABC):
    def __init__(self, options: EngineOptions) -> None:
        self._options, self.repeats = options, True
        self._to_import: deque[str] = deque()

    def __enter__(self) -> Self:
        return self

    @abstractmethod
    def __exit__(self, *_: object) -> None: ...

    @abstractmethod
    def _available(self) -> list[Worker]:
        """The workers that can take jobs now."""

    @property
    def workers(self) -> int:
        return max(len(self._available()), 1)

    def import_ahead(self, modules: Sequence[str]) -> None:
        self._to_import.extend(modules)

    def _wait(self, jobs: Collection[Future[Any]]) -> Iterable[Future[Any]]:
        """The jobs that are done, as soon as there is one, or after a tick."""
        return concurrent.futures.wait(jobs, TICK, concurrent.futures.FIRST_COMPLETED).done

    def _while_waiting(self, jobs: Collection[Future[Any]]) -> None:
        """Import one module at a time, so that a job's error need not wait for them all."""
        while self._to_import and not (stopping.requested() or any(job.done() for job in jobs)):
            imports.load(self._to_import.popleft())

    def _device_of(self, worker: Worker) -> int | None:
        devices = self._options.devices
        return devices[worker.number % len(devices)] if devices else None

    def _abandon(self, workers: list[Worker]) -> None:
        for worker in workers:
            worker.clear()

    def map(
        self,
        function: Callable[[Shared, Job], Result],
        shared: Shared,
        jobs: Iterable[Job],
        on_result: Callable[[Result], None] | None = None,
        sticky: int = 0,
    ) -> list[Result]:
        common = serialization.pack(shared, all_large_arrays=True)
        fresh = (_Task(at, serialization.pack((function, job))) for at, job in enumerate(jobs))
        ready: deque[_Task] = deque(fresh if sticky else ())
        running: dict[Future[Any], tuple[Worker, _Task]] = {}
        results: dict[int, Result] = {}

        def any_ready() -> bool:
            if not ready and (task := next(fresh, None)):
                ready.append(task)
            return bool(ready)

        try:
            while any_ready() or running:
                busy = {worker for worker, _ in running.values()}
                for place, worker in enumerate(workers := self._available()):
                    if worker not in busy and any_ready():
                        suitable = (
                            task
                            for task in ready
                            if task.position >= sticky or task.position % len(workers) == place
                        )
                        if chosen := next(suitable, None):
                            ready.remove(chosen)
                            running[self._launch(worker, chosen, common)] = worker, chosen
                any_ready()  # the next job is packed while the workers are busy
                self._while_waiting(running)
                done = self._wait(running)
                stopping.check()
                for future in done:
                    worker, task = running[future]
                    outcome = worker.handle.collect(future)
                    if isinstance(outcome, bytes):
                        del running[future]
                        results[task.position] = worker.sent.opened(outcome)
                        if on_result:
                            on_result(results[task.position])
                    else:
                        self._count_failure(task, outcome)
                        running.pop(future)[0].clear()
                        task.wasted += _counted_by(worker) - task.counted
                        ready.appendleft(task)
        finally:  # so that no late result meets a later `map`
            self._abandon([worker for worker, _ in running.values()])
        return [results[position] for position in range(len(results))]

    def _launch(self, worker: Worker, task: _Task, common: serialization.Payload) -> Future[Any]:
        if renew := worker.jobs == self._options.worker_jobs:
            worker.jobs, worker.sent = 0, serialization.SentBlobs()
        worker.jobs += 1
        message = worker.sent.deliver(task.payload, common)
        device = self._device_of(worker)
        tally, timeout = step_count.place_for(worker.number), self._options.timeout
        task.counted = tally.read() if tally else 0
        return worker.handle.submit(
            JobRequest(message, task.failures + 1, timeout, device, renew, tally, task.wasted)
        )

    def _count_failure(self, task: _Task, error: Exception) -> None:
        """Count a failure, and raise unless the job may run again."""
        if not isinstance(error, Crash):
            raise error
        if isinstance(error, NodeLost):
            task.losses += 1
        else:
            task.failures += 1
        if (retries := self._options.retries) is None:
            retries = USUAL_RETRIES if self.repeats else -1
        if task.failures > retries or task.losses > _MOST_LOSSES:
            attempts = task.failures + task.losses
            how_often = "" if attempts == 1 else f" {attempts} times, the last"
            raise RunError(f"A job failed{how_often} with this error:\n{error}")
        lines = str(error).splitlines()
        cause = lines[-1] if lines[0].startswith("Traceback") else lines[0]
        log.warning("A job failed, and runs again with the same seeds. %s", cause)
