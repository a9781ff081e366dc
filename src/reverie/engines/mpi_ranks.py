"""Workers under `mpiexec`: one for each rank. Rank 0 also runs the loop, and the others serve it.

`mpi4py.futures` cannot address one rank, which sending each blob only once requires. Both sides
poll, because a blocking receive would spin on the core that the rank's worker needs.
"""

import atexit
import functools
import os
import shlex
import sys
import time
import traceback
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

import loky

from reverie.core.errors import InputError, RunError
from reverie.engines import EngineOptions
from reverie.engines.pool import TICK, Pool, Worker
from reverie.engines.process import HostedProcess, Process, without_steps
from reverie.engines.worker import Crash, JobRequest, Outcome
from reverie.runtime import imports

_LAUNCHER_VARIABLES = ("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK")
_KILL, _RETIRE, _LEAVE = "kill", "retire", "leave"
_ALIVE, _SECONDS_BETWEEN_SIGNS = "alive", 2  # which a rank sends while it has a job
_SECONDS_OF_SILENCE = 60


@functools.cache
def join() -> Any:
    """Return the communicator on rank 0. Any other rank serves until rank 0 exits, and exits."""
    if not any(name in os.environ for name in _LAUNCHER_VARIABLES):
        imports.require("mpi4py", ".[mpi]", "--engine mpi")
        command = shlex.join(["mpiexec", "-n", str(loky.cpu_count()), *sys.orig_argv])
        raise InputError(
            f"The mpi engine runs under mpiexec. Choose --engine local, or run:\n  {command}"
        )
    try:
        world = imports.require("mpi4py.MPI", ".[mpi]", "--engine mpi").COMM_WORLD.Dup()
    except RuntimeError as error:
        raise InputError(
            f"mpi4py cannot use MPI: {str(error).splitlines()[0]}. Load your cluster's MPI module, "
            "or run: pip install mpich"
        ) from None
    if world.rank == 0:
        atexit.register(_tell_all, world, _LEAVE)
        return world
    try:
        _serve(world)
    except BaseException:  # else the others would wait for this rank for ever
        traceback.print_exc()
        world.Abort(1)
    sys.exit(0)


def _tell_all(world: Any, message: str) -> None:
    for rank in range(1, world.size):
        world.send(message, rank)


def _backoff() -> Iterator[float]:
    """Lengthening waits, which add at most a tenth to the time already waited."""
    began = time.monotonic()
    while True:
        yield min(max((time.monotonic() - began) / 10, 1e-4), 5e-3)


def _serve(world: Any) -> None:
    """Answer each request once, even if it is killed."""
    process, job, told = HostedProcess(), None, time.monotonic()
    while True:
        for pause in _backoff():
            if world.iprobe(0):
                break
            if job is None:
                time.sleep(pause)
            elif wait([job], TICK).done:
                break
            elif time.monotonic() > told + _SECONDS_BETWEEN_SIGNS:
                world.send(_ALIVE, 0)
                told = time.monotonic()
        if job is not None and job.done():
            world.send(process.with_steps(process.collect(job)), 0)
            job = None
        elif isinstance(message := world.recv(source=0), JobRequest):
            job = process.submit(message)
        else:
            process.kill() if message == _KILL else process.retire()
            if message == _LEAVE:
                return
            if job is not None:
                world.send(process.with_steps(Crash("The job was given up.")), 0)
                job = None


class _Rank:
    """MPI itself would wait for ever for a host that has lost its power or its network."""

    def __init__(self, world: Any, rank: int) -> None:
        self._world, self._rank, self._silence = world, rank, 0.0
        self._job: Future[Any] | None = None

    def submit(self, request: JobRequest) -> Future[Any]:
        self._silence = 0
        self._until(self._world.isend(request, self._rank).Test)
        self._job, self._tally = Future(), request.tally
        return self._job

    def receive(self, message: Any) -> None:
        self._silence, transfer = 0, message.irecv()
        answer = self._until(lambda: transfer.test()[1])
        if answer != _ALIVE and self._job is not None:
            self._job.set_result(without_steps(answer, self._tally))
            self._job = None

    def waited(self, seconds: float) -> None:
        if self._job is not None:
            self._count_silence(seconds)

    def _until(self, poll: Callable[[], Any]) -> Any:
        last = time.monotonic()
        while not (found := poll()):
            now = time.monotonic()
            self._count_silence(min(now - last, TICK))  # The whole job may have been suspended.
            last = now
        return found

    def _count_silence(self, seconds: float) -> None:
        self._silence += seconds
        if self._silence > _SECONDS_OF_SILENCE:
            self._job = None
            atexit.register(os._exit, 1)  # Finalising MPI would wait for it, and so would aborting.
            raise RunError(
                f"MPI rank {self._rank} has not answered for {_SECONDS_OF_SILENCE} seconds, so its "
                "host is taken to be lost. The same command continues the run, on any hosts."
            )

    def collect(self, job: Future[Any]) -> Outcome:
        return job.result()

    def interrupt(self) -> None:
        if self._silence <= _SECONDS_OF_SILENCE:
            self._world.send(_KILL, self._rank)

    def kill(self) -> None:
        self.interrupt()
        while self._job is not None:
            self.receive(self._until(lambda: self._world.improbe(self._rank)))


class MPIEngine(Pool):
    def __init__(self, options: EngineOptions) -> None:
        super().__init__(options)
        self._world, self._own = join(), Process()
        self._status = sys.modules["mpi4py.MPI"].Status()
        self._ranks = {rank: _Rank(self._world, rank) for rank in range(1, self._world.size)}
        self._all = [Worker(handle, rank) for rank, handle in self._ranks.items()]
        self._all.append(Worker(self._own, 0))  # last, as it shares its core with the loop

    def __exit__(self, *_: object) -> None:
        _tell_all(self._world, _RETIRE)
        self._own.retire()

    def _available(self) -> list[Worker]:
        return self._all

    def _wait(self, jobs: Collection[Future[Any]]) -> Iterable[Future[Any]]:
        until = time.monotonic() + TICK
        for pause in _backoff():
            while message := self._world.improbe(status=self._status):
                self._ranks[self._status.source].receive(message)
            if (done := wait(jobs, pause, FIRST_COMPLETED).done) or time.monotonic() >= until:
                break
        for rank in () if done else self._ranks.values():
            rank.waited(TICK)
        return done

    def _abandon(self, workers: list[Worker]) -> None:
        for worker in workers:  # all at once, so that many ranks stop as soon as one
            if isinstance(worker.handle, _Rank):
                worker.handle.interrupt()
        super()._abandon(workers)
