"""Many aquariums at once, each with rules of its own. This is also their `VecEnv`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.error import InvalidAction
from gymnasium.spaces import Box

from reverie.core.arrays import Array, Tree
from reverie.core.errors import InputError
from reverie.core.settings import validate
from reverie.envs.factory import EnvFactory, Keywords
from reverie.envs.vector.vec_env import NewSlots, Step
from reverie.runtime import step_count
from reverie.simulators.aquarium import physics
from reverie.simulators.aquarium.geometry import ANIMAL
from reverie.simulators.aquarium.rules import RECORD, ZONE, AquariumSettings
from reverie.spaces.agent_spaces import AgentSpaces

_PARTS = "rules", "worlds", "sharks", "fish"


class Tank:
    def __init__(self, keywords: Keywords, step_limit: int | None = None) -> None:
        self._keywords = keywords
        self.settings = settings = validate(AquariumSettings, keywords)
        self.step_limit = min(settings.max_steps, step_limit or settings.max_steps)
        high = np.ones(settings.observed, np.float32)
        high[settings.sharks_at - 2 * settings.wall_slots : settings.sharks_at : 2] = 4
        self.observation_space = Box(-np.ones_like(high), high)
        self.action_space = Box(-1, 1, (2 + bool(settings.shark_births),), np.float32)
        self.agents, self.names = settings.agents, [f"shark_{at}" for at in range(settings.agents)]
        spaces = [self.observation_space] * self.agents, [self.action_space] * self.agents
        self.team = AgentSpaces(self.names, *spaces) if self.agents > 1 else None
        self.clear()

    def clear(self) -> None:
        self.rules, self.worlds = np.zeros(0, RECORD), np.zeros(0, physics.WORLD)
        self.sharks, self.fish = np.zeros((0, self.agents), ANIMAL), np.zeros((0, 0), ANIMAL)
        self.census = np.zeros((0, 1), np.int64)  # the steps spent at each number of fish

    def start(
        self, indices: Sequence[int], seeds: Sequence[int], keywords: Sequence[Keywords] = ()
    ) -> NewSlots:
        for world, seed, given in zip(indices, seeds, keywords or [{}] * len(seeds), strict=True):
            self.begin(world, np.random.default_rng(seed), given)
        return self._new_slots(np.array(indices), newborn=False)

    def begin(self, world: int, random: np.random.Generator, keywords: Keywords) -> None:
        settings = self.settings
        if keywords:
            settings = validate(AquariumSettings, {**self._keywords, **keywords})
        shape = settings.observed, bool(settings.shark_births)
        if shape != (self.settings.observed, bool(self.settings.shark_births)):
            raise InputError(f"{dict(keywords)} would change the aquarium's spaces.")
        if settings.agents > self.agents:
            raise InputError(f"{dict(keywords)} needs more sharks than env.kwargs allows.")
        worlds = max(world + 1, len(self.worlds))
        self._make_room(worlds, max(settings.most_fish, self.fish.shape[1]))
        self.rules[world] = settings.record()
        self.rules["max_steps"][world] = min(settings.max_steps, self.step_limit)
        self.worlds[world] = self.sharks[world] = self.fish[world] = self.census[world] = 0
        self.worlds["random"][world] = random.integers(2**63)
        physics.populate(self.rules, self.worlds, self.sharks, self.fish, world)

    def _make_room(self, worlds: int, fish: int) -> None:
        if (worlds, fish) == self.fish.shape:
            return
        widths = {"sharks": [self.agents], "fish": [fish], "census": [fish + 1]}
        for name in (*_PARTS, "census"):
            old = getattr(self, name)
            new = np.zeros((worlds, *widths.get(name, [])), old.dtype)
            new[tuple(map(slice, old.shape))] = old
            setattr(self, name, new)

    def step(self, slots: Array, actions: Array, repeat: int) -> Step:
        # The compiled code checks no bounds, so nothing malformed may reach it.
        actions = np.ascontiguousarray(actions, np.float64)
        shape = len(slots), *self.action_space.shape
        if actions.shape != shape or not math.isfinite(actions.sum()):
            raise InvalidAction(f"expected {len(slots)} of {self.action_space}, not {actions!r}")
        observations = np.empty((len(slots), *self.observation_space.shape), np.float32)
        arrays = self.rules, self.worlds, self.sharks, self.fish, self.census
        rewards, dead, truncated, steps, births = physics.advance(
            *arrays, slots, actions, repeat, observations
        )
        born = self._new_slots(np.unique(slots // self.agents), newborn=True) if births else None
        return Step(observations, rewards, dead, truncated, steps, born)

    def _new_slots(self, worlds: Array, newborn: bool) -> NewSlots:
        sharks = self.sharks[worlds]
        present = sharks["alive"] > 0
        if newborn:
            going = self.worlds["time"][worlds] < self.rules["max_steps"][worlds]
            present &= (sharks["age"] == 0) & going[:, None]
        slots = (worlds[:, None] * self.agents + np.arange(self.agents))[present]
        return NewSlots(slots, self.look(slots))

    def look(self, slots: Array) -> Array:
        rows = np.empty((len(slots), *self.observation_space.shape), np.float32)
        physics.look(self.rules, self.sharks, self.fish, slots, rows)
        return rows

    def metrics(self, world: int, /) -> dict[str, float]:
        rules = self.rules[world]
        now = dict(zip(physics.WORLD.names or (), self.worlds[world].item(), strict=True))
        eaten, left, limit = now["eaten"], now["fish"], int(rules["fish_limit"])
        figures = {
            "fish_eaten": eaten,
            "fish_left": left,
            "sharks_left": now["sharks"],
            "sharks_starved": now["starved"],
            "herding": 0 < left < limit,
            "greed": left == 0,
            "failure": left >= max(limit, 1),
            "sustained": left > 0 and not now["starved"],
            "no_kill": not eaten,
        }
        if rules["reward"] >= ZONE:
            figures["cooperative_kills"] = now["cooperative"]
            figures["chance_cooperation_rate"] = _chance_of_cooperation(rules)
            for name, count in (("", "cooperative"), ("full_", "fully_cooperative")):
                figures |= {f"{name}cooperation_rate": now[count] / eaten} if eaten else {}
        figures |= {"stuns": now["stuns"]} if rules["stun"] else {}
        most = max(rules["fish"] + rules["random_fish"] + rules["boids"], limit + 1)
        shares = self.census[world, : most + 1] / max(now["time"], 1)
        figures |= {f"fish_count/{count}": share for count, share in enumerate(shares.tolist())}
        return figures

    def snapshot(self) -> Tree:
        parts = {name: getattr(self, name) for name in _PARTS}
        fields = {
            name: {field: part[field].copy() for field in part.dtype.names}
            for name, part in parts.items()
        }
        return fields | {"census": self.census.copy()}

    def restore(self, snapshot: Tree) -> bool:
        for name in _PARTS:
            columns = snapshot[name]
            part = np.zeros(next(iter(columns.values())).shape, getattr(self, name).dtype)
            for field, values in columns.items():
                part[field] = values
            setattr(self, name, part)
        self.census = snapshot["census"].copy()
        return True


def _chance_of_cooperation(rules: Any) -> float:
    """The chance that another shark is in the zone, if all animals are placed at random."""
    steps = (np.arange(200) + 0.5) / 200
    if rules["torus"]:
        gaps, weights = steps / 2, np.full(200, 1 / 200)
    else:
        gaps, weights = steps, 2 * (1 - steps) / 200
    inside = np.hypot(gaps[:, None], gaps) <= rules["kill_zone"] / rules["size"]
    return float(1 - (1 - min(weights @ inside @ weights, 1)) ** (rules["sharks"] - 1))


class _CountedTank(Tank):
    """A tank that counts its own steps. Behind Gymnasium's interface, the caller counts them."""

    def step(self, slots: Array, actions: Array, repeat: int) -> Step:
        before = self.worlds["time"].sum()
        step = super().step(slots, actions, repeat)
        step_count.add(int(self.worlds["time"].sum() - before))
        return step


def for_factory(factory: EnvFactory) -> Tank:
    return _CountedTank(factory.kwargs, factory.max_steps)
