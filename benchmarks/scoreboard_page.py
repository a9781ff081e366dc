"""The scoreboard's tables in README.md and docs/results.md, and its figure."""

import json
import re
import tomllib
from pathlib import Path
from statistics import fmean

from matplotlib.figure import Figure

from reverie.reporting import charts
from reverie.reporting.figures import COLOURS

ROOT = Path(__file__).parents[1]
TASKS = tomllib.loads((ROOT / "benchmarks/scoreboard.toml").read_text())
RECORDS = ROOT / "benchmarks/scoreboard.jsonl"
HEADLINE_HEAD = ["Task", "Preset", "Score", "Seeds", "Real steps", "Minutes"]
HEADLINE_HEAD += ["Nearest published score, and how it differs"]
HEAD = [
    "Task",
    "`reverie train ...`",
    "Seeds",
    "Score of each seed",
    "Episodes",
    "Real steps",
    "Minutes x cores",
    "GB",
    "Random play",
    "Nearest published score, with its real steps",
    "`auto` picks",
]


def records() -> dict[tuple[str, int], dict]:
    lines = RECORDS.read_text().splitlines() if RECORDS.exists() else []
    return {(run["task"], run["seed"]): run for run in map(json.loads, lines)}


def runs_of(name: str) -> list[dict]:
    return [run for _, run in sorted(records().items()) if run["task"] == name]


def runs_by_task() -> dict[str, list[dict]]:
    return {name: runs for name in TASKS if (runs := runs_of(name))}


def preset_of(task: dict) -> str:
    return task["train"].split()[0]


def mean(runs: list[dict], key: str) -> float:
    return fmean(run[key] for run in runs)


def number(value: float, size: float) -> str:
    digits = 0 if size >= 200 else 1 if size > 2 else 2
    return f"{round(value, digits) + 0:,.{digits}f}"


def millions(steps: float) -> str:
    return f"{float(f'{steps / 1e6:.2g}'):g} M"


def seeds(runs: list[dict]) -> str:
    return ", ".join(str(run["seed"]) for run in runs)


def score(run: dict, size: float) -> str:
    if run["rates"]:
        return "wins {:.1%}, loses {:.1%}".format(*run["rates"][::2])
    if run.get("success") is not None:
        return f"{run['success']:.0%} success"
    spread = "" if run["std"] is None else f" ± {number(run['std'], size)}"
    first = f", {number(run['first'], size)} in the first" if "first" in run else ""
    return number(run["mean"], size) + spread + first


def _row(task: dict, runs: list[dict]) -> list[str]:
    size, published = abs(mean(runs, "mean")), task.get("published")
    return [
        task["kind"],
        f"`{task['train']}`",
        seeds(runs),
        "; ".join(score(run, size) for run in runs),
        f"{runs[0]['episodes']:,}",
        millions(mean(runs, "steps")),
        ", ".join(f"{run['minutes']:.1f} x {run['cores']}" for run in runs),
        f"{peak:.1f}" if (peak := max(run["gigabytes"] for run in runs)) else "",
        number(mean(runs, "random"), size),
        f"{published[0]:,g}: {published[1]}, {published[2]}" if published else "",
        runs[0]["auto"],
    ]


def _headline(by_task: dict[str, list[dict]]) -> list[str]:
    """One line for these tasks, in which each counts alike."""
    first = TASKS[next(iter(by_task))]
    ours, steps, minutes = (
        fmean(mean(runs, key) for runs in by_task.values()) for key in ("mean", "steps", "minutes")
    )
    published = fmean(TASKS[name]["published"][0] for name in by_task)
    source = f"{number(published, abs(ours))}: {first['published'][1]}"
    return [
        first["headline"],
        f"`{preset_of(first)}`",
        number(ours, abs(ours)),
        str(min(map(len, by_task.values()))),
        millions(steps),
        f"{minutes:.0f}",
        f"{source}. {first['caveat']}" if "caveat" in first else source,
    ]


def table(head: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [head, ["---"] * len(head), *rows])


def with_tables(page: Path, tables: dict[str, str]) -> str:
    """The page's text, with each table in place of the one that follows its mark."""
    text = page.read_text()
    for mark, new in tables.items():
        before, _, after = re.split(rf"(?<=<!-- {mark} -->\n\n)((?:\|.*\n)*)", text)
        text = before + new + after
    return text


def pages() -> dict[Path, str]:
    """The text that each page should have."""
    rows, headlines = [], {}
    for name, runs in runs_by_task().items():
        task = TASKS[name]
        rows.append(_row(task, runs))
        if "headline" in task:
            headlines.setdefault((task["headline"], preset_of(task)), {})[name] = runs
    readme, results = ROOT / "README.md", ROOT / "docs/results.md"
    headline = [*map(_headline, headlines.values())]
    return {
        readme: with_tables(readme, {"scoreboard": table(HEADLINE_HEAD, headline)}),
        results: with_tables(results, {"scoreboard": table(HEAD, rows)}),
    }


def _figure(by_task: dict[str, list[dict]]) -> bytes:
    drawn = [name for name in by_task if TASKS[name].keys() & {"published", "perfect"}]
    presets = [*dict.fromkeys(preset_of(TASKS[name]) for name in drawn)]
    with charts.styled():
        figure = Figure((7, 1.2 + 0.24 * len(drawn)), layout="constrained")
        axes, handles = figure.add_subplot(), {}
        for at, name in enumerate(drawn):
            task, runs, preset = TASKS[name], by_task[name], preset_of(TASKS[name])
            high = task["published"][0] if "published" in task else task["perfect"]
            shares = [(run["mean"] - run["random"]) / (high - run["random"]) for run in runs]
            style = {"color": COLOURS[presets.index(preset) % len(COLOURS)], "alpha": 0.75}
            marker = "osD^vP*X<>"[presets.index(preset) % 10]
            [handles[preset]] = axes.plot(shares, [at] * len(shares), marker, **style)
        names = [f"{name} *" if "perfect" in TASKS[name] else name for name in drawn]
        axes.set_yticks(range(len(drawn)), names)
        axes.axvline(1, color="0.4", linestyle=":")
        axes.grid(axis="y", color="0.92")
        axes.set(xlim=(0, None), ylim=(len(drawn) - 0.5, -0.5))
        axes.set_xlabel(
            "0 is random play, and 1 the nearest published score\n(*: the highest possible)"
        )
        figure.legend(handles.values(), handles, loc="outside upper center", ncols=4)
        return charts.saved(figure, "png")


def draw() -> None:
    (ROOT / "docs/images/scoreboard.png").write_bytes(_figure(runs_by_task()))
