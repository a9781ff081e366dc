"""Jobs in this very process, which is itself a worker: of a sweep, or of a population."""

from collections.abc import Callable, Iterable, Sequence

from reverie.engines import Job, Result, Shared
from reverie.runtime import stopping, watchdog


class InlineEngine:
    workers, repeats = 1, True

    def import_ahead(self, modules: Sequence[str]) -> None:
        pass

    def map(
        self,
        function: Callable[[Shared, Job], Result],
        shared: Shared,
        jobs: Iterable[Job],
        on_result: Callable[[Result], None] | None = None,
        sticky: int = 0,
    ) -> list[Result]:
        results = []
        for job in jobs:
            stopping.check()
            try:
                results.append(function(shared, job))
            finally:
                watchdog.pause()
            if on_result:
                on_result(results[-1])
        return results
