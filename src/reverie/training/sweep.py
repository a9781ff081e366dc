"""`reverie sweep`: many whole runs, each one a job.

Local workers train in the cells' own folders. Workers on a cluster may share no disk with us, so
there a run goes in legs: its folder travels with the job, and what changed comes back.
"""

import contextlib
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from reverie import stopping
from reverie.engines import Engine
from reverie.engines.choice import open_engine
from reverie.engines.inline import InlineEngine
from reverie.envs import user_code
from reverie.errors import InputError, RunError, Stopped
from reverie.presets.reading import code_in
from reverie.reporting.meter import Meter
from reverie.storage import mirror
from reverie.storage.run_folder import RunFolder
from reverie.training import grid
from reverie.training.grid import Cell
from reverie.training.request import Turn
from reverie.training.run import Run, train_on

_SECONDS_TO_SAVE = 5
_CHECKPOINTS_IN_A_LEG = 4


class Ending(NamedTuple):
    cell: int
    outcome: Run | InputError | RunError | None  # None after a leg that is not the last
    changes: mirror.Changes = mirror.Changes({}, [])


class _Leg(NamedTuple):
    number: int
    cell: Cell
    code: list[user_code.Bundle]
    contents: mirror.Contents


def sweep(
    source: str,
    out: Path | None,
    changes: Mapping[str, Any],
    seeds: str,
    vary: list[str],
    index: int | None,
    fresh: bool,
) -> list[Run]:
    """A cell that fails does not stop the others. Its error is raised when they have finished."""
    cells = grid.cells(source, out, changes, seeds, vary)
    if index is not None:
        if not 0 <= index < len(cells):
            raise InputError(f"--index must be from 0 to {len(cells) - 1} in this sweep.")
        config, folder = cells[index]
        with open_engine(config.engine, config.terms) as engine:
            return [train_on(engine, config, folder, Turn(time.monotonic(), fresh))]

    config, outcomes = cells[0].config, dict[int, Run | InputError | RunError]()
    terms = config.terms._replace(grace=_SECONDS_TO_SAVE)
    with open_engine(config.engine, terms) as engine, Meter(config.progress) as meter:

        def note(ending: Ending) -> None:
            if (outcome := ending.outcome) is not None:
                outcomes[ending.cell] = outcome
                result = f"{outcome.score:.1f} held out" if isinstance(outcome, Run) else "failed"
                name = cells[ending.cell].folder.path.name
                meter.say(f"{len(outcomes)} of {len(cells)} | {name} | {result}")

        home = cells[0].folder.path.parent
        meter.say(f"{len(cells)} runs in {home}. Stop at any time: the same command continues.")
        if config.engine == "local":
            for cell in cells if fresh else []:  # here, as a job may run twice
                with cell.folder.claim(fresh):
                    pass
            engine.map(_in_place, None, enumerate(cells), note)
        else:
            _in_legs(engine, cells, fresh, note)

    failed = {at: error for at, error in sorted(outcomes.items()) if not isinstance(error, Run)}
    if failed:
        names, first = ", ".join(cells[at].folder.path.name for at in failed), failed[min(failed)]
        raise type(first)(
            f"{len(failed)} of {len(cells)} runs failed ({names}). The first:\n{first}"
        )
    runs = (outcomes[at] for at in range(len(cells)))
    return [
        Run(cell.folder.path, run.iteration, run.stage, run.score)
        for cell, run in zip(cells, runs, strict=True)
        if isinstance(run, Run)
    ]


def _in_legs(
    engine: Engine, cells: list[Cell], fresh: bool, note: Callable[[Ending], None]
) -> None:
    waiting = dict(enumerate(cells))

    def legs() -> Iterator[_Leg]:
        for number, cell in list(waiting.items()):
            code = map(user_code.bundle, code_in(cell.config).values())
            yield _Leg(number, cell, list(filter(None, code)), mirror.read(cell.folder))

    def arrive(ending: Ending) -> None:
        folder = cells[ending.cell].folder
        try:
            mirror.apply(folder, ending.changes)
        except OSError as error:
            raise RunError(f"Cannot save to {folder.path}: {error}.") from None
        ending.changes.written.clear()  # as `map` keeps its results
        if ending.outcome is not None:
            del waiting[ending.cell]
        note(ending)

    with contextlib.ExitStack() as claims:
        for cell in cells:
            claims.enter_context(cell.folder.claim(fresh))
        while waiting:
            engine.map(_away, None, legs(), arrive)


def _in_place(_: None, job: tuple[int, Cell]) -> Ending:
    return Ending(job[0], _attempt(job[1], Turn(time.monotonic(), quiet=True)))


def _away(_: None, leg: _Leg) -> Ending:
    user_code.receive(leg.code)
    config = leg.cell.config
    seconds = _CHECKPOINTS_IN_A_LEG * config.checkpoint.seconds
    with tempfile.TemporaryDirectory(prefix="reverie-leg-") as scratch:
        folder = RunFolder(Path(scratch, leg.cell.folder.path.name))
        mirror.apply(folder, mirror.Changes(leg.contents, []))
        outcome = None
        with contextlib.suppress(Stopped):
            turn = Turn(time.monotonic(), quiet=True, pause_after=seconds)
            outcome = _attempt(Cell(config, folder), turn)
        return Ending(leg.number, outcome, mirror.changes(leg.contents, mirror.read(folder)))


def _attempt(cell: Cell, turn: Turn) -> Run | InputError | RunError:
    for _ in range(cell.config.retries + 1):
        try:
            with stopping.deferred():
                return train_on(InlineEngine(), *cell, turn._replace(began=time.monotonic()))
        except (InputError, RunError) as error:
            return error
        except Exception:
            failure = traceback.format_exc().rstrip()
    return RunError(failure)
