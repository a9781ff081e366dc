"""Many runs in one table: a row for each combination of the keys that differ, over its seeds."""

import functools
import statistics
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from reverie.evaluation.scores import half_width
from reverie.methods.common.config import RunConfig
from reverie.reporting import charts, markup, tables
from reverie.reporting.aggregate import RESAMPLES, Aggregate, ByTask
from reverie.reporting.markup import number, tag
from reverie.reporting.run_data import RunData
from reverie.reporting.tables import is_number, text_of
from reverie.rollouts.metrics import averaged, averaged_info, with_bars

_IGNORED = {"seed"} | RunConfig.FREE_ON_RESUME - RunConfig.BUDGET
_MOST_PANELS = 12


@dataclass(frozen=True)
class Group:
    values: dict[str, Any]
    runs: list[RunData]

    @property
    def label(self) -> str:
        """Its values, or its first run's name where those would not fit in a legend."""
        text = ", ".join(
            f"{key.rpartition('.')[2]} = {text_of(own)}" for key, own in self.values.items()
        )
        return text if charts.printable(text) == text else self.runs[0].name

    @functools.cached_property
    def figures(self) -> dict[str, Any]:
        """Only a fair score counts: that of a finished run, on unseen seeds."""
        finals = [run.final_eval["score"] for run in self.runs if "score" in run.final_eval]
        scores = [final_eval["mean"] for final_eval in finals]
        bests = [run.best_eval for run in self.runs if run.best_eval is not None]
        return {
            "runs": len(self.runs),
            "unfinished": sum(not run.final_eval for run in self.runs),
            "scored": len(scores),
            "score": statistics.fmean(scores) if scores else None,
            "ci95": half_width(scores),
            "episodes": sum(final_eval["episodes"] for final_eval in finals),
            "best_check": statistics.fmean(bests) if bests else None,
            "env_steps": statistics.fmean(run.last["env_steps"] for run in self.runs),
            "seconds": statistics.fmean(run.last["seconds"] for run in self.runs),
            "std": float(np.std(scores, ddof=1)) if len(scores) > 1 else None,
        }

    @functools.cached_property
    def metrics(self) -> dict[str, float]:
        """Those of the last step, and then NAME/sum and the others over the episode."""
        scores = [run.final_eval["score"] for run in self.runs if "score" in run.final_eval]
        info, _ = with_bars(averaged_info([own["info"] for own in scores if "info" in own]))
        return with_bars(averaged([run.metrics for run in self.runs]))[0] | {
            f"{name}/{key}": own[key] for name, own in info.items() for key in own if key != "last"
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
        return [(own, "") if is_number(own) else (0, text_of(own)) for own in group.values.values()]

    return sorted(groups.values(), key=order)


def by_task(runs: list[RunData]) -> ByTask:
    """A label has the method, and the keys that differ within a task. It holds across tasks."""
    tasks: dict[str, list[RunData]] = {}
    for run in runs:
        name = str(run.config.get("env.id") or run.config.get("data"))
        tasks.setdefault(name, []).append(run)
    groups = {task: grouped(own) for task, own in sorted(tasks.items())}
    keys = dict.fromkeys(key for own in groups.values() for key in own[0].values if key != "method")
    endings = Counter(key.rpartition(".")[2] for key in keys)
    short = {key: key if endings[end := key.rpartition(".")[2]] > 1 else end for key in keys}

    def label(run: RunData) -> str:
        values = (f"{short[key]} = {text_of(run.config[key])}" for key in keys if key in run.config)
        return ", ".join([text_of(run.config.get("method")), *values])

    names = {task: _without_folder(task) for task in groups}
    return {
        names[task] if [*names.values()].count(names[task]) == 1 else task: {
            label(group.runs[0]): group.runs for group in own
        }
        for task, own in groups.items()
    }


def _without_folder(task: str) -> str:
    return Path(task).name if Path(task).is_absolute() else task


def as_csv(groups: list[Group]) -> bytes:
    names = sorted({name for group in groups for name in group.metrics})
    rows: list[list[object]] = [[*groups[0].values, *groups[0].figures, *names, "folders"]]
    for group in groups:
        own = *group.values.values(), *group.figures.values(), *map(group.metrics.get, names)
        rows.append([*own, " ".join(run.name for run in group.runs)])
    return tables.as_csv(rows)


def page(groups: list[Group], overall: Aggregate | None) -> bytes:
    runs = [run for group in groups for run in group.runs]
    body = [
        tag(
            "p",
            "Scores are on unseen episodes: the mean ± the deviation over training seeds. "
            "The best evaluation chose the agent, so it flatters.",
        ),
        _table(groups),
        *(_across_tasks(overall) if overall else ()),
    ]
    if unfinished := sum(not run.final_eval for run in runs):
        body.insert(0, tag("p", f"{unfinished} of these runs are unfinished.", class_="warning"))

    def curves(axes: Axes) -> None:
        for at, group in enumerate(groups):
            for run in group.runs:
                name = "eval_mean" if run.best_eval is not None else "score"
                label = group.label if run is group.runs[0] else None
                charts.curve(
                    axes,
                    run.evaluations or run.rows,
                    "env_steps",
                    name,
                    color=f"C{at % 10}",
                    label=label,
                )

    caption = "A line for each run: its evaluations, or else its training scores."
    body += [
        tag("h2", "Curves"),
        charts.panels({"Score": curves}, "steps", caption),
        *_trends(groups),
    ]
    each = (
        (
            run.name,
            run.config.get("seed"),
            number(run.final_eval["score"]["mean"] if "score" in run.final_eval else None),
            f"{'un' * (not run.final_eval)}finished at iteration {run.last['iteration']}",
        )
        for run in runs
    )
    body += [tag("h2", "Every run"), markup.table(["Run", "Seed", "Score", "State"], each)]
    return markup.document(f"{len(runs)} runs", *body)


def _across_tasks(overall: Aggregate) -> list[markup.Markup]:
    estimates = ([label, *map(number, own)] for label, own in overall.estimates.items())
    references = ([task, *map(number, own)] for task, own in overall.references.items())
    return [
        tag("h2", "Across tasks"),
        tag(
            "p",
            "The interquartile mean (IQM) of the runs' normalised scores. Its interval is from "
            f"{RESAMPLES:,} resamplings of each task's runs, and is too narrow with few seeds.",
        ),
        markup.table(["Settings", "IQM", "95% interval from", "to"], estimates),
        markup.table(["Task", "Score that counts as 0", "as 1"], references),
    ]


def _table(groups: list[Group]) -> markup.Markup:
    """Many keys go last, so that the scores stay in sight."""
    keys = list(groups[0].values)
    lines = [(keys, ["Score", "Runs", "Best evaluation", "Steps", "Minutes", "Folders"])]
    lines += [([*map(text_of, group.values.values())], _cells(group)) for group in groups]
    head, *rows = (own + cells if len(keys) <= 3 else cells + own for own, cells in lines)
    return markup.table(head, rows)


def _cells(group: Group) -> list[str]:
    figures = group.figures
    interval = ""
    if figures["ci95"] is not None:
        interval = (
            f" ± {number(figures['std'])} ({markup.interval(figures['score'], figures['ci95'])})"
        )
    flag = f" ({figures['unfinished']} unfinished)" if figures["unfinished"] else ""
    return [
        number(figures["score"]) + interval,
        f"{figures['runs']}{flag}",
        *map(
            number, (figures["best_check"], figures["env_steps"], round(figures["seconds"] / 60, 1))
        ),
        ", ".join(run.name for run in group.runs[:3]) + ", …" * (len(group.runs) > 3),
    ]


def _trends(groups: list[Group]) -> list[markup.Markup]:
    """If one number alone differs: the score and the environment's metrics against it."""
    keys = list(groups[0].values)
    if len(keys) != 1 or not all(is_number(group.values[keys[0]]) for group in groups):
        return []
    rows = [
        group.metrics | {"score": group.figures["score"], "": group.values[keys[0]]}
        for group in groups
        if group.figures["scored"]
    ]
    names = [
        name
        for name in dict.fromkeys(["score", *(name for row in rows for name in row if name)])
        if len({row.get(name) for row in rows}) > 1
    ]
    drawings = {
        name: functools.partial(charts.curve, rows=rows, across="", name=name, marker="o")
        for name in names[:_MOST_PANELS]
    }
    return [charts.panels(drawings, keys[0], "Means over training seeds.")] if drawings else []
