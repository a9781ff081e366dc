"""Sorting by two objectives at once."""

import numpy as np

from reverie.core.arrays import Array


def fronts(ages: Array, scores: Array) -> Array:
    """Each member's Pareto front, from 0, where younger and higher-scoring are both better."""
    ranks = np.zeros(len(ages), int)
    newest: list[int] = []  # of each front, the last member seen, which is its youngest
    for member in np.lexsort((ages, -scores)).tolist():
        # Those seen before score at least as much, so they dominate unless older or identical.
        ranks[member] = next(
            (
                front
                for front, other in enumerate(newest)
                if ages[other] > ages[member]
                or (ages[other], scores[other]) == (ages[member], scores[member])
            ),
            len(newest),
        )
        newest[ranks[member] : ranks[member] + 1] = [member]
    return ranks
