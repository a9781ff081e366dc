"""Learning curves for a paper: a panel for each task, and a colour for each setting."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from reverie.core.arrays import Array
from reverie.reporting import charts
from reverie.reporting.aggregate import Aggregate, ByTask, labels_of
from reverie.reporting.run_data import RunData

AXES = {"steps": ("env_steps", 1, "Real steps"), "time": ("seconds", 60, "Minutes")}
# Okabe and Ito's, without their yellow, which is too faint on white.
COLOURS = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"
_DASHES = "-", "--", "-.", ":"
_POINTS, _RESAMPLES = 60, 2000
_PANEL = 3.3, 2.6  # inches


Styles = dict[str, dict[str, Any]]  # of each setting's line, by its label


def styles_for(by_task: ByTask) -> Styles:
    return {
        label: {"color": COLOURS[at % len(COLOURS)], "linestyle": _DASHES[at % len(_DASHES)]}
        for at, label in enumerate(labels_of(by_task))
    }


def learning_curves(by_task: ByTask, overall: Aggregate | None, across: str, kind: str) -> bytes:
    styles = styles_for(by_task)
    labels = [charts.printable(label) for label in styles]
    count = len(by_task) + bool(overall)
    columns = 2 if count == 4 else min(count, 3)
    rows, width = math.ceil(count / columns), max(_PANEL[0] * columns, 5)
    beside = max(int(width / (0.7 + 0.085 * max(map(len, labels)))), 1)
    with charts.styled():
        height = _PANEL[1] * rows + 0.25 * math.ceil(len(labels) / beside)
        figure = Figure((width, height + 0.5 if count == 1 else height), layout="constrained")
        for place, (task, groups) in enumerate(by_task.items(), 1):
            axes = figure.add_subplot(rows, columns, place)
            axes.set_title(charts.printable(task, 38))
            draw_task(groups, styles, across, axes)
            axes.set_xlabel(AXES[across][2])
            axes.xaxis.set_major_locator(MaxNLocator(4))
            if axes.get_xlim()[1] >= 1000:
                axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            axes.grid(color="0.92")
        if overall:
            _draw_overall(figure.add_subplot(rows, columns, count), overall, styles)
        lines = [Line2D([], [], **style) for style in styles.values()]
        figure.legend(lines, labels, loc="outside lower center", ncols=min(beside, len(labels)))
        return charts.saved(figure, kind)


def draw_task(
    groups: Mapping[str, Sequence[RunData]], styles: Styles, across: str, axes: Axes
) -> None:
    """Draw evaluations, or training scores if a run has too few of those for a curve."""
    runs = [run for group in groups.values() for run in group]
    trains = any(len(run.evaluations) < 2 and _has_scores(run) for run in runs)
    for label, group in groups.items():
        curves = [_points(run, across, trains and _has_scores(run)) for run in group]
        _draw(axes, curves, styles[label] | {"label": label})
    axes.set_ylabel("Training score" if trains else "Score")
    axes.set_xlim(left=0)


def _has_scores(run: RunData) -> bool:
    return any("score" in row for row in run.rows)


def _points(run: RunData, across: str, trains: bool) -> Array:
    """The curve's points, of shape (points, 2)."""
    column, unit, _ = AXES[across]
    rows, name = (run.rows, "score") if trains else (run.evaluations, "eval_mean")
    points = np.array([(row[column] / unit, row[name]) for row in rows if name in row])
    return (charts.thinned(points, _POINTS) if trains else points).reshape(-1, 2)


def mean_curve(curves: Sequence[Array]) -> tuple[Array, Array, Array]:
    """The places that all the seeds have reached, the mean there, and its bootstrap interval."""
    first, last = max(curve[0, 0] for curve in curves), min(curve[-1, 0] for curve in curves)
    places = np.unique(np.concatenate([curve[:, 0] for curve in curves]))
    places = places[(places >= first) & (places <= last)]
    if len(places) > 4 * _POINTS:
        places = np.linspace(first, last, 4 * _POINTS)
    scores = np.array([np.interp(places, *curve.T) for curve in curves])
    count = len(curves)
    weights = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    return places, scores.mean(axis=0), np.percentile(weights @ scores / count, [2.5, 97.5], axis=0)


def _draw(axes: Axes, curves: list[Array], style: dict[str, Any]) -> None:
    if not (curves := [curve for curve in curves if len(curve)]):
        return
    places, mean, interval = mean_curve(curves)
    for curve in curves if len(curves) > 1 else ():
        marker = "." if len(places) < 2 else ""
        axes.plot(*curve.T, color=style["color"], linewidth=0.5, alpha=0.4, marker=marker)
    axes.fill_between(places, *interval, color=style["color"], alpha=0.18, linewidth=0)
    axes.plot(places, mean, marker="o" if len(places) == 1 else "", **style)


def _draw_overall(axes: Axes, overall: Aggregate, styles: Styles) -> None:
    for at, (label, (value, low, high)) in enumerate(overall.estimates.items()):
        axes.plot([low, high], [at, at], color=styles[label]["color"], linewidth=7, alpha=0.4)
        axes.plot(value, at, "o", color=styles[label]["color"])
        name = charts.printable(label, 36)
        axes.annotate(name, (0.02, at - 0.22), xycoords=("axes fraction", "data"), fontsize=8)
    axes.set(yticks=[], ylim=(len(overall.estimates) - 0.5, -0.7), xlabel="Normalised score")
    axes.set_title(f"Interquartile mean of {len(overall.references)} tasks")
    axes.spines["left"].set_visible(False)
