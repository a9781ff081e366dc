"""What a finished run's last evaluation found, from which its report is built."""

import json
from typing import Literal, NotRequired

from pydantic import TypeAdapter
from typing_extensions import TypedDict  # pydantic takes no other before Python 3.12

from reverie.storage import files, versions
from reverie.storage.run_folder import RunFolder

VIDEOS = "agent.mp4", "dream.mp4"
_NAME = "verdict.json"
_TOGETHER = ("score", "threshold"), ("beliefs", "truth")

Source = Literal["evaluation", "training", "unfinished"]
"""Where a score came from, if not unseen episodes: those that chose the agent, or training's."""


class Scores(TypedDict):
    """The part of an `Evaluation` that reports use."""

    mean: float
    std: float
    ci95: float | None
    episodes: int
    metrics: dict[str, float]
    info: NotRequired[dict[str, dict[str, float]]]
    source: NotRequired[Source]  # absent for unseen episodes
    cut_off: NotRequired[int]
    win_rate: NotRequired[float]
    draw_rate: NotRequired[float]
    loss_rate: NotRequired[float]
    violations: NotRequired[dict[str, dict[str, float]]]


class Difference(TypedDict):
    mean: float  # the baseline's
    difference: float  # the agent's less that, paired by seed
    ci95: float | None


class Comparison(Difference):
    name: str
    episodes: int
    info: dict[str, Difference]  # of each number's sum over an episode


class Estimated(TypedDict):
    """The return of an episode like the logged ones, from the logs alone."""

    mean: float
    low: float
    high: float
    logged_mean: float
    covered: bool
    reason: str  # why it is not


class RandomScore(TypedDict):
    mean: float
    episodes: int


class ModelError(TypedDict):
    name: str
    error: float
    baseline: float
    guess: str  # what the baseline predicts


class Returns(TypedDict):
    imagined: float
    real: float
    flatters: bool
    points: list[tuple[float, float]]  # some of them, as (imagined, real)


class ModelEval(TypedDict):
    episodes: int
    errors: list[ModelError]
    horizon: int
    returns: NotRequired[Returns]


class FinalEval(TypedDict, total=False):
    subject: dict[str, str]  # the agent's hash, and the settings of the report
    iteration: int
    env_steps: int  # all the run's real steps
    score: Scores
    random: RandomScore
    baseline: Comparison
    estimate: Estimated
    threshold: float | None
    model: ModelEval
    beliefs: dict[str, list[float]]
    truth: list[tuple[int, str]]


def read(folder: RunFolder) -> FinalEval:
    """Returns nothing if the file is missing or damaged, since it can be made again."""
    path = folder.report_files / _NAME

    def parse(content: FinalEval) -> FinalEval:
        content = versions.FINAL_EVAL.read(content, path)
        TypeAdapter(FinalEval).validate_json(json.dumps(content), strict=True)
        whole = all(first not in content or second in content for first, second in _TOGETHER)
        return content if whole else {}

    return files.read_json(path, parse) or {}


def write(folder: RunFolder, content: FinalEval) -> None:
    text = json.dumps({**content, **versions.FINAL_EVAL.stamp()}, sort_keys=True)
    files.write_atomically(folder.report_files / _NAME, text.encode())
