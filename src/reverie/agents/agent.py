"""The agent that users hold: raw observations in, valid actions out."""

import copy
import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import jax
import numpy as np
from gymnasium.spaces import Dict

from reverie.agents.controller import Players
from reverie.agents.model.model import Model
from reverie.agents.model.world_model import NO_EPISODES, Episodes
from reverie.agents.policy import PolicyBundle, agent_seeds, compiled_step, with_last_action
from reverie.agents.protocols import HasModel, model_weights
from reverie.core import seeds
from reverie.core.arrays import AnySpace, Array, Columns, Tree
from reverie.core.errors import InputError
from reverie.spaces import masks
from reverie.spaces.masks import MaskCodec
from reverie.spaces.noise import with_noise

log = logging.getLogger(__name__)


class Agent:
    """A trained agent. Get one from `reverie.load`.

    Call `reset` when an episode starts, then `act` once for every step of the environment.
    Resizing, normalising, action repeat and memory all happen inside.
    """

    def __init__(self, bundle: PolicyBundle, episodes: Episodes = NO_EPISODES) -> None:
        self._episodes = episodes
        self._bundle = replace(bundle, parameters=jax.device_put(bundle.parameters))
        self._team, self._random = bundle.preprocessor.team, np.random.default_rng()
        self._masks, self._warned = MaskCodec(bundle.preprocessor.actions), False
        self._action: object = None
        self._noise, self._players = 0.0, Players(bundle.controllers, bundle.preprocessor)
        self.reset()

    @property
    def observation_space(self) -> AnySpace:
        """The environment's space. If its agents' spaces differ, it is a `Dict` by their names."""
        if self._team and not self._team.alike:
            return Dict(list(zip(self._team.names, self._team.observation_spaces, strict=True)))
        return self._bundle.preprocessor.observations.space

    @property
    def action_space(self) -> AnySpace:
        if self._team and not self._team.alike:
            return Dict(list(zip(self._team.names, self._team.action_spaces, strict=True)))
        return self._bundle.preprocessor.actions.space

    @property
    def period(self) -> float | None:
        """The seconds from one decision to the next, on its hardware or in logs that had times."""
        return self._bundle.preprocessor.period

    @property
    def model(self) -> Model | None:
        """Its learned model, if it has one. An adapting agent's is a snapshot."""
        bundle = self._bundle
        if (weights := model_weights(bundle, self._carry)) is None:
            return None
        model = cast(HasModel, bundle.policy).world_model
        return Model(model, weights, bundle.preprocessor, self._episodes)

    def reset(self, seed: int | None = None) -> None:
        """Forget the last episode. The seed matters only to an agent that samples."""
        if seed is None:
            seed = int(self._random.integers(2**32))
        else:
            self._random = np.random.default_rng(seed)
        self._seed, self._held_for = np.array([seed % 2**32]), 0
        self._carry = self._bundle.initial_carry(self._seed)
        self._noises = seeds.stream(seed % 2**32, seeds.Purpose.NOISE)
        self._history = self._history_before = self._bundle.preprocessor.history.blank(1)
        names = self._team.names if self._team else ()
        self._numbers = {name: number for number, name in enumerate(names)}
        self._unseated = set(range(len(names) or 1))
        self._members: dict[int, tuple[object, Array]] = {}  # each agent's carry and held action

    def act(self, observation: object, mask: Any = None, player: object = None) -> Any:
        """The action for this step. A malformed observation raises `InputError`, and is ignored.

        A mask under the observation's "action_mask" is obeyed, and `mask` passes one from
        elsewhere. For a PettingZoo parallel environment, pass a dict of observations, and of masks
        if any, to get a dict of actions. In a turn-based game, pass the observation of the `player`
        whose turn it is.
        """
        preprocessor = self._bundle.preprocessor
        space = preprocessor.observations.space
        if player is not None:
            return self._act_together({player: observation}, {player: mask})[player]
        if isinstance(observation, Mapping) and not (
            isinstance(space, Dict) and (not self._team or observation.keys() == space.keys())
        ):
            if not isinstance(mask, Mapping | None):
                raise InputError("With a dict of observations, mask must be a dict of masks.")
            return self._act_together(observation, mask or {})
        if self._team and not self._team.alike:
            raise InputError(
                f"Name the player, or pass a dict of observations. They are {self._team.names}."
            )
        seen = self._encoded(self._masks, observation, observation, mask)
        if self._held_for == 0 or self._masks.forbids(_first_mask(seen), self._action):
            self._held_for, (self._carry, action) = 0, self._decide(self._carry, seen, observation)
            self._action = preprocessor.actions.native(action)
        self._held_for = (self._held_for + 1) % preprocessor.action_repeat
        return copy.deepcopy(self._action)

    def executed(self, action: object) -> None:
        """Tell it that a guard or a person has replaced the action from the last `act` by this."""
        preprocessor = self._bundle.preprocessor
        vector = preprocessor.actions.executed(action)[None]
        self._carry = with_last_action(self._carry, vector)
        self._history = preprocessor.history.after(self._history_before, vector)

    def _encoded(self, codec: MaskCodec, raw: object, common: object, mask: object) -> Columns:
        preprocessor = self._bundle.preprocessor
        seen = preprocessor.observations.encode([common])
        found = codec.find(raw, None) if mask is None else codec.encode(mask)
        if found is None and not preprocessor.masked:
            return seen
        if found is None and codec.size and not self._warned:
            self._warned = True
            log.warning("This agent was trained with an action mask. Pass it to act, as mask=.")
        return seen | {"mask": masks.padded(found, preprocessor.actions.layout.size)[None]}

    def _decide(
        self, carry: object, seen: Columns, raw: object, agent: int = 0
    ) -> tuple[Tree, Array]:
        bundle, history = self._bundle, self._bundle.preprocessor.history
        seen = history.shown(seen, self._history)
        wanted, carry, _ = compiled_step(bundle.policy, bundle.parameters, carry, seen)
        if agent in self._unseated:
            self._unseated.remove(agent)
            self._players.begin(agent, int(self._seed[0]), agent, bool(self._team))
        chosen = (
            self._players.act(agent, raw, _first_mask(seen)) if agent in self._players else None
        )
        vector = chosen.vector[None] if chosen else np.asarray(wanted)
        if self._noise:
            layout, mask = bundle.preprocessor.actions.layout, seen.get("mask")
            vector = with_noise(layout, vector, self._noise, self._noises, mask)
            carry = with_last_action(carry, vector)
        if history.size:
            vector, self._history_before = history.limited(vector, self._history), self._history
            self._history = history.after(self._history, vector)
        if chosen and chosen.exact is not None and (vector == chosen.vector).all():
            return carry, chosen.exact
        return carry, bundle.preprocessor.actions.decode(vector)[0]

    def _act_together(
        self, observations: Mapping[object, object], given: Mapping[object, object]
    ) -> dict[object, Array]:
        preprocessor, team = self._bundle.preprocessor, self._team
        unknown = [name for name in map(str, observations) if name not in self._numbers]
        if unknown and team and not team.alike:
            raise InputError(f"There is no agent {unknown[0]}. They are {team.names}.")
        known = self._numbers | {name: len(self._numbers) + at for at, name in enumerate(unknown)}
        numbers, encoded, stale = {name: known[str(name)] for name in observations}, {}, False
        commons = {}
        for name, agent in numbers.items():
            codec = team.masks[agent] if team and not team.alike else self._masks
            raw = observations[name]
            commons[agent] = common = team.common_observation(agent, raw) if team else raw
            encoded[agent] = seen = self._encoded(codec, raw, common, given.get(name))
            stale |= agent not in self._members  # a new agent has no action to hold
            if self._held_for and not stale:
                stale = codec.forbids(_first_mask(seen), self._members[agent][1])
        self._numbers, self._held_for = known, 0 if stale else self._held_for
        for agent, seen in encoded.items() if self._held_for == 0 else ():
            place = np.array([agent], np.int32)
            if agent in self._members:
                carry = self._members[agent][0]
            else:
                carry = self._bundle.initial_carry(agent_seeds(self._seed, place.astype(int)))
            carry, row = self._decide(carry, seen | {"agent": place}, commons[agent], agent)
            action = team.agent_action(agent, row) if team else preprocessor.actions.native(row)
            self._members[agent] = carry, action
        self._held_for = (self._held_for + 1) % preprocessor.action_repeat
        return {name: copy.deepcopy(self._members[agent][1]) for name, agent in numbers.items()}


class PoolingAgent(Agent):
    """An Atari agent that is given every frame, and sees the maximum of the last two."""

    _frame: Array | None

    def reset(self, seed: int | None = None) -> None:
        super().reset(seed)
        self._frame = None

    def act(self, observation: object, mask: Any = None, player: object = None) -> Any:
        frame = np.array(observation)
        if self._frame is not None and self._frame.shape == frame.shape:
            observation = np.maximum(self._frame, frame)
        action = super().act(observation, mask, player)
        self._frame = frame
        return action


def _first_mask(seen: Columns) -> Array | None:
    return seen["mask"][0] if "mask" in seen else None
