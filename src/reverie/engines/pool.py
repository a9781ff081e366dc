"""The `map` of every engine: handing out jobs, and running failed ones again."""

import concurrent.futures
import logging
import pickle
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

from reverie import stopping
from reverie.engines import Job, Result, Shared, Terms, parcels
from reverie.engines.worker import Crash, Order, Outcome
from reverie.errors import RunError

TICK = 0.1  # the longest wait, in seconds, between looks at the stop signal
_MOST_LOSSES = 20

log = logging.getLogger(__name__)


class Lost(Crash):
    """The job's node went away, which is no fault of the job."""


class Slot(Protocol):
    """A place where one job at a time runs."""

    def submit(self, order: Order) -> Future[Any]: ...

    def collect(self, job: Future[Any]) -> Outcome:
        """The outcome of a job that is done."""

    def kill(self) -> None:
        """End the worker and its job. Nothing more is heard from either."""


@dataclass(eq=False)
class Seat:
    slot: Slot
    number: int
    jobs: int = 0
    holdings: parcels.Holdings = field(default_factory=parcels.Holdings)

    def clear(self) -> None:
        self.slot.kill()
        self.jobs, self.holdings = 0, parcels.Holdings()


@dataclass(eq=False)
class _Task:
    position: int
    parcel: parcels.Parcel
    failures: int = 0
    losses: int = 0


class Pool(ABC):
    def __init__(self, terms: Terms) -> None:
        self._terms = terms

    def __enter__(self) -> Self:
        return self

    @abstractmethod
    def __exit__(self, *_: object) -> None: ...

    @abstractmethod
    def _seats(self) -> list[Seat]:
        """Those that can take jobs now."""

    @property
    def workers(self) -> int:
        return max(len(self._seats()), 1)

    def _wait(self, jobs: Collection[Future[Any]]) -> Iterable[Future[Any]]:
        """The jobs that are done, as soon as there is one, or after a tick."""
        return concurrent.futures.wait(jobs, TICK, concurrent.futures.FIRST_COMPLETED).done

    def _abandon(self, seats: list[Seat]) -> None:
        for seat in seats:
            seat.clear()

    def map(
        self,
        function: Callable[[Shared, Job], Result],
        shared: Shared,
        jobs: Iterable[Job],
        on_result: Callable[[Result], None] | None = None,
        homes: bool = False,
    ) -> list[Result]:
        common = parcels.pack(shared, all_large_arrays=True)
        fresh = (_Task(at, parcels.pack((function, job))) for at, job in enumerate(jobs))
        ready: deque[_Task] = deque(fresh if homes else ())
        running: dict[Future[Any], tuple[Seat, _Task]] = {}
        results: dict[int, Result] = {}

        def any_ready() -> bool:
            if not ready and (task := next(fresh, None)):
                ready.append(task)
            return bool(ready)

        try:
            while any_ready() or running:
                busy = {seat for seat, _ in running.values()}
                for place, seat in enumerate(seats := self._seats()):
                    if seat not in busy and any_ready():
                        own = (
                            one for one in ready if not homes or one.position % len(seats) == place
                        )
                        if chosen := next(own, None):
                            ready.remove(chosen)
                            running[self._launch(seat, chosen, common)] = seat, chosen
                any_ready()  # the next job is packed while the workers are busy
                done = self._wait(running)
                stopping.check()
                for future in done:
                    seat, task = running[future]
                    outcome = seat.slot.collect(future)
                    if isinstance(outcome, bytes):
                        del running[future]
                        results[task.position] = pickle.loads(outcome)
                        if on_result:
                            on_result(results[task.position])
                    else:
                        self._forgive(task, outcome)
                        running.pop(future)[0].clear()
                        ready.appendleft(task)
        finally:  # so that no late result meets a later `map`
            self._abandon([seat for seat, _ in running.values()])
        return [results[position] for position in range(len(results))]

    def _launch(self, seat: Seat, task: _Task, common: parcels.Parcel) -> Future[Any]:
        devices, renew = self._terms.devices, seat.jobs == self._terms.worker_jobs
        if renew:
            seat.jobs, seat.holdings = 0, parcels.Holdings()
        seat.jobs += 1
        delivery = seat.holdings.deliver(task.parcel, common)
        device = devices[seat.number % len(devices)] if devices else None
        return seat.slot.submit(
            Order(delivery, task.failures + 1, self._terms.timeout, device, renew)
        )

    def _forgive(self, task: _Task, error: Exception) -> None:
        """Count a failure, and raise unless the job may run again."""
        if not isinstance(error, Crash):
            raise error
        if isinstance(error, Lost):
            task.losses += 1
        else:
            task.failures += 1
        if task.failures > self._terms.retries or task.losses > _MOST_LOSSES:
            attempts = task.failures + task.losses
            how_often = "" if attempts == 1 else f" {attempts} times, the last"
            raise RunError(f"A job failed{how_often} with this error:\n{error}")
        lines = str(error).splitlines()
        cause = lines[-1] if lines[0].startswith("Traceback") else lines[0]
        log.warning("A job failed, and runs again with the same seeds. %s", cause)
