"""Trains the rows of papers.toml, prints them beside the papers' figures, and writes their page.

Runs are kept and continued as the scoreboard's are. Each preset with a paper's own sizes also goes
through all its stages on a short schedule, from which the cost of the whole is projected.
"""

import json
from pathlib import Path

import papers_page
import scoreboard
from papers_page import PAPERS, PROJECTIONS, projections

import reverie
from reverie.training import request

PRESETS = "carracing-paper", "doom-paper"
SHORT = {"collect": 2, "vision": 3, "memory": 3, "controller": 2}  # iterations


def project(preset: str, home: Path) -> None:
    """A stage's last iteration has nothing to compile, and stands for all of them."""
    whole = request.resolve(preset, None, {}, fresh=True).config
    settings = {f"{stage}.iterations": count for stage, count in SHORT.items()}
    # The last generation is followed by an evaluation, so one more is run than is timed.
    settings |= {"iterations": sum(SHORT.values()) + 1, "controller.episodes": 1}
    settings |= {"eval.episodes": 4, "eval.every": 1000, "report.page": False}
    rows = reverie.train(preset, out=home / preset, settings=settings, workers=1).metrics
    hours, last = {}, -1
    for stage, count in SHORT.items():
        last += count
        repeats = getattr(whole, stage).iterations[0]
        repeats *= whole.controller.episodes[0] if stage == "controller" else 1
        hours[stage] = round(
            (rows[last]["seconds"] - rows[last - 1]["seconds"]) * repeats / 3600, 2
        )
    measured = {preset: {"minutes": round(rows[-1]["seconds"] / 60, 1), "hours": hours}}
    PROJECTIONS.write_text(json.dumps(projections() | measured, indent=1, sort_keys=True) + "\n")


def main() -> None:
    given, engine = scoreboard.options(__doc__, [*PAPERS, *PRESETS])
    scoreboard.run_all([name for name in given.only if name in PAPERS], given, engine)
    for preset in set(PRESETS) & set(given.only):
        project(preset, given.out)
    print(*papers_page.tables().values(), sep="\n")
    if not given.no_table:
        papers_page.write()


if __name__ == "__main__":
    main()
