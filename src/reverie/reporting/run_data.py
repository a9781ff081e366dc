"""All that a report reads from a run folder. It is safe during a run, and runs none of its code."""

import contextlib
import csv
import tomllib
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reverie.errors import InputError
from reverie.settings import dotted
from reverie.storage import files, final_eval_file
from reverie.storage.final_eval_file import FinalEval
from reverie.storage.logs import Row
from reverie.storage.run_folder import RunFolder

_NEWEST_ROWS = 2000


@dataclass(frozen=True)
class RunData:
    folder: RunFolder
    config_text: str
    config: dict[str, Any]  # with dotted keys
    rows: list[Row]
    final_eval: FinalEval  # empty unless the run has finished
    versions: dict[str, str]

    @property
    def name(self) -> str:
        return self.folder.path.resolve().name

    @property
    def last(self) -> Row:
        blank = {"iteration": 0, "env_steps": 0, "seconds": 0, "stage": "start"}
        row = self.rows[-1] if self.rows else blank
        return row | {"env_steps": self.final_eval.get("env_steps", row["env_steps"])}

    @property
    def best_eval(self) -> float | None:
        return max((row["eval_mean"] for row in self.rows if "eval_mean" in row), default=None)

    @property
    def metrics(self) -> dict[str, float]:
        """What the environment reported in the final evaluation."""
        return self.final_eval["score"]["metrics"] if "score" in self.final_eval else {}

    def newest(self, table: str) -> list[dict[str, str]]:
        """The last whole rows of a CSV."""
        with contextlib.suppress(OSError), (self.folder.path / f"{table}.csv").open() as file:
            return list(deque(csv.DictReader(filter(_is_whole, file)), _NEWEST_ROWS))
        return []


def _is_whole(line: str) -> bool:
    return line.endswith("\n")


def gather(paths: list[Path]) -> list[RunData]:
    """Each path is a run, or a folder of runs such as a sweep's."""
    found: dict[Path, RunFolder] = {}
    for path in paths:
        inside = [path] if RunFolder(path).is_run() else sorted(path.glob("*"))
        runs = [
            folder
            for folder in map(RunFolder, inside)
            if folder.is_run() and folder.config.exists()
        ]
        if not runs:
            raise InputError(f"{path} is neither a run nor a folder of runs.")
        found |= {folder.path.resolve(): folder for folder in runs}
    return list(map(read, found.values()))


def read(folder: RunFolder) -> RunData:
    try:
        text = files.read_text(folder.config)
        config = dotted(tomllib.loads(text))
        rows = folder.logs.read_metrics() if folder.logs.metrics.exists() else []
    except (OSError, ValueError) as error:
        raise InputError(
            f"The config or the metrics of {folder.path} cannot be read: {error}"
        ) from None
    final_eval, store = final_eval_file.read(folder), folder.checkpoints
    manifest = store.newest_manifest()
    versions = manifest["platform"] if manifest else {}
    return RunData(
        folder,
        text,
        config,
        rows,
        final_eval if final_eval.get("iteration") == len(rows) else {},
        versions,
    )
