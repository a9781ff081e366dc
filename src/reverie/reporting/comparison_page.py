"""The page that compares runs: a table and curves for each task, and a link to each run."""

import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

from markupsafe import Markup
from matplotlib.axes import Axes

from reverie.core.settings import is_number, text_of
from reverie.reporting import advice, charts, figures, markup
from reverie.reporting.aggregate import RESAMPLES, Aggregate, ByTask, baselines
from reverie.reporting.comparison import Group, grouped, without_folder
from reverie.reporting.markup import number, tag
from reverie.reporting.run_data import RunData

_MOST_PANELS = 12
_MOST_FOLDERS = 3
_LEADING_KEYS = 3


def page(groups: list[Group], by_task: ByTask, overall: Aggregate | None, home: Path) -> bytes:
    """The page's links are relative to `home`."""
    runs, styles = [run for group in groups for run in group.runs], figures.styles_for(by_task)
    introduction = (
        "A score is the sum of an episode's rewards, and higher is better. The tables give the "
        "mean ± the deviation over training seeds. The best evaluation chose the agent, so it "
        "flatters."
    )
    body = [tag("p", introduction)]
    if unfinished := sum(not run.final_eval for run in runs):
        body.insert(0, markup.warning(f"{unfinished} of these runs are unfinished."))
    if known := sum("source" in run.score for run in runs if run.score):
        text = (
            f"{known} of these runs had a budget of steps, so their scores are of episodes that "
            "they played anyway, and not of unseen ones. reverie eval gives a fair score."
        )
        body.append(markup.warning(text))
    for task, by_label in by_task.items():
        body += _task(task, by_label, styles, home)
    if overall:
        body += _across_tasks(overall)
    head = ["Run", "Method", "Environment", "Seed", "Score", "State"]
    body += [tag("h2", "Every run"), markup.table(head, (_row(run, home) for run in runs))]
    if not all(run.folder.report.exists() for run in runs):
        body.append(tag("p", "A run with no link has no report yet: reverie report makes one."))
    methods = sorted({text_of(run.config.get("method")) for run in runs})
    tasks = " and ".join(by_task) if len(by_task) <= 2 else f"{len(by_task)} environments"
    return markup.document(f"{len(runs)} runs of {', '.join(methods)} on {tasks}", *body)


def _task(
    task: str, by_label: Mapping[str, Sequence[RunData]], styles: figures.Styles, home: Path
) -> Iterator[Markup]:
    runs = [run for group in by_label.values() for run in group]
    random, threshold = baselines(runs)

    def curves(across: str, axes: Axes) -> None:
        figures.draw_task(by_label, styles, across, axes)
        charts.references(axes, random, threshold)

    floor = "was not measured" if random is None else f"scores {number(random)}"
    mark = f"The threshold at which it counts as solved is {number(threshold)}."
    if threshold is None:
        mark = "No threshold is known at which it counts as solved."
    yield tag("h2", task)
    yield tag("p", f"Random play {floor}. {mark}")
    yield _table(groups := grouped(runs), home)
    drawn = [
        charts.chart(f"Score by {unit.lower()}", functools.partial(curves, across), unit.lower())
        for across, (*_, unit) in figures.AXES.items()
    ]
    caption = (
        "A thick line is the mean over seeds, in its 95% interval, and thin lines are the seeds. "
        "Training scores include exploration, so they may be below those of the table."
    )
    yield charts.together(drawn, caption)
    yield from _trends(groups)


def _link(run: RunData, home: Path) -> Markup:
    if not run.folder.report.exists():
        return tag("span", run.name)
    path = Path(os.path.relpath(run.folder.report.resolve(), home.resolve()))
    return tag("a", run.name, href=quote(os.fsencode(path.as_posix())))


def _row(run: RunData, home: Path) -> list[object]:
    state = "finished" if run.final_eval else "unfinished"
    return [
        _link(run, home),
        run.config.get("method"),
        without_folder(run.task),
        run.config.get("seed"),
        number(run.score["mean"] if run.score else None),
        ", ".join([f"{state} at iteration {run.last['iteration']}", *advice.findings(run)]),
    ]


def _across_tasks(overall: Aggregate) -> list[Markup]:
    estimates = ([label, *map(number, values)] for label, values in overall.estimates.items())
    references = ([task, *map(number, ends)] for task, ends in overall.references.items())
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


def _table(groups: list[Group], home: Path) -> Markup:
    """Many keys go last, so that the scores stay in sight."""
    keys = [key for key in groups[0].values if key != "method"]

    def line(method: object, values: list[str], cells: list[str]) -> list[object]:
        return [method, *(values + cells if len(keys) <= _LEADING_KEYS else cells + values)]

    head = line("Method", keys, ["Score", "Runs", "Best evaluation", "Steps", "Minutes", "Reports"])
    rows = []
    for group in groups:
        values = [text_of(group.values[key]) for key in keys]
        rows.append(line(group.runs[0].config.get("method"), values, _cells(group, home)))
    return markup.table(head, rows)


def _cells(group: Group, home: Path) -> list[str]:
    found, spread = group.figures, ""
    if found["ci95"] is not None:
        spread = f" ± {number(found['std'])} ({markup.interval(found['score'], found['ci95'])})"
    flag = f" ({found['unfinished']} unfinished)" if found["unfinished"] else ""
    links = [tag("div", _link(run, home)) for run in group.runs[:_MOST_FOLDERS]]
    return [
        number(found["score"]) + spread,
        f"{found['runs']}{flag}",
        *map(number, (found["best_check"], found["env_steps"], round(found["seconds"] / 60, 1))),
        tag("div", *links, "…" if len(group.runs) > _MOST_FOLDERS else ""),
    ]


def _trends(groups: list[Group]) -> list[Markup]:
    """If one number alone differs, chart the score and the environment's metrics against it."""
    keys = list(groups[0].values)
    if len(keys) != 1 or not all(is_number(group.values[keys[0]]) for group in groups):
        return []
    rows = [
        group.metrics | {"score": group.figures["score"], "": group.values[keys[0]]}
        for group in groups
        if group.figures["scored"]
    ]
    names = list(dict.fromkeys(["score", *(name for row in rows for name in row if name)]))
    names = [name for name in names if len({row.get(name) for row in rows}) > 1]
    drawings = {
        name: functools.partial(charts.curve, rows=rows, across="", name=name, marker="o")
        for name in names[:_MOST_PANELS]
    }
    return [charts.panels(drawings, keys[0], "Means over training seeds.")] if drawings else []
