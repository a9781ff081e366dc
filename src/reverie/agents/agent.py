"""The agent that users hold: raw observations in, valid actions out."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Dict

from reverie.agents.policy import Brain, compiled_step, seat_seeds
from reverie.arrays import Tree
from reverie.errors import InputError


class Agent:
    """A trained agent. Get one from `reverie.load`.

    Call `reset` when an episode starts, then `act` once for every step of the environment.
    Resizing, normalising, action repeat and memory all happen inside.
    """

    def __init__(self, brain: Brain) -> None:
        self._brain = replace(brain, parameters=jax.device_put(brain.parameters))
        self._team, self._random = brain.interface.team, np.random.default_rng()
        self.reset()

    @property
    def observation_space(self) -> Space[Any]:
        """For agents whose spaces differ, a `Dict` by their names."""
        if self._team and not self._team.alike:
            return Dict(list(zip(self._team.names, self._team.observation_spaces, strict=True)))
        return self._brain.interface.observations.space

    @property
    def action_space(self) -> Space[Any]:
        if self._team and not self._team.alike:
            return Dict(list(zip(self._team.names, self._team.action_spaces, strict=True)))
        return self._brain.interface.actions.space

    def reset(self, seed: int | None = None) -> None:
        """Forget the last episode. The seed matters only to an agent that samples."""
        if seed is None:
            seed = int(self._random.integers(2**32))
        else:
            self._random = np.random.default_rng(seed)
        self._seed, self._held_for = np.array([seed % 2**32]), 0
        self._memory = self._brain.start(self._seed)
        self._seats = {
            name: seat for seat, name in enumerate(self._team.names if self._team else ())
        }
        self._members: dict[int, tuple[Tree, Any]] = {}  # each seat's memory and held action

    def act(self, observation: Any) -> Any:
        """The action for this step. A malformed observation raises `InputError`, and is ignored.

        For a PettingZoo environment, pass a dict of observations to get a dict of actions.
        """
        interface = self._brain.interface
        is_one = not self._team and isinstance(interface.observations.space, Dict)
        if isinstance(observation, Mapping) and not is_one:
            return self._act_together(observation)
        if self._team and not self._team.alike:
            raise InputError(f"Pass a dict of observations, by the names {self._team.names}.")
        encoded = interface.observations.encode([observation])
        if self._held_for == 0:
            self._memory, self._action = self._decide(self._memory, encoded)
        self._held_for = (self._held_for + 1) % interface.action_repeat
        return self._action.copy()

    def _decide(self, memory: Tree, seen: Tree) -> tuple[Tree, Any]:
        vector, memory, _ = compiled_step(self._brain.policy, self._brain.parameters, memory, seen)
        return memory, self._brain.interface.actions.decode(np.asarray(vector))[0]

    def _act_together(self, observations: Mapping[Any, Any]) -> dict[Any, Any]:
        interface, team = self._brain.interface, self._team
        strangers = [name for name in map(str, observations) if name not in self._seats]
        if strangers and team and not team.alike:
            raise InputError(f"There is no agent {strangers[0]}. They are {team.names}.")
        known = self._seats | {name: len(self._seats) + at for at, name in enumerate(strangers)}
        seats = {name: known[str(name)] for name in observations}
        encoded = {
            seat: interface.observations.encode([team.seen(seat, seen) if team else seen])
            for seat, seen in zip(seats.values(), observations.values(), strict=True)
        }
        self._seats = known
        if encoded.keys() - self._members.keys():  # a newborn has no action to hold
            self._held_for = 0
        for seat, seen in encoded.items() if self._held_for == 0 else ():
            place = np.array([seat], np.int32)
            if seat in self._members:
                memory = self._members[seat][0]
            else:
                memory = self._brain.start(seat_seeds(self._seed, place.astype(int)))
            self._members[seat] = self._decide(memory, seen | {"seat": place})
        self._held_for = (self._held_for + 1) % interface.action_repeat
        held = {name: self._members[seat][1] for name, seat in seats.items()}
        return {
            name: team.done(seats[name], action) if team else action.copy()
            for name, action in held.items()
        }
