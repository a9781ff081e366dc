"""What a run has seen, as a set of observations of which no two are alike."""

import math
from dataclasses import dataclass
from typing import Self, TypedDict

import numpy as np

from reverie.core.arrays import Array
from reverie.nets.normalisation import RunningMeanStd, Scale, merged, moments_of
from reverie.spaces.goal_places import GoalPlaces
from reverie.spaces.observations import ObservationCodec
from reverie.storage import episodes
from reverie.storage.episodes import Shard

_MOST_PIXELS = 1024  # numbers, to which an image is shrunk
_MOST_STATES, _LOOKED_AT = 256, 64
_FIRST_RADIUS = 0.25  # the root mean square difference of distinct states, in deviations
_GROWTH, _LATELY = 1.05, 0.3  # of their number, and the last share of the run in which it is due


@dataclass(frozen=True)
class Features:
    """An observation as one row. A desired goal and the last actions are no part of the state."""

    columns: Array  # of the vector
    image: tuple[int, int, int] | None

    @classmethod
    def of(cls, codec: ObservationCodec) -> Self:
        goals, columns = GoalPlaces.of(codec), np.arange(codec.observed_size)
        return cls(np.delete(columns, goals.desired) if goals else columns, codec.image_shape)

    def rows(self, shard: Shard, rows: Array) -> Array:
        seen = episodes.observations(shard, rows, self.image)
        parts = [seen["vector"][:, self.columns]] if "vector" in seen else []
        if self.image:
            side = math.ceil(math.sqrt(math.prod(self.image) / _MOST_PIXELS))
            pixels = seen["image"]
            for axis in 1, 2:
                edges = np.arange(0, pixels.shape[axis], side)
                pixels = np.add.reduceat(pixels, edges, axis, np.float32)
            parts.append(pixels.reshape(len(rows), -1))
        return np.hstack(parts)


class Coverage(TypedDict):
    statistics: RunningMeanStd
    bounds: Array  # (2, features)
    states: Array  # (up to _MOST_STATES, features)
    radius: float  # which grows whenever they would be more
    count: int  # of all that were distinct when they were found
    decisions: int
    grown: list[int]  # the last two, when the count had last grown


def scale_of(coverage: Coverage) -> Scale:
    """A feature that seldom changes, such as a cell of a grid, does not drown the others."""
    statistics, (low, high) = coverage["statistics"], coverage["bounds"]
    std = np.maximum(np.sqrt(statistics["variance"]), (high - low) / 5)
    std = np.where(std > 1e-6 * (1 + np.abs(statistics["mean"])), std, 1)
    return Scale(mean=statistics["mean"].astype(np.float32), std=std.astype(np.float32))


def is_growing(coverage: Coverage) -> bool:
    return coverage["grown"][1] >= (1 - _LATELY) * coverage["decisions"]


def extended(before: Coverage | None, features: Features, shard: Shard) -> tuple[Coverage, Array]:
    """The coverage with this shard, and the states that are new in it."""
    count = int(shard["lengths"].sum())
    seen = features.rows(shard, np.linspace(0, count - 1, min(count, 4 * _LOOKED_AT)).astype(int))
    moments, ends = moments_of(seen), np.vstack([seen, before["bounds"]]) if before else seen
    after = Coverage(
        statistics=merged(before["statistics"], moments) if before else moments,
        bounds=np.array([ends.min(axis=0), ends.max(axis=0)]),
        states=before["states"] if before else seen[:0],
        radius=before["radius"] if before else _FIRST_RADIUS,
        count=before["count"] if before else 0,
        decisions=(before["decisions"] if before else 0) + count - len(shard["lengths"]),
        grown=before["grown"] if before else [0, 0],
    )
    known = len(after["states"])
    states = _distinct(
        after, np.vstack([after["states"], seen[:: -(-len(seen) // _LOOKED_AT)]]), known
    )
    after["states"], after["count"] = states, after["count"] + len(states) - known
    while len(after["states"]) > _MOST_STATES:
        after["radius"] *= 1.1
        after["states"] = _distinct(after, after["states"], 0)
    if after["count"] >= _GROWTH * after["grown"][0]:
        after["grown"] = [after["count"], after["decisions"]]
    return after, states[known:]


def _distinct(coverage: Coverage, rows: Array, known: int) -> Array:
    """The first `known` rows, and each later one that is unlike all that are kept before it."""
    scale, varying = scale_of(coverage), int(np.count_nonzero(np.ptp(coverage["bounds"], axis=0)))
    points = (rows - scale["mean"]) / scale["std"]
    alike = squared_distances(points[known:], points) <= coverage["radius"] ** 2 * max(varying, 1)
    kept = np.arange(len(rows)) < known
    for at, row in enumerate(alike, known):
        kept[at] = not row[kept].any()
    return rows[kept]


def squared_distances(first: Array, second: Array) -> Array:
    lengths = np.square(first).sum(axis=1)[:, None] + np.square(second).sum(axis=1)
    return np.maximum(lengths - 2 * first @ second.T, 0)
