"""All that a report reads from a run folder. It is safe during a run, and runs none of its code."""

import contextlib
import csv
import json
import tomllib
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reverie.errors import InputError
from reverie.settings import flatten
from reverie.storage import files
from reverie.storage.run_folder import RunFolder

VERDICT, VERDICT_FILE = files.Format("verdict", 1), "verdict.json"
VIDEOS = "agent.mp4", "dream.mp4"

_NEWEST_ROWS = 2000


def read_verdict(folder: RunFolder) -> dict[str, Any]:
    """Empty if there is none, or it is damaged: it can be made again."""
    path = folder.exhibits / VERDICT_FILE
    try:
        verdict = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    VERDICT.check(verdict, path)
    return verdict


@dataclass(frozen=True)
class Dossier:
    folder: RunFolder
    config_text: str
    config: dict[str, Any]  # with dotted keys
    rows: list[dict[str, Any]]
    verdict: dict[str, Any]  # empty unless the run has finished
    versions: dict[str, str]

    @property
    def name(self) -> str:
        return self.folder.path.resolve().name

    @property
    def last(self) -> dict[str, Any]:
        blank = {"iteration": 0, "env_steps": 0, "seconds": 0, "stage": "start"}
        row = self.rows[-1] if self.rows else blank
        return row | {"env_steps": self.verdict.get("env_steps", row["env_steps"])}

    @property
    def best_check(self) -> float | None:
        return max((row["eval_mean"] for row in self.rows if "eval_mean" in row), default=None)

    @property
    def metrics(self) -> dict[str, float]:
        """What the environment reported in the verdict's episodes."""
        return self.verdict.get("score", {}).get("metrics", {})

    def newest(self, table: str) -> list[dict[str, str]]:
        """The last whole rows of a CSV."""
        with contextlib.suppress(OSError), (self.folder.path / f"{table}.csv").open() as file:
            return list(deque(csv.DictReader(filter(_is_whole, file)), _NEWEST_ROWS))
        return []


def _is_whole(line: str) -> bool:
    return line.endswith("\n")


def gather(paths: list[Path]) -> list[Dossier]:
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


def read(folder: RunFolder) -> Dossier:
    try:
        text = files.read_text(folder.config)
        config = flatten(tomllib.loads(text))
        rows = folder.logs.read_metrics() if folder.logs.metrics.exists() else []
    except (OSError, ValueError) as error:
        raise InputError(
            f"The config or the metrics of {folder.path} cannot be read: {error}"
        ) from None
    verdict, store = read_verdict(folder), folder.checkpoints
    manifest = next(filter(None, map(store.manifest, reversed(store.iterations()))), None)
    versions = manifest["platform"] if manifest else {}
    return Dossier(
        folder,
        text,
        config,
        rows,
        verdict if verdict.get("iteration") == len(rows) else {},
        versions,
    )
