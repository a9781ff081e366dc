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
    """All runs count alike. For the 95% interval, each task's runs are resampled on their own."""
    random, means = np.random.default_rng(0), []
    for _ in range(RESAMPLES // _AT_ONCE):
        drawn = np.hstack([random.choice(scores, (_AT_ONCE, len(scores))) for scores in by_task])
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
    for task, (low, high) in references.items():
        if low >= high:
            raise InputError(f"In {path}, the first score of {task} must be below the second.")
    return references


def labels_of(by_task: ByTask) -> list[str]:
    return list(dict.fromkeys(label for groups in by_task.values() for label in groups))


def across_tasks(by_task: ByTask, given: References | None = None) -> Aggregate | None:
    """The aggregate of the tasks on which every setting has a score, if there are two or more."""
    labels, references = labels_of(by_task), {}
    normalised: dict[str, list[Array]] = {label: [] for label in labels}
    for task, groups in by_task.items():
        if given is not None and task not in given:
            raise InputError(f'--references has no line for this task. Add "{task}" = [low, high].')
        finals = ([run.score for run in groups.get(label, ())] for label in labels)
        scores = [[final["mean"] for final in group if final] for group in finals]
        scored = [run for runs in groups.values() for run in runs if run.score]
        random, threshold = baselines(scored)
        if not all(scores):
            continue
        if given:
            low, high = given[task]
        elif random is not None:
            best = max(map(max, scores))
            low, high = random, threshold if threshold is not None and threshold > random else best
        else:
            continue
        if high > low:
            references[task] = low, high
            for label, values in zip(labels, scores, strict=True):
                normalised[label].append((np.array(values) - low) / (high - low))
    if len(references) < 2:
        return None
    return Aggregate({label: interquartile_mean(normalised[label]) for label in labels}, references)


def baselines(runs: Sequence[RunData]) -> tuple[float | None, float | None]:
    """The mean score of random play, and the environment's threshold, where they are known."""
    randoms = [run.random_score for run in runs if run.random_score is not None]
    thresholds = (run.final_eval.get("threshold") for run in runs)
    threshold = next((value for value in thresholds if value is not None), None)
    return statistics.fmean(randoms) if randoms else None, threshold
