"""The agent that users hold: raw observations in, valid actions out."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import jax
import numpy as np
from gymnasium.spaces import Dict

from reverie.agents.policy import PolicyBundle, agent_seeds, compiled_step
from reverie.agents.protocols import HasModel, model_weights
from reverie.arrays import AnySpace, Array, Tree
from reverie.errors import InputError
from reverie.models.model import Model
from reverie.models.world_model import NO_EPISODES, Episodes
from reverie.nets.types import Observation


class Agent:
    """A trained agent. Get one from `reverie.load`.

    Call `reset` when an episode starts, then `act` once for every step of the environment.
    Resizing, normalising, action repeat and memory all happen inside.
    """

    def __init__(self, bundle: PolicyBundle, episodes: Episodes = NO_EPISODES) -> None:
        self._episodes = episodes
        self._bundle = replace(bundle, parameters=jax.device_put(bundle.parameters))
        self._team, self._random = bundle.preprocessor.team, np.random.default_rng()
        self.reset()

    @property
    def observation_space(self) -> AnySpace:
        """For agents whose spaces differ, a `Dict` by their names."""
        if self._team and not self._team.alike:
            return Dict(list(zip(self._team.names, self._team.observation_spaces, strict=True)))
        return self._bundle.preprocessor.observations.space

    @property
    def action_space(self) -> AnySpace:
        if self._team and not self._team.alike:
            return Dict(list(zip(self._team.names, self._team.action_spaces, strict=True)))
        return self._bundle.preprocessor.actions.space

    @property
    def model(self) -> Model | None:
        """Its learned model, if it has one. An adapting agent's is a snapshot."""
        bundle = self._bundle
        if (weights := model_weights(bundle, self._carry)) is None:
            return None
        return Model(
            cast(HasModel, bundle.policy).world_model, weights, bundle.preprocessor, self._episodes
        )

    def reset(self, seed: int | None = None) -> None:
        """Forget the last episode. The seed matters only to an agent that samples."""
        if seed is None:
            seed = int(self._random.integers(2**32))
        else:
            self._random = np.random.default_rng(seed)
        self._seed, self._held_for = np.array([seed % 2**32]), 0
        self._carry = self._bundle.initial_carry(self._seed)
        self._numbers = {
            name: agent for agent, name in enumerate(self._team.names if self._team else ())
        }
        self._members: dict[int, tuple[object, Array]] = {}  # each agent's carry and held action

    def act(self, observation: object) -> Any:
        """The action for this step. A malformed observation raises `InputError`, and is ignored.

        For a PettingZoo environment, pass a dict of observations to get a dict of actions.
        """
        preprocessor = self._bundle.preprocessor
        is_one = not self._team and isinstance(preprocessor.observations.space, Dict)
        if isinstance(observation, Mapping) and not is_one:
            return self._act_together(observation)
        if self._team and not self._team.alike:
            raise InputError(f"Pass a dict of observations, by the names {self._team.names}.")
        encoded = preprocessor.observations.encode([observation])
        if self._held_for == 0:
            self._carry, self._action = self._decide(self._carry, encoded)
        self._held_for = (self._held_for + 1) % preprocessor.action_repeat
        return preprocessor.actions.native(self._action)

    def _decide(self, carry: object, seen: Observation) -> tuple[Tree, Array]:
        vector, carry, _ = compiled_step(self._bundle.policy, self._bundle.parameters, carry, seen)
        return carry, self._bundle.preprocessor.actions.decode(np.asarray(vector))[0]

    def _act_together(self, observations: Mapping[object, object]) -> dict[object, Array]:
        preprocessor, team = self._bundle.preprocessor, self._team
        unknown = [name for name in map(str, observations) if name not in self._numbers]
        if unknown and team and not team.alike:
            raise InputError(f"There is no agent {unknown[0]}. They are {team.names}.")
        known = self._numbers | {name: len(self._numbers) + at for at, name in enumerate(unknown)}
        numbers = {name: known[str(name)] for name in observations}
        encoded = {
            agent: preprocessor.observations.encode(
                [team.common_observation(agent, seen) if team else seen]
            )
            for agent, seen in zip(numbers.values(), observations.values(), strict=True)
        }
        self._numbers = known
        if encoded.keys() - self._members.keys():  # a new agent has no action to hold
            self._held_for = 0
        for agent, seen in encoded.items() if self._held_for == 0 else ():
            place = np.array([agent], np.int32)
            if agent in self._members:
                carry = self._members[agent][0]
            else:
                carry = self._bundle.initial_carry(agent_seeds(self._seed, place.astype(int)))
            self._members[agent] = self._decide(carry, seen | {"agent": place})
        self._held_for = (self._held_for + 1) % preprocessor.action_repeat
        held = {name: self._members[agent][1] for name, agent in numbers.items()}
        return {
            name: team.own_action(numbers[name], action)
            if team
            else preprocessor.actions.native(action)
            for name, action in held.items()
        }
