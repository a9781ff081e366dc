"""One figure across tasks: the interquartile mean, as in Agarwal and others' rliable (2021)."""

import statistics
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy
from pydantic import FiniteFloat, TypeAdapter

from reverie.core.arrays import Array
from reverie.core.errors import InputError
from reverie.reporting.run_data import RunData
from reverie.storage import files

RESAMPLES = 50_000
_AT_ONCE = 1000

ByTask = Mapping[str, Mapping[str, Sequence[RunData]]]  # and then by the label of their settings
References = Mapping[str, tuple[float, float]]  # the scores that count as 0 and as 1


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


class Aggregate(NamedTuple):
    estimates: dict[str, Estimate]
    references: References


def interquartile_mean(by_task: Sequence[Array]) -> Estimate:
    """Of all runs. For its 95% interval, each task's runs are resampled among themselves."""
    random, means = np.random.default_rng(0), []
    for _ in range(RESAMPLES // _AT_ONCE):
        drawn = np.hstack([random.choice(own, (_AT_ONCE, len(own))) for own in by_task])
        means.append(scipy.stats.trim_mean(drawn, 0.25, axis=1))
    low, high = np.percentile(means, [2.5, 97.5])
    return Estimate(float(scipy.stats.trim_mean(np.concatenate(by_task), 0.25)), low, high)


def read_references(path: Path) -> References:
    try:
        found = tomllib.loads(files.read_text(path))
        pairs = TypeAdapter(dict[str, list[FiniteFloat]]).validate_python(found, strict=True)
        references = {task: (low, high) for task, (low, high) in pairs.items()}
    except (OSError, *files.MALFORMED) as error:
        raise InputError(
            f'{path} must have a line such as "Pendulum-v1" = [-1200, -150] for each task: '
            f"{str(error)[:300]}"
        ) from None
    for task in [task for task, (low, high) in references.items() if low >= high]:
        raise InputError(f"In {path}, the first score of {task} must be below the second.")
    return references


def across_tasks(by_task: ByTask, given: References | None = None) -> Aggregate | None:
    """Over the tasks on which every setting has a score, if there are two."""
    labels = dict.fromkeys(label for own in by_task.values() for label in own)
    scored = {
        task: {
            label: [run for run in own.get(label, ()) if "score" in run.final_eval]
            for label in labels
        }
        for task, own in by_task.items()
    }
    references: dict[str, tuple[float, float]] = {}
    for task, own in scored.items():
        if given is not None and task not in given:
            raise InputError(f'--references has no line for this task. Add "{task}" = [low, high].')
        has_random = any("random" in run.final_eval for runs in own.values() for run in runs)
        if all(own.values()) and (given or has_random):
            low, high = given[task] if given else _measured([*own.values()])
            references |= {task: (low, high)} if high > low else {}
    if len(references) < 2:
        return None

    def normalised(task: str, label: str) -> Array:
        low, high = references[task]
        scores = np.array([run.final_eval["score"]["mean"] for run in scored[task][label]])
        return (scores - low) / (high - low)

    return Aggregate(
        {own: interquartile_mean([normalised(task, own) for task in references]) for own in labels},
        references,
    )


def _measured(groups: Sequence[Sequence[RunData]]) -> tuple[float, float]:
    """Random play, and the environment's threshold or else the best run."""
    finals = [run.final_eval for runs in groups for run in runs]
    low, threshold = (
        statistics.fmean(own["random"]["mean"] for own in finals if "random" in own),
        finals[0]["threshold"],
    )
    best = max(own["score"]["mean"] for own in finals)
    return low, threshold if threshold is not None and threshold > low else best
