"""The scoreboard's table and figure in docs/results.md."""

import re
import statistics
from pathlib import Path

from matplotlib.figure import Figure

from reverie.reporting import charts
from reverie.reporting.figures import COLOURS

DOCS = Path(__file__).parents[1] / "docs"
HEAD = [
    "Task",
    "`reverie train ...`",
    "Score of each training seed",
    "Episodes",
    "Real steps",
    "Minutes x cores",
    "GB",
    "Random play",
    "Nearest published score, with its real steps",
    "`auto` picks",
]


def _number(value: float, size: float) -> str:
    return f"{round(value, digits := 0 if size >= 200 else 1 if size > 2 else 2) + 0:,.{digits}f}"


def _row(task: dict, runs: list[dict]) -> list[str]:
    def mean(key: str) -> float:
        return statistics.fmean(own[key] for own in runs)

    size, published = abs(mean("mean")), task.get("published")
    scores = [
        "wins {:.1%}, loses {:.1%}".format(*own["rates"][::2])
        if own["rates"]
        else f"{_number(own['mean'], size)} ± {_number(own['std'], size)}"
        for own in runs
    ]
    return [
        task["kind"],
        f"`{task['train']}`",
        "; ".join(scores),
        f"{runs[0]['episodes']:,}",
        f"{mean('steps') / 1e6:.2g} M",
        ", ".join(f"{own['minutes']:.1f} x {own['cores']}" for own in runs),
        f"{max(own['gigabytes'] for own in runs):.1f}",
        _number(mean("random"), size),
        f"{published[0]:,g}: {published[1]}, {published[2]}" if published else "",
        runs[0]["auto"],
    ]


def _figure(tasks: dict, runs: dict[str, list[dict]]) -> bytes:
    drawn = [name for name in runs if tasks[name].keys() & {"published", "perfect"}]
    presets = [*dict.fromkeys(tasks[name]["train"].split()[0] for name in drawn)]
    with charts.styled():
        figure = Figure((7, 1.2 + 0.24 * len(drawn)), layout="constrained")
        axes, handles = figure.add_subplot(), {}
        for at, name in enumerate(drawn):
            task, preset = tasks[name], tasks[name]["train"].split()[0]
            high = task["published"][0] if "published" in task else task["perfect"]
            shares = [(own["mean"] - own["random"]) / (high - own["random"]) for own in runs[name]]
            style = {"color": COLOURS[presets.index(preset) % len(COLOURS)], "alpha": 0.75}
            marker = "osD^vP*"[presets.index(preset) % 7]
            [handles[preset]] = axes.plot(shares, [at] * len(shares), marker, **style)
        names = [name + " *" * ("perfect" in tasks[name]) for name in drawn]
        axes.set_yticks(range(len(drawn)), names)
        axes.axvline(1, color="0.4", linestyle=":")
        axes.grid(axis="y", color="0.92")
        axes.set(xlim=(0, None), ylim=(len(drawn) - 0.5, -0.5))
        axes.set_xlabel(
            "0 is random play, and 1 the nearest published score (*: the highest possible)"
        )
        figure.legend(handles.values(), handles, loc="outside upper center", ncols=len(handles))
        return charts.saved(figure, "png")


def write(tasks: dict, records: dict[tuple[str, int], dict]) -> None:
    runs = {name: [records[key] for key in sorted(records) if key[0] == name] for name in tasks}
    runs = {name: own for name, own in runs.items() if own}
    rows = [HEAD, ["---"] * len(HEAD), *(_row(tasks[name], own) for name, own in runs.items())]
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    page = DOCS / "results.md"
    place = re.compile(r"(?<=<!-- scoreboard -->\n\n)(\|.*\n)*")
    page.write_text(place.sub(lambda _: table, page.read_text(), count=1))
    (DOCS / "scoreboard.png").write_bytes(_figure(tasks, runs))
