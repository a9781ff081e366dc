"""Charts."""

import contextlib
import io
import itertools
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from reverie.reporting import markup
from reverie.reporting.markup import Markup
from reverie.storage.logs import Row

Draw = Callable[[Axes], object]  # onto a panel's axes

_MOST_POINTS = 400
_MOST_NAMED = 12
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
    """It is silent about letters that Matplotlib's font lacks, as a browser draws SVG's text."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        yield


def saved(figure: Figure, kind: str) -> bytes:
    """With no date, so that the same runs give the same file."""
    omitted = {"svg": ("Date", "Creator"), "pdf": ("CreationDate",)}.get(kind, ())
    figure.savefig(file := io.BytesIO(), format=kind, dpi=200, metadata=dict.fromkeys(omitted))
    return file.getvalue()


def panels(drawings: Mapping[str, Draw], across: str, caption: str) -> Markup:
    """A panel for each title. `across` labels their horizontal axes."""
    columns = min(len(drawings), 3)
    rows = math.ceil(len(drawings) / columns)
    with styled():
        height = 3.6 if len(drawings) == 1 else 2.2 * rows + 0.4
        figure = Figure((10, height), layout="constrained")
        for place, (title, draw) in enumerate(drawings.items(), 1):
            axes = figure.add_subplot(rows, columns, place, title=printable(title))
            axes.xaxis.set_major_locator(MaxNLocator(12 // columns + 1))
            draw(axes)
            if axes.get_xlim()[1] > 10_000:
                axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            if place > len(drawings) - columns:
                axes.set_xlabel(printable(across))
        handles, labels = figure.axes[0].get_legend_handles_labels()
        if labels:
            names = map(printable, labels[:_MOST_NAMED])
            figure.legend(handles[:_MOST_NAMED], list(names), loc="outside right upper")
        return markup.figure(saved(figure, "svg"), "image/svg+xml", caption)


def printable(text: str, most: int = 48) -> str:
    """SVG cannot hold control characters, and a long name would leave no room for the chart."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    return text if len(text) <= most else f"{text[: most - 28]}…{text[-27:]}"


def curve(axes: Axes, rows: Sequence[Row], across: str, name: str, **style: Any) -> None:
    """A long run's points are averaged in groups."""
    points = np.array([(row[across], row[name]) for row in rows if name in row], float)
    if len(points) > _MOST_POINTS:
        points = np.array([part.mean(axis=0) for part in np.array_split(points, _MOST_POINTS)])
    if len(points):
        style.setdefault("marker", "." if len(points) < 30 else "")
        axes.plot(*points.T, **style)


def curve_by_stage(axes: Axes, rows: Sequence[Row], across: str, name: str, **style: Any) -> None:
    """No line joins two stages, unless each has only one point."""
    rows = [row for row in rows if name in row]
    stages = [list(own) for _, own in itertools.groupby(rows, lambda row: row["stage"])]
    for own in stages if len(stages) < len(rows) else [rows]:
        curve(axes, own, across, name, **{"color": "C0"} | style)
        style.pop("label", None)
