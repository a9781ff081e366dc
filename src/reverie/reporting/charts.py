"""The charts of a page, as SVG."""

import contextlib
import io
import itertools
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from reverie.core.arrays import Array
from reverie.reporting import markup
from reverie.reporting.markup import tag
from reverie.storage.logs import Row

Draw = Callable[[Axes], object]  # onto a panel's axes

_MOST_POINTS = 400
_MOST_NAMED = 12
_SIZE = 4.2, 2.7  # inches, without the legend
_LEGEND_LETTERS = 56  # that fit in one of its rows
_STYLE: Any = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "svg.hashsalt": "reverie",
    "font.size": 10,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """Set the style, and hush warnings of missing letters, since a browser draws SVG's text."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        yield


def saved(figure: Figure, kind: str) -> bytes:
    """The figure's file. It has no date, so that the same runs give the same bytes."""
    omitted = {"svg": ("Date", "Creator"), "pdf": ("CreationDate",)}.get(kind, ())
    figure.savefig(file := io.BytesIO(), format=kind, dpi=200, metadata=dict.fromkeys(omitted))
    return file.getvalue()


def panels(drawings: Mapping[str, Draw], across: str, caption: str) -> Markup:
    """A chart for each title. `across` labels their horizontal axes."""
    return together([chart(title, draw, across) for title, draw in drawings.items()], caption)


def together(drawn: Sequence[Markup], caption: str) -> Markup:
    """A figure with as many of these charts side by side as fit."""
    kind = "charts many" if len(drawn) > 4 else "charts"
    return tag("figure", tag("div", *drawn, class_=kind), tag("figcaption", caption))


def chart(title: str, draw: Draw, across: str) -> Markup:
    """A chart as wide as a phone, so that its text can be read there."""
    with styled():
        figure = Figure(_SIZE, layout="constrained")
        axes = figure.add_subplot(title=printable(title), xlabel=printable(across))
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        draw(axes)
        if axes.get_xlim()[1] > 10_000:
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        handles, labels = axes.get_legend_handles_labels()
        if names := [printable(label) for label in labels[:_MOST_NAMED]]:
            beside = max(_LEGEND_LETTERS // (max(map(len, names)) + 7), 1)
            figure.legend(handles[: len(names)], names, loc="outside lower center", ncols=beside)
            figure.set_figheight(_SIZE[1] + 0.21 * math.ceil(len(names) / beside))
        return markup.image(saved(figure, "svg"), "image/svg+xml", title)


def references(axes: Axes, random: float | None, threshold: float | None) -> None:
    """Draw the scores that a curve is to be judged by."""
    for score, label, dashes in (random, "random play", "--"), (threshold, "threshold", ":"):
        if score is not None:
            axes.axhline(score, color="grey", linestyle=dashes, linewidth=1, label=label)


def printable(text: str, most: int = 48) -> str:
    """SVG cannot hold control characters, and a long name would leave no room for the chart."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    return text if len(text) <= most else f"{text[: most - 28]}…{text[-27:]}"


def thinned(points: Array, most: int) -> Array:
    """The points, averaged in groups if there are too many."""
    if len(points) <= most:
        return points
    return np.array([part.mean(axis=0) for part in np.array_split(points, most)])


def curve(axes: Axes, rows: Sequence[Row], across: str, name: str, **style: Any) -> None:
    points = np.array([(row[across], row[name]) for row in rows if name in row], float)
    if len(points):
        style.setdefault("marker", "." if len(points) < 30 else "")
        axes.plot(*thinned(points, _MOST_POINTS).T, **style)


def curve_by_stage(axes: Axes, rows: Sequence[Row], across: str, name: str, **style: Any) -> None:
    """No line joins two stages, unless each has only one point."""
    rows = [row for row in rows if name in row]
    stages = [list(stage) for _, stage in itertools.groupby(rows, lambda row: row["stage"])]
    for stage in stages if len(stages) < len(rows) else [rows]:
        curve(axes, stage, across, name, **{"color": "C0"} | style)
        style.pop("label", None)
