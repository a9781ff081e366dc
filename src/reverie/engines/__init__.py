"""Where jobs run. Every engine offers the same `map`, and none may change a result."""

from collections.abc import Callable, Iterable
from typing import Protocol, TypeVar

Shared = TypeVar("Shared")
Job = TypeVar("Job")
Result = TypeVar("Result")


class Engine(Protocol):
    workers: int

    def map(
        self,
        function: Callable[[Shared, Job], Result],
        shared: Shared,
        jobs: Iterable[Job],
        on_result: Callable[[Result], None] | None = None,
    ) -> list[Result]:
        """Return `function(shared, job)` for each job, in order.

        `shared` reaches a worker once per change of its content, not once per job. Jobs are
        taken from the iterable only as workers come free. A job must be a pure function of its
        two arguments, since it may run anywhere and more than once, and it never calls `map`.
        `on_result` is for showing progress: it sees results as they arrive, in any order.
        """
