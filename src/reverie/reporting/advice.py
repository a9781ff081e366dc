"""Whether a run is worth continuing, and the command that does it."""

import itertools
import math
import shlex
from collections.abc import Mapping

import numpy as np
from markupsafe import Markup

from reverie.core.settings import is_number
from reverie.envs.factory import CALLABLE
from reverie.reporting.markup import tag
from reverie.reporting.run_data import RunData

_SHARE_OF_GAIN = 0.05
_OPTIONS = "iterations", "minutes"


def is_rising(run: RunData) -> bool:
    """Whether the scores' last quarter beats the one before by its standard error and 5% of gains.

    The scores are the evaluations, or if those are few, the training scores of the last stage.
    """
    scores = [row["eval_mean"] for row in run.evaluations]
    if len(scores) < 4 and (scored := [row for row in run.rows if "score" in row]):
        training = [row["score"] for row in scored if row["stage"] == scored[-1]["stage"]]
        scores = max(scores, training, key=len)
    if len(scores) < 2:
        return False
    size = max(len(scores) // 4, 1)
    first, before, last = scores[:size], scores[-2 * size : -size], scores[-size:]
    # From step to step, so that a steady rise does not count as noise.
    noise = np.std(np.diff([*before, *last])) / math.sqrt(size)
    gain, whole = np.mean(last) - np.mean(before), np.mean(last) - np.mean(first)
    return bool(whole > 0 and gain > max(noise, _SHARE_OF_GAIN * whole))


def findings(run: RunData) -> list[str]:
    """What speaks for more training, each as the end of "The score is ..."."""
    found = ["still rising"] if is_rising(run) else []
    if score := run.score:
        threshold, random = run.final_eval.get("threshold"), run.random_score
        if threshold is not None and score["mean"] < threshold:
            found.append("short of the threshold")
        elif threshold is None and random is not None and score["mean"] <= random:
            found.append("no better than random play")
    return found


def section(run: RunData) -> list[Markup]:
    if not run.final_eval:
        last = run.last
        text = f"Unfinished: at iteration {last['iteration']} ({last['stage']})."
        return [_box(f"{text} If it has stopped, this continues it:", command(run, {}))]
    if not (found := findings(run)):
        return []
    text = f"The score is {' and '.join(found)}. This continues the run, to twice its length:"
    budget, target = _doubled(run), run.config.get("target")
    if is_number(target) and any(row["eval_mean"] >= target for row in run.evaluations):
        budget["target"] = None  # it would stop the run at once
    return [_box(text, command(run, budget))]


def _box(text: str, line: str) -> Markup:
    return tag("div", tag("p", text), tag("pre", line), class_="advice")


def _doubled(run: RunData) -> dict[str, int | None]:
    """Twice the budget, in the same unit. Steps will not do if the last iteration took none."""
    last, spent = run.last, [0, *(row["env_steps"] for row in run.rows)][-2:]
    if is_number(run.config.get("steps")) and spent[0] < spent[-1]:
        return {"steps": 2 * max(run.config["steps"], last["env_steps"])}
    if is_number(run.config.get("minutes")):
        return {"minutes": int(last["seconds"] / 30) + 1}
    return {"iterations": 2 * max(last["iteration"], 1)}


def command(run: RunData, budget: Mapping[str, int | None]) -> str:
    """The command that continues the run from any folder. Only Python can name a callable."""
    folder = str(run.folder.path.resolve())
    if str(run.config.get("env.id")).startswith(CALLABLE):
        settings = f", settings={budget}" if budget else ""
        return f"reverie.train({folder!r}, env=THE_SAME_CALLABLE{settings})"
    options = (
        [f"--{key}", str(value)] if key in _OPTIONS else ["--set", f"{key}={value or 'none'}"]
        for key, value in budget.items()
    )
    return shlex.join(["reverie", "train", folder, *itertools.chain(*options)])
