"""Many runs in one table: a row for each combination of the keys that differ, over its seeds."""

import csv
import functools
import io
import json
import statistics
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from reverie.evaluation.scores import half_width
from reverie.methods.common.config import RunConfig
from reverie.reporting import charts, markup
from reverie.reporting.markup import number, tag
from reverie.reporting.run_data import RunData
from reverie.rollouts.metrics import averaged, with_bars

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
            f"{key.rpartition('.')[2]} = {_text(own)}" for key, own in self.values.items()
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
        return with_bars(averaged([run.metrics for run in self.runs]))[0]


def grouped(runs: list[RunData]) -> list[Group]:
    """Between methods, only the keys that they share are shown, but all tell groups apart."""
    keys = dict.fromkeys(
        key for run in runs for key in run.config if key.split(".")[0] not in _IGNORED
    )
    differing = [key for key in keys if len({_text(run.config.get(key)) for run in runs}) > 1]
    methods = {run.config.get("method") for run in runs}

    def varies_within_a_method(key: str) -> bool:
        pairs = {(run.config.get("method"), _text(run.config.get(key))) for run in runs}
        return len(pairs) > len(methods)

    shown = [key for key in differing if key in ("method", "env.id") or varies_within_a_method(key)]
    groups: dict[str, Group] = {}
    for run in runs:
        values = {key: run.config.get(key) for key in shown}
        groups.setdefault(_text(values), Group(values, [])).runs.append(run)

    def order(group: Group) -> list[tuple[float, str]]:
        return [(own, "") if _is_number(own) else (0, _text(own)) for own in group.values.values()]

    return sorted(groups.values(), key=order)


def _text(value: object) -> str:
    return (
        value
        if isinstance(value, str)
        else "unset"
        if value is None
        else json.dumps(value, default=str)
    )


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def as_csv(groups: list[Group]) -> bytes:
    def cell(value: object) -> object:
        """A spreadsheet would take some text for a formula."""
        if value is None or _is_number(value):
            return value
        text = _text(value)
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text

    names = sorted({name for group in groups for name in group.metrics})
    writer = csv.writer(text := io.StringIO())
    writer.writerow(map(cell, [*groups[0].values, *groups[0].figures, *names, "folders"]))
    for group in groups:
        own = *group.values.values(), *group.figures.values(), *map(group.metrics.get, names)
        writer.writerow(map(cell, [*own, " ".join(run.name for run in group.runs)]))
    return text.getvalue().encode(errors="replace")


def page(groups: list[Group]) -> bytes:
    runs = [run for group in groups for run in group.runs]
    body = [
        tag(
            "p",
            "Scores are on unseen episodes: the mean ± the deviation over training seeds. "
            "The best evaluation chose the agent, so it flatters.",
        ),
        _table(groups),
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


def _table(groups: list[Group]) -> markup.Markup:
    """Many keys go last, so that the scores stay in sight."""
    keys = list(groups[0].values)
    lines = [(keys, ["Score", "Runs", "Best evaluation", "Steps", "Minutes", "Folders"])]
    lines += [([*map(_text, group.values.values())], _cells(group)) for group in groups]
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
    if len(keys) != 1 or not all(_is_number(group.values[keys[0]]) for group in groups):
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
