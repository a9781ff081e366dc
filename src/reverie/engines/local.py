"""Persistent worker processes on this machine."""

import os
from concurrent.futures import ThreadPoolExecutor

import loky

from reverie.engines import Terms
from reverie.engines.pool import Pool, Seat
from reverie.engines.process import Process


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
    """By default, one worker for each core that affinity and the container's quota allow."""

    def __init__(self, terms: Terms) -> None:
        super().__init__(terms)
        cores = _cores(terms.workers or loky.cpu_count())
        self._processes = [Process(core, terms.grace) for core in cores]
        self._all = [Seat(process, number) for number, process in enumerate(self._processes)]

    def __exit__(self, *_: object) -> None:
        with ThreadPoolExecutor(self.workers) as helpers:
            list(helpers.map(Process.retire, self._processes))

    def _seats(self) -> list[Seat]:
        return self._all

    def _abandon(self, seats: list[Seat]) -> None:
        if seats:
            with ThreadPoolExecutor(len(seats)) as helpers:
                list(helpers.map(Seat.clear, seats))
