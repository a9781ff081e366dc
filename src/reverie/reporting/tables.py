"""Tables as CSV."""

import csv
import io
import json
from collections.abc import Iterable

from reverie.reporting.aggregate import ByTask


def text_of(value: object) -> str:
    if value is None:
        return "unset"
    return value if isinstance(value, str) else json.dumps(value, default=str)


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _cell(value: object) -> object:
    """A spreadsheet would take some text for a formula."""
    if value is None or is_number(value):
        return value
    text = text_of(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def as_csv(rows: Iterable[Iterable[object]]) -> bytes:
    csv.writer(text := io.StringIO()).writerows(map(_cell, row) for row in rows)
    return text.getvalue().encode(errors="replace")


def of_evaluations(by_task: ByTask) -> bytes:
    columns = "iteration", "env_steps", "seconds"
    rows = (
        [run.name, task, label, run.config.get("seed"), *map(row.get, columns), row["eval_mean"]]
        for task, groups in by_task.items()
        for label, runs in groups.items()
        for run in runs
        for row in run.evaluations
    )
    return as_csv([["run", "task", "group", "seed", *columns, "score"], *rows])
