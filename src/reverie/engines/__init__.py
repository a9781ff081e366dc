"""Where jobs run. Every engine offers the same `map`, and none may change a result."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from reverie.runtime import stopping

EngineName = Literal["local", "ray", "mpi"]

Shared = TypeVar("Shared")
Job = TypeVar("Job")
Result = TypeVar("Result")


class EngineOptions(NamedTuple):
    """How workers are run. All but the last three are the config keys of the same names."""

    workers: int | None = None
    worker_jobs: int | None = None
    timeout: float | None = None
    retries: int | None = None
    devices: tuple[int, ...] = ()
    grace: float = 0  # seconds in which a job that is given up may save its work
    background: bool = False  # workers leave a core free, and give way to other processes
    threads: int = 1  # for the maths of each local worker


class Engine(Protocol):
    repeats: bool
    """Whether jobs are known to repeat. If not, only `retries` lets one run again."""

    @property
    def workers(self) -> int: ...

    def import_ahead(self, modules: Sequence[str]) -> None:
        """Import these while the next `map` runs: here, and in workers that have nothing to do."""

    def map(
        self,
        function: Callable[[Shared, Job], Result],
        shared: Shared,
        jobs: Iterable[Job],
        on_result: Callable[[Result], None] | None = None,
        sticky: int = 0,
    ) -> list[Result]:
        """Return `function(shared, job)` for each job, in order.

        Each large array in `shared`, and each `Blob` in a job, reaches a worker only once. Jobs
        are taken from the iterable one ahead of the workers. A job must be a pure function of its
        two arguments, since it may run anywhere and more than once, and it never calls `map`.
        `on_result` sees results as they arrive, in any order. Of the first `sticky` jobs, job i
        waits for worker i modulo their number, where it may find what it left behind last time.
        """


def run_all(engine: Engine, jobs: Iterable[Callable[[], Result]], sticky: int = 0) -> list[Result]:
    """Run jobs of different kinds, as `map` would."""
    return engine.map(_call, None, jobs, sticky=sticky)


def side_by_side(
    workers: Engine,
    collecting: Sequence[Callable[[], Result]],
    learner: Engine,
    learning: Sequence[Callable[[], Any]],
) -> tuple[list[Result], list[Any]]:
    """Run sticky jobs that collect, beside jobs that learn. The two engines may be the same."""
    count = len(collecting)
    if learner is workers:
        results = run_all(workers, [*collecting, *learning], count)
        return results[:count], results[count:]
    with ThreadPoolExecutor(1) as helper:
        learned = helper.submit(run_all, learner, learning, len(learning))
        try:
            return run_all(workers, collecting, count), learned.result()
        except BaseException:
            with stopping.raised():
                wait([learned])
            raise


def _call(_: None, job: Callable[[], Result]) -> Result:
    return job()
