"""One worker process on this machine. A Ray actor or an MPI rank keeps one just as we do."""

import contextlib
import os
import re
import signal
import tempfile
from collections.abc import Iterator
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any

import loky

from reverie.engines import EngineOptions, worker
from reverie.engines.worker import Crash, JobRequest, Outcome
from reverie.runtime import imports, step_count

SECONDS_TO_CLOSE = 3
_FRAMES_SHOWN, _USUAL = 4, EngineOptions()


@contextlib.contextmanager
def _usr1_blocked() -> Iterator[None]:
    """Block SIGUSR1, which launchers send to a whole group. It would kill a starting process."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class Process:
    """A worker that starts on first use. It has its own executor, so its death harms no other."""

    def __init__(self, core: int | None = None, options: EngineOptions = _USUAL) -> None:
        self._core, self._grace, self._options = core, options.grace, options
        self._executor: Any = None
        self._pid: Future[int] = Future()

    def submit(self, request: JobRequest) -> Future[Any]:
        if request.renew:
            self.retire()
        return self._queue(request.device, worker.run, request)

    def import_ahead(self, modules: list[str], device: int | None) -> None:
        """Start the process if need be, and have it import these once its present job is done."""
        self._queue(device, imports.load, *modules)

    def _queue(self, device: int | None, *call: object) -> Future[Any]:
        try:
            if self._executor is None:
                self._start(device)
            self._job: Future[Any] = self._executor.submit(*call)
        except loky.BrokenProcessPool as error:  # it died while idle
            self._job = Future()
            self._job.set_exception(error)
        return self._job

    def _start(self, device: int | None) -> None:
        self._report, name = tempfile.mkstemp(prefix="reverie-worker-")
        self._report_path = Path(name)
        with _usr1_blocked():
            self._executor = loky.ProcessPoolExecutor(
                1,
                initializer=worker.prepare,
                initargs=(os.getpid(), self._core, self._options.background, self._report_path),
                env=worker.environment(device, self._options.threads),
            )
            self._pid = self._executor.submit(os.getpid)

    def collect(self, job: Future[Any]) -> Outcome:
        if (error := job.exception()) is None:
            return job.result()
        report = os.read(self._report, 2**20).decode(errors="replace")
        frames = report.rpartition("(most recent call first):\n")[2].splitlines()[:_FRAMES_SHOWN]
        if hang := re.match(r"Timeout \(([\d:]+)", report):
            cause = f"The environment did not answer for {hang[1]}. If it is slow, raise timeout."
        elif report:
            cause = report.partition("\n")[0]
        else:
            status = re.search(r"exit codes of the workers are \{(.+)\}", str(error))
            cause = f"The worker died ({status[1] if status else type(error).__name__}). "
            cause += "Does the environment exit or crash, or is memory short?"
        return Crash("\n".join([cause, *frames]))

    def retire(self) -> None:
        """Give an idle worker a moment to close its environments, and then kill it."""
        if self._executor is not None and self._job.done():
            with contextlib.suppress(loky.BrokenProcessPool, TimeoutError):
                self._executor.submit(worker.finish).result(SECONDS_TO_CLOSE)
        self.kill()

    def kill(self) -> None:
        if self._executor is None:
            return
        if self._pid.done() and not self._pid.exception():
            if self._grace and not self._job.done():
                with contextlib.suppress(OSError):
                    os.kill(self._pid.result(), signal.SIGTERM)
                wait([self._job], self._grace)
            worker.kill_tree(self._pid.result())
        self._executor.shutdown(kill_workers=True)
        self._executor = None
        os.close(self._report)
        self._report_path.unlink(missing_ok=True)


class HostedProcess(Process):
    """A process whose run's tally may be on another machine. Its steps return with each outcome."""

    def submit(self, request: JobRequest) -> Future[Any]:
        self._open = contextlib.ExitStack()
        self._tally = request.tally and self._open.enter_context(step_count.temporary_tally())
        return super().submit(request._replace(tally=self._tally))

    def with_steps(self, outcome: Outcome) -> tuple[Outcome, int]:
        with self._open:
            return outcome, self._tally.read() if self._tally else 0


def without_steps(answer: tuple[Outcome, int], tally: step_count.Place | None) -> Outcome:
    """Enter the steps of a `HostedProcess` in the run's tally, and return its outcome."""
    outcome, steps = answer
    if tally:
        tally.add(steps)
    return outcome
