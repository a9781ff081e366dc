"""The aquarium's scripted sharks. Like any other agent, they read only their observation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from reverie.agents.policy import Brain
from reverie.arrays import Array, Tree
from reverie.envs import faults
from reverie.envs.interface import Interface
from reverie.envs.observations import ObservationSettings
from reverie.errors import InputError

_NEAREST = 1e-6


@dataclass(frozen=True)
class ScriptedShark:
    """Makes for the nearest fish. If it `waits`, it lies still while it sees no second one."""

    kind: ClassVar[str] = "scripted-shark"

    waits: bool
    walls: tuple[int, ...] = ()  # where the slots of the nearest of each start in an observation
    sharks: tuple[int, ...] = ()
    fish: tuple[int, ...] = ()
    actions: int = 2

    def with_determinism(self, deterministic: bool) -> Self:
        return self

    def start(self, seeds: Array) -> Tree:
        return {}

    def step(
        self, parameters: Tree, memory: Tree, observation: Tree
    ) -> tuple[jax.Array, Tree, Tree]:
        seen = observation["vector"]

        def filled(at: int, size: int) -> jax.Array:
            return (seen[:, at : at + size] != 0).any(axis=1)

        slots = [(self.fish[0], 3, 1.0), *((at, 3, -0.1) for at in self.sharks)]
        slots += [(at, 2, -0.0005) for at in self.walls]
        pulls = [
            weight * filled(at, size) / jnp.maximum(seen[:, at], _NEAREST)
            for at, size, weight in slots
        ]
        bearings = jnp.pi * seen[:, np.array([at + 1 for at, *_ in slots])]
        x, y = (
            (jnp.stack(pulls, axis=1) * part(bearings)).sum(axis=1) for part in (jnp.cos, jnp.sin)
        )
        turn = (jnp.arctan2(y, x) / jnp.pi - seen[:, 0] + 1) % 2 - 1
        action = jnp.stack(
            [jnp.ones_like(turn), turn, jnp.zeros_like(turn)][: self.actions], axis=1
        )
        return action * filled(self.fish[1], 3)[:, None] if self.waits else action, memory, {}


def scripted(waits: bool, keywords: Mapping[str, Any]) -> Brain:
    """A shark for the aquarium with these settings."""
    from reverie.envs.aquarium.tank import Tank

    tank = Tank({name: value for name, value in keywords.items() if name != faults.KEYWORD})
    rules = tank.settings
    if rules.fish_slots < 1 + waits:
        raise InputError(f"This shark needs at least {1 + waits} fish_slots.")
    policy = ScriptedShark(
        waits,
        walls=tuple(range(rules.sharks_at - 2 * rules.wall_slots, rules.sharks_at, 2))[:2],
        sharks=(rules.sharks_at,)[: rules.shark_slots],
        fish=(rules.fish_at, rules.fish_at + rules.stride),
        actions=tank.action_space.shape[0],
    )
    spaces = tank.observation_space, tank.action_space
    return Brain(policy, {}, Interface(*spaces, ObservationSettings(), 1, tank.team))
