"""Animals, and where they are from each other."""

import math
from typing import Any

import numpy as np

from reverie.core.arrays import Array
from reverie.simulators.compiling import cached

ANIMAL = np.dtype(
    [(name, np.float64) for name in ("x", "y", "vx", "vy", "heading", "thrust", "turn")]
    + [
        (name, np.int64)
        for name in ("alive", "kind", "age", "children", "meals", "stunned", "asks")
    ]
)
CONTACT = 2.0


@cached
def wrapped(angle: float) -> float:
    return angle - math.tau * math.floor((angle + math.pi) / math.tau)


@cached
def offset(rules: Any, origin: Any, other: Any) -> tuple[float, float]:
    """The shortest way from one animal to another."""
    dx, dy = other.x - origin.x, other.y - origin.y
    if rules.torus:
        size, half = rules.size, rules.size / 2
        dx += size * ((dx < -half) - (dx > half))
        dy += size * ((dy < -half) - (dy > half))
    return dx, dy


@cached
def squared_distance(rules: Any, origin: Any, other: Any) -> float:
    dx, dy = offset(rules, origin, other)
    return dx * dx + dy * dy


@cached
def next_nearest(
    rules: Any, origin: Any, animals: Array, skip: int, view: float, last: int, last_square: float
) -> tuple[int, float]:
    """The nearest animal in view after `last`, and its squared distance. -1 if there is none."""
    best, best_square = -1, view * view
    for at in range(len(animals)):
        if animals[at].alive and at != skip:
            square = squared_distance(rules, origin, animals[at])
            later = square > last_square or (square == last_square and at > last)
            if later and square < best_square:
                best, best_square = at, square
    return best, best_square


@cached
def scaled(rules: Any, view: float, distance: float) -> float:
    """0 on contact, and 1 at the edge of sight."""
    margin = CONTACT if rules.collisions else 0.0
    return (distance - margin) / (min(view, math.sqrt(2) * rules.size) - margin)


@cached
def wall(rules: Any, animal: Any, view: float, rank: int) -> tuple[bool, float, float, float]:
    """The wall of that rank by distance: whether it is seen, how far it is, and the way to it."""
    if rules.torus or rank >= rules.wall_slots:
        return False, 0.0, 0.0, 0.0
    size = rules.size
    across, up = min(animal.x, size - animal.x), min(animal.y, size - animal.y)
    sideways = (across <= up) == (rank == 0 or rank == 3)
    distance, place = (across, animal.x) if sideways else (up, animal.y)
    way = 1.0 if place > size / 2 else -1.0
    if rank >= 2:
        distance, way = size - distance, -way
    reach = min(view, size / 2 if rules.wall_slots >= 2 else size)
    return distance < view, (distance - 1) / (reach - 1), way * sideways, way * (not sideways)
