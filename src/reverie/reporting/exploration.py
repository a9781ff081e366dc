"""The part of a report that shows what a run covered while it looked for a reward."""

import contextlib
import csv
from collections.abc import Iterator

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes

from reverie.core.arrays import Array
from reverie.reporting import charts
from reverie.reporting.markup import tag
from reverie.reporting.run_data import RunData
from reverie.storage import files


def section(run: RunData) -> Iterator[Markup]:
    rows = [row for row in run.rows if {"distinct_states", "reward_met"} <= row.keys()]
    if len(rows) < 2:
        return
    met = next((row["env_steps"] for row in rows if row["reward_met"]), None)

    def counts(axes: Axes) -> None:
        charts.curve(axes, rows, "env_steps", "distinct_states")
        if met is not None:
            axes.axvline(met, color="grey", linestyle=":", label="first reward")

    drawn = [charts.chart("Distinct states", counts, "real steps")]
    caption = "No reward was met." if met is None else f"The first reward came by step {met:,}."
    names, table = _states(run)
    if len(table):
        iterations, taken = np.array([(row["iteration"], row["env_steps"]) for row in rows]).T
        steps, spans = np.interp(table[:, 0], iterations, taken), np.ptp(table, axis=0)
        growth = spans / (np.ptp(table[steps == steps[0]], axis=0) + 0.01 * spans + 1e-30)
        across, *up = sorted(1 + np.argsort(-growth[1:], kind="stable")[:2])

        def points(axes: Axes) -> None:
            dots = axes.scatter(table[:, across], table[:, up[0]] if up else steps, 10, steps)
            axes.set_ylabel(charts.printable(names[up[0]]) if up else "real steps")
            axes.figure.colorbar(dots, label="found at step")

        drawn.append(charts.chart("Where it has been", points, names[across]))
        caption += " The axes are the numbers whose range grew most. coverage.csv has them all."
    yield tag("h2", "Exploration")
    yield charts.together(drawn, caption)


def _states(run: RunData) -> tuple[list[str], Array]:
    """The names and the rows of coverage.csv, which begin with the iteration."""
    lacking = OSError, csv.Error, StopIteration, *files.MALFORMED
    path = run.folder.path / "coverage.csv"
    with contextlib.suppress(*lacking), path.open(encoding="utf-8-sig") as file:
        names = next(csv.reader(file))
        table = np.array(run.newest("coverage", *names, most=None)).reshape(-1, len(names))
        return names, table[np.isfinite(table).all(axis=1) & (len(names) > 1)]
    return [], np.zeros((0, 0))
