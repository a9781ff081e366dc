"""`reverie sweep`: many whole runs, each one a job.

Local workers train in the cells' own folders. Workers on a cluster may share no disk with us, so
there a run is cut into several jobs: its folder travels with each, and the changes return.
"""

import contextlib
import logging
import os
import tempfile
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from reverie.core import user_code
from reverie.core.errors import InputError, RunError, Stopped
from reverie.core.settings import Values
from reverie.engines import Engine
from reverie.engines.choice import open_engine
from reverie.engines.inline import InlineEngine
from reverie.engines.pool import USUAL_RETRIES
from reverie.envs.factory import EnvFunction
from reverie.presets.reading import AGENT_KEYS, code_in
from reverie.runtime import stopping
from reverie.runtime.progress import ProgressBar
from reverie.storage import mirror
from reverie.storage.run_folder import RunFolder
from reverie.training import request
from reverie.training.request import RunRequest, SessionOptions
from reverie.training.run import Run, train_on
from reverie.training.sweeps import grid

_SECONDS_TO_SAVE = 5
_CHECKPOINTS_IN_A_JOB = 4

log = logging.getLogger(__name__)


class CellResult(NamedTuple):
    cell: int
    outcome: Run | InputError | RunError | None  # None after a job that is not the last
    changes: mirror.Changes = mirror.Changes({}, [])


class _RemoteJob(NamedTuple):
    number: int
    cell: RunRequest
    code: list[user_code.Bundle]
    contents: mirror.Contents


def sweep(
    source: str | os.PathLike[str],
    *,
    seeds: Iterable[int] = (0,),
    vary: Mapping[str, Iterable[object]] | None = None,
    index: int | None = None,
    env: str | EnvFunction | None = None,
    out: str | Path | None = None,
    iterations: int | None = None,
    minutes: float | None = None,
    fresh: bool = False,
    engine: str | None = None,
    workers: int | None = None,
    settings: Values | None = None,
) -> list[Run]:
    """Train on every seed and every combination of the values in `vary`, and return the runs.

    `vary` has a list of values for each config key. `index` runs only that cell, counted from 0
    with seeds changing fastest. `out` holds the runs' folders, and the rest is as in `train`. A
    cell that fails does not stop the others. Its error is raised when they have finished.
    """
    named = {"iterations": iterations, "minutes": minutes, "engine": engine, "workers": workers}
    changes, function = request.changes_from(settings, env, **named), env if callable(env) else None
    if any(str(changes.get(key)).startswith(user_code.OBJECT) for key in AGENT_KEYS):
        raise InputError("A sweep's workers need a controller by its name, as file.py:name.")
    home = None if out is None else Path(out)
    cells = grid.cells(os.fspath(source), home, changes, seeds, vary or {}, fresh, function)
    with stopping.deferred():
        return _trained(cells, index, fresh, function)


def _trained(
    cells: list[RunRequest], index: int | None, fresh: bool, function: EnvFunction | None
) -> list[Run]:
    if any(cell.config.env.hardware for cell in cells):
        raise InputError(
            "A sweep runs side by side, which hardware cannot. Use train for each run."
        )
    if index is not None:
        if not 0 <= index < len(cells):
            raise InputError(f"--index must be from 0 to {len(cells) - 1} in this sweep.")
        config = cells[index].config
        with open_engine(config.engine, config.engine_options) as engine:
            return [
                train_on(engine, cells[index], SessionOptions(time.monotonic(), fresh), function)
            ]

    for line in dict.fromkeys(cell.kept for cell in cells if cell.kept):
        log.warning("%s", line)
    cells = [cell._replace(kept="") for cell in cells]
    config, outcomes = cells[0].config, dict[int, Run | InputError | RunError]()
    engine_options = config.engine_options._replace(grace=_SECONDS_TO_SAVE)
    with open_engine(config.engine, engine_options) as engine, ProgressBar(config.progress) as bar:

        def note(result: CellResult) -> None:
            if (outcome := result.outcome) is not None:
                outcomes[result.cell] = outcome
                text = f"{outcome.score:.1f} held out" if isinstance(outcome, Run) else "failed"
                name = cells[result.cell].folder.path.name
                bar.say(f"{len(outcomes)} of {len(cells)} | {name} | {text}")

        for reason in dict.fromkeys(cell.reason for cell in cells if cell.reason):
            bar.say(reason)
        home = cells[0].folder.path.parent
        bar.say(f"{len(cells)} runs in {home}. Stop at any time: the same command continues.")
        if fresh or config.engine != "local":  # up front, and not in a job, which may run twice
            for cell in cells:
                with cell.folder.claim(fresh):
                    pass
        if config.engine == "local":
            engine.map(_in_place, function, enumerate(cells), note)
        else:
            _remotely(engine, cells, note, function)

    failed = {at: error for at, error in sorted(outcomes.items()) if not isinstance(error, Run)}
    if failed:
        names, first = ", ".join(cells[at].folder.path.name for at in failed), failed[min(failed)]
        raise type(first)(
            f"{len(failed)} of {len(cells)} runs failed ({names}). The first:\n{first}"
        )
    runs = (run for _, run in sorted(outcomes.items()) if isinstance(run, Run))
    return [replace(run, path=cell.folder.path) for cell, run in zip(cells, runs, strict=True)]


def _remotely(
    engine: Engine,
    cells: list[RunRequest],
    note: Callable[[CellResult], None],
    function: EnvFunction | None,
) -> None:
    waiting, claims = dict(enumerate(cells)), dict[int, contextlib.ExitStack]()

    def remote_jobs() -> Iterator[_RemoteJob]:
        for number, cell in list(waiting.items()):
            claims[number] = contextlib.ExitStack()
            claims[number].enter_context(cell.folder.claim())
            code = map(user_code.bundle, code_in(cell.config).values())
            yield _RemoteJob(number, cell, list(filter(None, code)), mirror.read(cell.folder))

    def arrive(result: CellResult) -> None:
        folder = cells[result.cell].folder
        try:
            mirror.apply(folder, result.changes)
        except OSError as error:
            raise RunError(f"Cannot save to {folder.path}: {error}.") from None
        claims.pop(result.cell).close()
        result.changes.written.clear()  # as `map` keeps its results
        if result.outcome is not None:
            del waiting[result.cell]
        note(result)

    try:
        while waiting:
            engine.map(_on_a_copy, function, remote_jobs(), arrive)
    finally:
        for claim in claims.values():
            claim.close()


def _in_place(function: EnvFunction | None, job: tuple[int, RunRequest]) -> CellResult:
    return CellResult(
        job[0], _attempt(job[1], SessionOptions(time.monotonic(), quiet=True), function)
    )


def _on_a_copy(function: EnvFunction | None, job: _RemoteJob) -> CellResult:
    user_code.receive(job.code)
    config = job.cell.config
    seconds = _CHECKPOINTS_IN_A_JOB * config.checkpoint.seconds
    with tempfile.TemporaryDirectory(prefix="reverie-cell-") as scratch:
        folder = RunFolder(Path(scratch, job.cell.folder.path.name))
        mirror.apply(folder, mirror.Changes(job.contents, []))
        outcome = None
        with contextlib.suppress(Stopped):
            options = SessionOptions(time.monotonic(), quiet=True, pause_after=seconds)
            outcome = _attempt(job.cell._replace(folder=folder), options, function)
        return CellResult(job.number, outcome, mirror.changes(job.contents, mirror.read(folder)))


def _attempt(
    cell: RunRequest, options: SessionOptions, function: EnvFunction | None
) -> Run | InputError | RunError:
    engine, retries = InlineEngine(), cell.config.retries
    for _ in range(1 + (USUAL_RETRIES if retries is None else retries)):
        try:
            with stopping.deferred():
                return train_on(engine, cell, options._replace(began=time.monotonic()), function)
        except (InputError, RunError) as error:
            return error
        except Exception:
            failure = traceback.format_exc().rstrip()
            if retries is None and not engine.repeats:
                break
    return RunError(failure)
