"""Many runs in groups: one for each combination of the keys that differ, over its seeds."""

import csv
import functools
import io
import statistics
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from reverie.core.intervals import t_interval
from reverie.core.settings import is_number, text_of
from reverie.methods.common.config import RunConfig
from reverie.reporting.aggregate import ByTask
from reverie.reporting.run_data import RunData
from reverie.rollouts.metrics import averaged, averaged_info, with_bars

_IGNORED = {"seed"} | RunConfig.FREE_ON_RESUME - RunConfig.BUDGET


@dataclass(frozen=True)
class Group:
    values: dict[str, Any]
    runs: list[RunData]

    @functools.cached_property
    def figures(self) -> dict[str, Any]:
        """Only the score of a finished run counts."""
        finals = [run.score for run in self.runs if run.score]
        scores = [final["mean"] for final in finals]
        bests = [run.best_eval for run in self.runs if run.best_eval is not None]
        std = float(np.std(scores, ddof=1)) if len(scores) > 1 else None
        return {
            "runs": len(self.runs),
            "unfinished": sum(not run.final_eval for run in self.runs),
            "scored": len(scores),
            "score": statistics.fmean(scores) if scores else None,
            "ci95": t_interval(std or 0, len(scores)),
            "episodes": sum(final["episodes"] for final in finals),
            "best_check": statistics.fmean(bests) if bests else None,
            "env_steps": statistics.fmean(run.last["env_steps"] for run in self.runs),
            "seconds": statistics.fmean(run.last["seconds"] for run in self.runs),
            "std": std,
        }

    @functools.cached_property
    def metrics(self) -> dict[str, float]:
        """The numbers in the last step's `info`, and then NAME/sum and so on over the episode."""
        scores = [run.score for run in self.runs if run.score]
        info, _ = with_bars(averaged_info([score["info"] for score in scores if "info" in score]))
        return with_bars(averaged([run.metrics for run in self.runs]))[0] | {
            f"{name}/{key}": info[name][key] for name in info for key in info[name] if key != "last"
        }


def grouped(runs: list[RunData]) -> list[Group]:
    """Between methods, only the keys that they share are shown, but all tell groups apart."""
    keys = dict.fromkeys(
        key for run in runs for key in run.config if key.split(".")[0] not in _IGNORED
    )
    differing = [key for key in keys if len({text_of(run.config.get(key)) for run in runs}) > 1]
    methods = {run.config.get("method") for run in runs}

    def varies_within_a_method(key: str) -> bool:
        pairs = {(run.config.get("method"), text_of(run.config.get(key))) for run in runs}
        return len(pairs) > len(methods)

    shown = [key for key in differing if key in ("method", "env.id") or varies_within_a_method(key)]
    groups: dict[str, Group] = {}
    for run in runs:
        values = {key: run.config.get(key) for key in shown}
        groups.setdefault(text_of(values), Group(values, [])).runs.append(run)

    def order(group: Group) -> list[tuple[float, str]]:
        values = group.values.values()
        return [(value, "") if is_number(value) else (0, text_of(value)) for value in values]

    return sorted(groups.values(), key=order)


def by_task(runs: list[RunData]) -> ByTask:
    """A label has the method, and the keys that differ within a task. It holds across tasks."""
    tasks: dict[str, list[RunData]] = {}
    for run in runs:
        tasks.setdefault(run.task, []).append(run)
    groups = {task: grouped(tasks[task]) for task in sorted(tasks)}
    differing = (key for task in groups for key in groups[task][0].values)
    keys = dict.fromkeys(key for key in differing if key != "method")
    endings = Counter(key.rpartition(".")[2] for key in keys)
    short = {key: key if endings[end := key.rpartition(".")[2]] > 1 else end for key in keys}

    def label(run: RunData) -> str:
        values = (f"{short[key]} = {text_of(run.config[key])}" for key in keys if key in run.config)
        return ", ".join([text_of(run.config.get("method")), *values])

    names = {task: without_folder(task) for task in groups}
    return {
        names[task] if [*names.values()].count(names[task]) == 1 else task: {
            label(group.runs[0]): group.runs for group in groups[task]
        }
        for task in groups
    }


def without_folder(task: str) -> str:
    return Path(task).name if Path(task).is_absolute() else task


def as_csv(groups: list[Group]) -> bytes:
    names = sorted({name for group in groups for name in group.metrics})
    rows: list[list[object]] = [[*groups[0].values, *groups[0].figures, *names, "folders"]]
    for group in groups:
        cells = *group.values.values(), *group.figures.values(), *map(group.metrics.get, names)
        rows.append([*cells, " ".join(run.name for run in group.runs)])
    return _csv(rows)


def evaluations_as_csv(by_task: ByTask) -> bytes:
    columns = "iteration", "env_steps", "seconds"
    rows = (
        [run.name, task, label, run.config.get("seed"), *map(row.get, columns), row["eval_mean"]]
        for task, groups in by_task.items()
        for label, runs in groups.items()
        for run in runs
        for row in run.evaluations
    )
    return _csv([["run", "task", "group", "seed", *columns, "score"], *rows])


def _csv(rows: Iterable[Iterable[object]]) -> bytes:
    csv.writer(text := io.StringIO()).writerows(map(_cell, row) for row in rows)
    return text.getvalue().encode(errors="replace")


def _cell(value: object) -> object:
    """A spreadsheet would take some text for a formula."""
    if value is None or is_number(value):
        return value
    text = text_of(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
