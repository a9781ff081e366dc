"""What a shark observes, and what a fish makes of what it sees."""

import math
from typing import Any

from reverie.core.arrays import Array
from reverie.simulators.aquarium.geometry import next_nearest, offset, scaled, wall, wrapped
from reverie.simulators.compiling import cached

TURN_AWAY, RANDOM, BOID = range(3)
NEAREST = 1e-6  # the least scaled distance in a repulsion, so that an overlap does not attract

_SAFE_DISTANCE = 10.0
_OPPOSITE = math.cos(math.pi - 0.1)


@cached
def observe(rules: Any, sharks: Array, fish: Array, agent: int, row: Array) -> None:
    shark = sharks[agent]
    row[:] = 0
    row[0] = shark.heading / math.pi
    row[1] = shark.meals > (shark.children + 1) * rules.meals_per_birth
    at = 2
    if rules.see_stuns:
        row[2], at = shark.stunned > 0, 3
    for rank in range(rules.wall_slots):
        seen, distance, x, y = wall(rules, shark, rules.shark_view, rank)
        if seen:
            row[at], row[at + 1] = max(distance, -1.0), 1.0 if x < 0 else y / 2
        at += 2
    at = _fill(rules, shark, sharks, agent, rules.shark_slots, row, at)
    _fill(rules, shark, fish, -1, rules.fish_slots, row, at)


@cached
def _fill(
    rules: Any, shark: Any, animals: Array, skip: int, slots: int, row: Array, at: int
) -> int:
    stride, found, square = 3 + rules.see_stuns, -1, -1.0
    for place in range(at, at + slots * stride, stride):
        found, square = next_nearest(rules, shark, animals, skip, rules.shark_view, found, square)
        if found < 0:
            break
        dx, dy = offset(rules, shark, animals[found])
        row[place] = min(max(scaled(rules, rules.shark_view, math.sqrt(square)), -1.0), 1.0)
        row[place + 1] = math.atan2(dy, dx) / math.pi
        row[place + 2] = animals[found].heading / math.pi
        if rules.see_stuns:
            row[place + 3] = animals[found].stunned > 0
    return at + slots * stride


@cached
def _towards(rules: Any, fish: Any, other: Any, square: float) -> tuple[complex, float]:
    """The unit vector to another animal, and its scaled distance."""
    (dx, dy), distance = offset(rules, fish, other), math.sqrt(square)
    way = complex(dx / distance, dy / distance) if distance > 0 else 1 + 0j
    return way, max(scaled(rules, rules.fish_view, distance), NEAREST)


@cached
def _from_wall(rules: Any, fish: Any, rank: int) -> complex:
    seen, distance, x, y = wall(rules, fish, rules.fish_view, rank)
    return complex(x, y) * (-seen / max(distance, NEAREST))


@cached
def steer(rules: Any, sharks: Array, school: Array, index: int) -> None:
    """Set the thrust, the turn and the wish to breed of a turn-away fish or a boid."""
    fish, view = school[index], rules.fish_view
    ready = fish.age > (fish.children + 1) * rules.breed_after
    heeded = max(rules.fish_flee, 2 * rules.fish_sidestep)
    share = (1.0, 0.5, 0.33)[heeded - 1]
    flight = third = first_way = first_push = 0j
    safe, found, square = True, -1, -1.0
    for rank in range(min(rules.shark_slots, 3 if fish.kind == BOID else heeded)):
        found, square = next_nearest(rules, fish, sharks, -1, view, found, square)
        if found < 0:
            break
        way, distance = _towards(rules, fish, sharks[found], square)
        push = way * (-1 / distance)
        flight += share * push * (rank < heeded)
        if rank == 0:
            safe, first_way, first_push = distance > _SAFE_DISTANCE / view, way, push
        elif rank == 2:
            third = push
        elif rules.fish_sidestep and heeded == 2 and (way / first_way).real < _OPPOSITE:
            flight += 1j * first_push

    crowding = alignment = cohesion = 0j
    neighbours, found, square = 0, -1, -1.0
    while neighbours < (rules.fish_slots if fish.kind == BOID else min(rules.fish_slots, 1)):
        found, square = next_nearest(rules, fish, school, index, view, found, square)
        if found < 0:
            break
        way, distance = _towards(rules, fish, school[found], square)
        crowding -= way * (1 / distance)
        cohesion += way
        neighbours += 1
        if fish.kind == BOID:
            alignment += complex(math.cos(school[found].heading), math.sin(school[found].heading))

    nearest_wall, second_wall = _from_wall(rules, fish, 0), _from_wall(rules, fish, 1)
    if fish.kind == BOID and neighbours:
        if rules.compatibility:  # the original reads the third shark's slot
            flight, safe = third, third == 0
        target = 0.03 * crowding + (0.2 * alignment + 0.6 * cohesion) / neighbours
        target += flight + nearest_wall + second_wall
        fish.thrust = min(1.0, abs(target))
    else:
        target = complex(math.cos(fish.heading), math.sin(fish.heading)) + flight
        target += 0.5 * crowding + 0.5 * nearest_wall + 0.3 * second_wall
        fish.thrust = 1.0
    angle = math.atan2(target.imag, target.real)
    fish.turn = wrapped(angle - fish.heading) / math.pi if angle else 0.0
    fish.asks = ready and safe
