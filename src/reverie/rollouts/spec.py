"""What a rollout job is given, and what it returns."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from reverie.agents.policy import PolicyBundle
from reverie.core.arrays import Array, Tree
from reverie.envs.factory import EnvFactory, Keywords
from reverie.envs.vector.info_totals import InfoSummary
from reverie.nets import normalisation
from reverie.nets.normalisation import RunningMeanStd
from reverie.storage.episodes import Shard

Statistics = dict[str, RunningMeanStd]
"""Of each part of the observation."""

Central = Literal["state", "observations"] | None
"""What is recorded as the column `state`: the environment's, or all its agents' numbers."""

Members = Tree
"""The parameters that differ between episodes, with a row for each. Or a list of functions, each of
which makes one episode's on the worker."""


@dataclass(frozen=True)
class RolloutSpec:
    """What all the jobs of one `map` share."""

    factory: EnvFactory
    bundle: PolicyBundle
    patience: int = 0
    cap: int | None = None
    record: bool = False
    measure: bool = False
    central: Central = None


class EpisodeJob(NamedTuple):
    seeds: Array
    members: Members
    keywords: Sequence[Keywords] = ()
    allowance: float = math.inf  # the most steps that it may take, in all its attempts


class EpisodeResult(NamedTuple):
    score: float  # in a team, the sum of its agents' returns
    steps: int
    metrics: dict[str, float]
    info: InfoSummary


class RolloutResult(NamedTuple):
    returns: Array
    steps: Array
    metrics: list[dict[str, float]]
    shards: list[Shard]
    statistics: Statistics
    info: Sequence[InfoSummary] = ()
    cut: bool = False  # the allowance of steps ran out before some episode did


def result_of(
    episodes: Sequence[EpisodeResult], shards: list[Shard], statistics: Statistics | None = None
) -> RolloutResult:
    return RolloutResult(
        np.array([episode.score for episode in episodes]),
        np.array([episode.steps for episode in episodes], int),
        [episode.metrics for episode in episodes],
        shards,
        statistics or {},
        [episode.info for episode in episodes],
    )


def merged_statistics(first: Statistics, second: Statistics) -> Statistics:
    return first | {
        part: normalisation.merged(first[part], added) if part in first else added
        for part, added in second.items()
    }


def joined(parts: Sequence[RolloutResult]) -> RolloutResult:
    return RolloutResult(
        np.concatenate([part.returns for part in parts]),
        np.concatenate([part.steps for part in parts]),
        [metrics for part in parts for metrics in part.metrics],
        [shard for part in parts for shard in part.shards],
        functools.reduce(merged_statistics, (part.statistics for part in parts)),
        [info for part in parts for info in part.info],
        any(part.cut for part in parts),
    )
