"""The compiled step. Living fish lie at the start of their row; a shark keeps its place."""

import math
from typing import Any

import numpy as np

from reverie.core.arrays import Array
from reverie.simulators.aquarium import senses
from reverie.simulators.aquarium.geometry import CONTACT, offset, squared_distance, wrapped
from reverie.simulators.aquarium.rules import EVERYONE, GRADED_ZONE, ZONE
from reverie.simulators.compiling import cached

_COUNTS = "time fish sharks seated eaten starved cooperative fully_cooperative stuns"
WORLD = np.dtype([("random", np.uint64)] + [(name, np.int64) for name in _COUNTS.split()])

_MEAL = 10.0
_BOUNCE = 0.2
_BACKWARDS = 0.01  # what is left of a shark's thrust and turn when it reverses


@cached
def _uniform(world: Any) -> float:
    """SplitMix64, so that a world's random state is one number."""
    world.random += np.uint64(0x9E3779B97F4A7C15)
    bits = world.random
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


@cached
def _spawn(animal: Any, kind: int, x: float, y: float, heading: float) -> None:
    animal.x, animal.y, animal.vx, animal.vy, animal.heading = x, y, 0.0, 0.0, wrapped(heading)
    animal.alive, animal.kind, animal.age, animal.children = 1, kind, 0, 0
    animal.meals, animal.stunned, animal.asks, animal.thrust, animal.turn = 0, 0, 0, 0.0, 0.0


@cached
def _scatter(rules: Any, world: Any, animal: Any, kind: int) -> None:
    x, y = rules.size * _uniform(world), rules.size * _uniform(world)
    _spawn(animal, kind, x, y, math.tau * _uniform(world))


@cached
def populate(all_rules: Array, worlds: Array, all_sharks: Array, all_fish: Array, at: int) -> None:
    """The world and its rows must be zeros, apart from its random state."""
    rules, world, sharks, fish = all_rules[at], worlds[at], all_sharks[at], all_fish[at]
    kinds = (
        (senses.RANDOM, rules.random_fish),
        (senses.TURN_AWAY, rules.fish),
        (senses.BOID, rules.boids),
    )
    for kind, count in kinds:
        for _ in range(count):
            _scatter(rules, world, fish[world.fish], kind)
            world.fish += 1
    for agent in range(rules.sharks):
        _scatter(rules, world, sharks[agent], 0)
    world.sharks = world.seated = rules.sharks
    _collide(rules, world, fish, False)
    _collide(rules, world, sharks, False)


@cached
def _move(rules: Any, animal: Any, acceleration: float, friction: float, turning: float) -> None:
    thrust = min(max(animal.thrust * acceleration / friction, -acceleration), acceleration)
    animal.heading = wrapped(animal.heading + min(max(math.pi * animal.turn, -turning), turning))
    animal.vx = (animal.vx + thrust * math.cos(animal.heading)) * (1 - friction)
    animal.vy = (animal.vy + thrust * math.sin(animal.heading)) * (1 - friction)
    animal.x, animal.vx = _bounded(rules, animal.x + animal.vx, animal.vx)
    animal.y, animal.vy = _bounded(rules, animal.y + animal.vy, animal.vy)


@cached
def _bounded(rules: Any, place: float, speed: float) -> tuple[float, float]:
    if rules.torus:
        return rules.size if place < 0 else 0.0 if place > rules.size else place, speed
    if place < 1 or place > rules.size - 1:
        return 1.001 if place < 1 else rules.size - 1.001, -_BOUNCE * speed
    return place, speed


@cached
def _collide(rules: Any, world: Any, animals: Array, stunning: bool) -> None:
    for first in range(len(animals)):
        one = animals[first]
        for second in range(first + 1, len(animals) if one.alive else 0):
            other = animals[second]
            dx, dy = offset(rules, other, one)
            if not other.alive or dx * dx + dy * dy >= CONTACT**2:
                continue
            distance = math.hypot(dx, dy)
            x, y = (dx / distance, dy / distance) if distance > 0 else (1.0, 0.0)
            if stunning:
                _ram(rules, world, other, one, math.atan2(y, x))
                _ram(rules, world, one, other, math.atan2(-y, -x))
            closing = (other.vx - one.vx) * x + (other.vy - one.vy) * y
            push = (2.001 - distance) / 2
            for animal, sign in ((one, 1.0), (other, -1.0)):
                animal.vx = _BOUNCE * (animal.vx + sign * closing * x)
                animal.vy = _BOUNCE * (animal.vy + sign * closing * y)
                animal.x += sign * push * x
                animal.y += sign * push * y


@cached
def _ram(rules: Any, world: Any, shark: Any, victim: Any, bearing: float) -> None:
    if abs(wrapped(bearing - shark.heading)) < rules.stun_angle:
        world.stuns += victim.stunned == 0
        victim.stunned = rules.stun_steps


@cached
def _swim(rules: Any, world: Any, sharks: Array, school: Array) -> None:
    count = world.fish
    for at in range(count):
        fish = school[at]
        if fish.kind == senses.RANDOM:
            fish.thrust, fish.turn = _uniform(world), _uniform(world) - 0.5
            fish.asks = _uniform(world) < 0.5
        else:
            senses.steer(rules, sharks, school[:count], at)
    for at in range(count):
        fish = school[at]
        ready = fish.age > (fish.children + 1) * rules.breed_after
        if fish.asks and ready and world.fish < rules.fish_limit + rules.compatibility:
            side = int(3 * _uniform(world))
            x, y = fish.x + 0.1 * (side != 2), fish.y + 0.1 * (side != 1)
            _spawn(school[world.fish], fish.kind, x, y, math.atan2(fish.vy, fish.vx))
            world.fish += 1
            fish.children += 1
        elif not (fish.asks and rules.compatibility):  # there, a refused fish waits
            _move(rules, fish, rules.fish_acceleration, rules.fish_friction, rules.fish_turn)


@cached
def _hunt(rules: Any, world: Any, sharks: Array, controls: Array) -> None:
    for agent in range(world.seated):
        shark, (thrust, turn, breeds) = sharks[agent], controls[agent]
        if not shark.alive:
            continue
        if shark.age >= rules.life + shark.meals * rules.life_per_meal:
            shark.alive = 0
            world.sharks -= 1
            world.starved += 1
            continue
        ready = shark.meals > (shark.children + 1) * rules.meals_per_birth
        seats_left = world.seated < rules.sharks + rules.shark_births
        if breeds > 0 and ready and seats_left and world.sharks < rules.shark_limit:
            _spawn(sharks[world.seated], 0, shark.x + 0.1, shark.y, math.atan2(shark.vy, shark.vx))
            world.seated += 1
            world.sharks += 1
            shark.children += 1
        else:
            strength = 0.0 if shark.stunned else _BACKWARDS if thrust < 0 else 1.0
            shark.thrust, shark.turn = strength * thrust, strength * turn
            _move(rules, shark, rules.shark_acceleration, rules.shark_friction, rules.shark_turn)
        shark.age += 1
        shark.stunned = max(shark.stunned - 1, 0)


@cached
def _hunts(shark: Any) -> bool:
    """A shark joins in on the step after its birth."""
    return shark.alive and shark.age > 0


@cached
def _feed(rules: Any, world: Any, sharks: Array, school: Array, rewards: Array) -> None:
    kept = 0
    for at in range(world.fish):
        fish, eater, nearest = school[at], -1, CONTACT**2
        for agent in range(world.seated):
            square = squared_distance(rules, fish, sharks[agent])
            if _hunts(sharks[agent]) and square < CONTACT**2:
                if rules.compatibility:  # every shark that touches it eats it
                    _pay(rules, world, sharks, fish, agent, rewards)
                if square < nearest:
                    eater, nearest = agent, square
        if eater < 0:
            fish.age += world.sharks if rules.compatibility else 1
            if kept < at:
                school[kept] = fish
            kept += 1
        elif not rules.compatibility:
            _pay(rules, world, sharks, fish, eater, rewards)
    for at in range(kept, world.fish):
        school[at].alive = 0
    world.fish = kept


@cached
def _pay(rules: Any, world: Any, sharks: Array, fish: Any, eater: int, rewards: Array) -> None:
    sharks[eater].meals += 1
    world.eaten += 1
    shares, helpers = np.zeros(len(sharks)), 0
    for agent in range(world.seated):
        if agent != eater and _hunts(sharks[agent]):
            distance = math.sqrt(squared_distance(rules, fish, sharks[agent]))
            if rules.reward == EVERYONE:
                shares[agent] = _MEAL
            elif rules.reward in (ZONE, GRADED_ZONE) and distance <= rules.kill_zone:
                helpers += 1
                closeness = 1 - max(distance - CONTACT, 0) / (rules.kill_zone - CONTACT)
                shares[agent] = 1.0 if rules.reward == ZONE else _MEAL / 2 * closeness
    if rules.reward == ZONE:
        shares *= _MEAL / (helpers + 1)
    elif rules.reward == GRADED_ZONE:
        shares *= _MEAL / max(shares.sum(), _MEAL)
    shares[eater] = _MEAL if rules.reward == EVERYONE else _MEAL - shares.sum()
    rewards += shares
    world.cooperative += helpers >= 1
    world.fully_cooperative += helpers >= max(world.sharks - 1, 1)


@cached
def advance(
    all_rules: Array,
    worlds: Array,
    all_sharks: Array,
    all_fish: Array,
    census: Array,
    slots: Array,
    actions: Array,
    repeat: int,
    observations: Array,
) -> tuple[Array, Array, Array, Array, int]:
    """Step the worlds of these slots, which must be all their living sharks, in order.

    Returns each slot's reward, death, truncation and steps, and how many worlds had a birth. A
    birth ends the holding of actions, as the newborn has none.
    """
    agents, count = all_sharks.shape[1], len(slots)
    rewards, steps = np.zeros(count), np.zeros(count, np.int64)
    dead, truncated = np.zeros(count, np.bool_), np.zeros(count, np.bool_)
    controls, earned = np.zeros((agents, 3)), np.zeros(agents)
    first = births = 0
    while first < count:
        at, last = slots[first] // agents, first
        rules, world, sharks, fish = all_rules[at], worlds[at], all_sharks[at], all_fish[at]
        while last < count and slots[last] // agents == at:
            for part in range(actions.shape[1]):
                controls[slots[last] % agents, part] = actions[last, part]
            last += 1
        earned[:] = 0
        seated, began = world.seated, world.time
        while world.time - began < repeat and world.time < rules.max_steps:
            starved = world.starved
            world.time += 1
            _swim(rules, world, sharks, fish)
            if rules.collisions:
                _collide(rules, world, fish[: world.fish], False)
            _hunt(rules, world, sharks, controls)
            _feed(rules, world, sharks, fish, earned)
            if rules.collisions:
                _collide(rules, world, sharks, rules.stun > 0)
            if rules.end_on_starvation and world.starved > starved:
                for shark in sharks:
                    shark.alive = 0
                world.sharks = 0
            census[at, world.fish] += 1
            if world.seated > seated or not world.sharks:
                break
        for row in range(first, last):
            agent = slots[row] % agents
            rewards[row], steps[row] = earned[agent], world.time - began
            dead[row] = not sharks[agent].alive
            truncated[row] = world.time >= rules.max_steps and not dead[row]
            senses.observe(rules, sharks, fish[: world.fish], agent, observations[row])
        births += world.seated > seated
        first = last
    return rewards, dead, truncated, steps, births


@cached
def look(all_rules: Array, all_sharks: Array, all_fish: Array, slots: Array, rows: Array) -> None:
    for row in range(len(slots)):
        at, agent = divmod(slots[row], all_sharks.shape[1])
        senses.observe(all_rules[at], all_sharks[at], all_fish[at], agent, rows[row])
