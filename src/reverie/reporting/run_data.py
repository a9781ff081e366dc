"""All that a report reads from a run folder. It is safe during a run, and runs none of its code."""

import contextlib
import csv
import functools
import os
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, TypeAdapter

from reverie.core.errors import InputError
from reverie.core.settings import flatten
from reverie.reporting.withheld import Withholder
from reverie.storage import config_file, files, final_eval_file
from reverie.storage.final_eval_file import FinalEval, Scores
from reverie.storage.logs import Row
from reverie.storage.run_folder import RunFolder

_NEWEST_ROWS = 2000
_DEEPEST = 6


class _MetricsRow(BaseModel, extra="allow", allow_inf_nan=False):
    __pydantic_extra__: dict[str, float | bool]

    iteration: int
    env_steps: Annotated[int, Field(ge=0, le=10**18)]
    seconds: float
    stage: str


@dataclass(frozen=True)
class RunData:
    folder: RunFolder
    name: str  # its path, as far as that tells it from the others
    config_text: str
    config: dict[str, Any]  # with dotted keys
    rows: list[Row]
    final_eval: FinalEval  # empty unless the run has finished
    versions: dict[str, str]
    warnings: list[str]

    @property
    def last(self) -> Row:
        blank = {"iteration": 0, "env_steps": 0, "seconds": 0, "stage": "start"}
        row = self.rows[-1] if self.rows else blank
        return row | {"env_steps": self.final_eval.get("env_steps", row["env_steps"])}

    @property
    def task(self) -> str:
        """The run's environment, or else its logs."""
        return str(self.config.get("env.id") or self.config.get("data"))

    @property
    def score(self) -> Scores | None:
        return self.final_eval.get("score")

    @property
    def random_score(self) -> float | None:
        return self.final_eval["random"]["mean"] if "random" in self.final_eval else None

    @property
    def best_eval(self) -> float | None:
        return max((row["eval_mean"] for row in self.evaluations), default=None)

    @functools.cached_property
    def evaluations(self) -> list[Row]:
        """The rows with an evaluation, and the closing one, which only `tests.csv` has."""
        rows = [row for row in self.rows if "eval_mean" in row]
        if self.final_eval and "eval_mean" not in self.last:
            for iteration, mean in self.newest("tests", "iteration", "mean")[-1:]:
                closing = self.last | {"eval_mean": mean}
                if ratings := self.newest("tests", "rating"):
                    [closing["rating"]] = ratings[-1]
                if iteration == self.last["iteration"]:
                    rows.append(closing)
        return rows

    @property
    def metrics(self) -> dict[str, float]:
        """What the environment reported in the final evaluation."""
        return self.score["metrics"] if self.score else {}

    def newest(
        self, table: str, *columns: str, most: int | None = _NEWEST_ROWS
    ) -> list[list[float]]:
        """The given columns of a CSV's last whole rows, or nothing if it lacks them."""
        path, lacking = self.folder.path / f"{table}.csv", (OSError, csv.Error, *files.MALFORMED)
        with contextlib.suppress(*lacking), path.open(encoding="utf-8-sig") as file:
            whole_lines = (line for line in file if line.endswith("\n"))
            rows = deque(csv.DictReader(whole_lines), most)
            return [[float(row[name]) for name in columns] for row in rows]
        return []


def gather(paths: list[Path]) -> list[RunData]:
    """Each path is a run, or a folder with runs below it."""
    found: dict[Path, RunFolder] = {}
    for path in paths:
        if not (runs := list(_runs_in(path))):
            raise InputError(f"{path} is neither a run nor a folder of runs.")
        found |= {folder.path.resolve(): folder for folder in runs}
    shared = Path(os.path.commonpath([path.parent for path in found]))
    withholder = Withholder()
    return [read(run, str(path.relative_to(shared)), withholder) for path, run in found.items()]


def _runs_in(path: Path, depth: int = _DEEPEST) -> Iterator[RunFolder]:
    if (folder := RunFolder(path)).is_run():
        if folder.config.exists():
            yield folder
    elif depth:
        for inner in sorted(path.glob("[!.]*/")):
            yield from _runs_in(inner, depth - 1)


def read(folder: RunFolder, name: str = "", withholder: Withholder | None = None) -> RunData:
    """Read a run, leaving out whatever could be a secret."""
    withholder = withholder or Withholder()
    try:
        text = withholder.config(files.read_text(folder.config), folder.path.resolve().name)
        config = flatten(config_file.parse(text, folder.config))
        rows = folder.logs.read_metrics() if folder.logs.metrics.exists() else []
        TypeAdapter(list[_MetricsRow]).validate_python(rows, strict=True)
    except (OSError, *files.MALFORMED) as error:
        raise InputError(
            f"The config or the metrics of {folder.path} cannot be read: {str(error)[:300]}"
        ) from None
    final_eval, manifest = final_eval_file.read(folder), folder.checkpoints.newest_manifest()
    return RunData(
        folder,
        name or folder.path.resolve().name,
        text,
        config,
        rows,
        final_eval if final_eval.get("iteration") == len(rows) else {},
        manifest["platform"] if manifest else {},
        [withholder.text(warning) for warning in folder.warnings.read()],
    )
