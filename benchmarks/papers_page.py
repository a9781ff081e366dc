"""The tables of docs/papers.md. As a script, it rewrites those and the scoreboard's."""

import json
import tomllib

import scoreboard_page
from scipy import stats
from scoreboard_page import ROOT, TASKS, mean, number, runs_of, table, with_tables

PAGE, PROJECTIONS = ROOT / "docs/papers.md", ROOT / "benchmarks/projections.json"
PAPERS = {
    name: TASKS.get(name, {}) | row
    for name, row in tomllib.loads((ROOT / "benchmarks/papers.toml").read_text()).items()
}
STAGES = "collect", "vision", "memory", "controller"


def projections() -> dict[str, dict]:
    return json.loads(PROJECTIONS.read_text()) if PROJECTIONS.exists() else {}


def _ours(runs: list[dict]) -> list[str]:
    size = abs(mean(runs, "mean"))
    return [
        f"**{number(mean(runs, 'mean'), size)}**",
        scoreboard_page.seeds(runs),
        "; ".join(scoreboard_page.score(run, size) for run in runs),
        f"{runs[0]['episodes']:,}",
        scoreboard_page.millions(mean(runs, "steps")),
        f"{sum(run['minutes'] * run['cores'] for run in runs) / len(runs):.1f}",
    ]


def _figure(row: dict, runs: list[dict]) -> list[str]:
    name, key = (row["baseline"]["name"], "baseline") if "baseline" in row else ("Random", "random")
    trivial = f"{name}: {number(mean(runs, key), abs(mean(runs, 'mean')))}"
    task = f"{row['measures']}, by `{row['train']}`"
    return [row["program"], task, row["paper"], *_ours(runs), row["cost"], trivial]


def _difference(runs: list[dict], first: list[dict]) -> str:
    """Welch's interval, in which a training seed is one sample."""
    if runs == first or min(len(runs), len(first)) < 2:
        return ""
    means = ([run["mean"] for run in side] for side in (runs, first))
    low, high = stats.ttest_ind(*means, equal_var=False).confidence_interval(0.95)
    return f"{(low + high) / 2:+.0f} ({low:+.0f} to {high:+.0f})"


def _projection(preset: str, minutes: float, hours: dict[str, float]) -> list[str]:
    stages = (f"{hours[stage]:,.1f}" for stage in STAGES)
    return [f"`{preset}`", str(minutes), *stages, f"**{sum(hours.values()):,.0f}**"]


def tables() -> dict[str, str]:
    """By the mark that each follows. Rows that have no run are left out."""
    done = {name: (row, runs) for name, row in PAPERS.items() if (runs := runs_of(name))}
    ours = ["Ours", "Seeds", "Each seed", "Episodes", "Real steps", "Core-minutes"]
    head = ["Program", "Figure", "The paper's", *ours, "The paper's cost", "A trivial baseline"]
    figures = [(row, runs) for row, runs in done.values() if "program" in row]
    found = {
        "figures": table(head, [_figure(*figure) for figure in figures]),
        "differences": table(
            ["Preset", "What differs from the paper"],
            [[f"`{row['train']}`", row["differs"]] for row, _ in figures],
        ),
    }
    for mark in dict.fromkeys(row["comparison"] for row in PAPERS.values() if "comparison" in row):
        sides = [(row, runs) for row, runs in done.values() if row.get("comparison") == mark]
        found[mark] = table(
            ["Variant", "Score", *ours[1:], "Difference from the first, and its 95% interval"],
            [[row["name"], *_ours(runs), _difference(runs, sides[0][1])] for row, runs in sides],
        )
    found["projections"] = table(
        ["Preset", "Minutes of the short run", *(f"`{stage}`" for stage in STAGES), "In all"],
        [_projection(preset, **run) for preset, run in projections().items()],
    )
    return found


def pages() -> dict:
    """The text that each page should have. The scoreboard shares some of the runs."""
    return scoreboard_page.pages() | {PAGE: with_tables(PAGE, tables())}


def write() -> None:
    for page, text in pages().items():
        page.write_text(text)
    scoreboard_page.draw()


if __name__ == "__main__":
    write()
