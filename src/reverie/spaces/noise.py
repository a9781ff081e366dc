"""Noise on action vectors."""

import numpy as np

from reverie.core.arrays import Array
from reverie.spaces.actions import ActionLayout


def with_noise(
    layout: ActionLayout, vectors: Array, noise: float, random: np.random.Generator, mask: object
) -> Array:
    """`noise` is a range's deviation, or the chance that a choice or switch is random."""
    noisy = np.array(vectors, np.float32)
    allowed = np.ones(noisy.shape, bool) if mask is None else np.asarray(mask)
    for place, part in layout.split():
        rows, legal = noisy[:, place], allowed[:, place]
        if part.kind == "range":
            rows[:] = np.clip(random.normal(rows, noise), -1, 1)
        elif part.kind == "switch":
            rows[(random.random(rows.shape) < noise / 2) & legal] -= 1
            np.abs(rows, out=rows)
        else:
            edges = np.cumsum(part.groups)[:-1]
            for group, open_ in zip(np.hsplit(rows, edges), np.hsplit(legal, edges), strict=True):
                scores, drawn = (
                    random.random(group.shape) + open_,
                    random.random(len(group)) < noise,
                )
                group[drawn] = (scores == scores.max(axis=1, keepdims=True))[drawn]
    return noisy
