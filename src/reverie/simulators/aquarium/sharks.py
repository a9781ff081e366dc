"""The aquarium's scripted sharks. Like any other agent, they read only their observation."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from reverie.agents.policy import AnyPolicy, Extras, PolicyBundle
from reverie.agents.protocols import Overrides
from reverie.core.arrays import Array
from reverie.core.errors import InputError
from reverie.envs import faults
from reverie.envs.factory import EnvFactory, Keywords
from reverie.nets.types import Observation
from reverie.simulators import AQUARIUM
from reverie.simulators.aquarium.rules import AquariumSettings
from reverie.spaces.observation_settings import ObservationSettings
from reverie.spaces.preprocessor import Preprocessor

_NEAREST = 1e-6
_KEYS = {f"env.kwargs.{name}": name for name in AquariumSettings.model_fields}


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

    def graphs(self, parameters: object) -> list[tuple[AnyPolicy, object]]:
        return [(self, parameters)]

    def configured(self, bundle: PolicyBundle, overrides: Overrides) -> PolicyBundle:
        """It takes the aquarium's keywords, since they decide what lies where in an observation."""
        others = {key: value for key, value in overrides.settings.items() if key not in _KEYS}
        overrides._replace(settings=others).refuse()
        keywords = {_KEYS[key]: value for key, value in overrides.settings.items()}
        return scripted(self.waits, keywords)

    def fitted_to(self, bundle: PolicyBundle, factory: EnvFactory) -> PolicyBundle:
        return scripted(self.waits, factory.kwargs) if factory.id == AQUARIUM else bundle

    def initial_carry(self, seeds: Array) -> None:
        return None

    def step(
        self, parameters: object, carry: None, observation: Observation
    ) -> tuple[jax.Array, None, Extras]:
        seen = jnp.asarray(observation["vector"])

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
        return action * filled(self.fish[1], 3)[:, None] if self.waits else action, None, {}


def scripted(waits: bool, keywords: Keywords) -> PolicyBundle:
    """A shark for the aquarium with these settings."""
    from reverie.simulators.aquarium.tank import Tank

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
    return PolicyBundle(policy, {}, Preprocessor(*spaces, ObservationSettings(), 1, tank.team))


def baselines(
    keywords: Keywords, metrics: Collection[str]
) -> list[tuple[str, PolicyBundle, list[str]]]:
    """Where sharks can cooperate, greedy ones show what comes about with no such intent."""
    if "chance_cooperation_rate" not in metrics:
        return []
    return [("greedy", scripted(False, keywords), ["cooperation_rate", "fish_eaten"])]
