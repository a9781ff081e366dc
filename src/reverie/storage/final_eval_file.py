"""What a finished run's last evaluation found, from which its report is built."""

import json
from typing import TypedDict

from reverie.storage import files, versions
from reverie.storage.run_folder import RunFolder

VIDEOS = "agent.mp4", "dream.mp4"
_NAME = "verdict.json"


class Scores(TypedDict):
    """The part of an `Evaluation` that reports use."""

    mean: float
    std: float
    ci95: float | None
    episodes: int
    metrics: dict[str, float]


class FinalEval(TypedDict, total=False):
    subject: dict[str, str]  # the agent's hash, and the settings of the report
    iteration: int
    env_steps: int  # with those of the last evaluation, which no row of the metrics logs
    score: Scores
    random: dict[str, float]
    threshold: float | None
    beliefs: dict[str, list[float]]
    truth: list[tuple[int, str]]


def read(folder: RunFolder) -> FinalEval:
    """Empty if there is none, or it is damaged: it can be made again."""
    path = folder.report_files / _NAME
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return versions.FINAL_EVAL.upgraded(content, versions.FINAL_EVAL.check(content, path), path)


def write(folder: RunFolder, content: FinalEval) -> None:
    text = json.dumps({**content, **versions.FINAL_EVAL.stamp()}, sort_keys=True)
    files.write_atomically(folder.report_files / _NAME, text.encode())
