"""Two policies in one game: an agent in one seat, and its opponent in all the others."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self, TypedDict

import jax
import jax.numpy as jnp

from reverie.agents.controller import Controller
from reverie.agents.policy import AnyPolicy, Extras, PolicyBundle, episode_seeds
from reverie.agents.random_policy import RandomPolicy
from reverie.core.arrays import Array, Tree
from reverie.nets.types import Observation, Tensor
from reverie.spaces.preprocessor import Preprocessor

_PARTS = 64  # in which `share` is counted


class Sides(TypedDict):
    own: Tree
    opponent: Tree


class MatchCarry(Sides):
    seed: Tensor


@dataclass(frozen=True)
class MatchPolicy:
    """The agent's seat is the episode's seed modulo their number, so that seats alternate."""

    kind: ClassVar[str] = "match"

    own: AnyPolicy
    opponent: AnyPolicy
    seats: int
    share: float = 1  # of the episodes that have the opponent. In the others, `own` plays itself.

    def with_determinism(self, deterministic: bool) -> Self:
        return replace(self, own=self.own.with_determinism(deterministic))

    def initial_carry(self, seeds: Array) -> MatchCarry:
        ours, theirs = self.own.initial_carry(seeds), self.opponent.initial_carry(seeds)
        return MatchCarry(own=ours, opponent=theirs, seed=seeds.astype("uint32"))

    def step(
        self, parameters: Sides, carry: MatchCarry, observation: Observation
    ) -> tuple[jax.Array, MatchCarry, Extras]:
        """The extras are the agent's. Among them, `own` says in which slots it acted."""
        action, ours, extras = self.own.step(parameters["own"], carry["own"], observation)
        reply, theirs, _ = self.opponent.step(
            parameters["opponent"], carry["opponent"], observation
        )
        draw, seat = divmod(episode_seeds(carry["seed"], observation["agent"]), self.seats)
        acts = (observation["agent"] == seat.astype(int)) | (draw % _PARTS >= self.share * _PARTS)
        carry = MatchCarry(own=ours, opponent=theirs, seed=carry["seed"])
        return jnp.where(acts[:, None], action, reply), carry, extras | {"own": acts}


def matched(agent: PolicyBundle, opponent: PolicyBundle | None, share: float = 1) -> PolicyBundle:
    """Pit an agent against an opponent, or against random play if that is None."""
    opponent = opponent or random_play(agent)
    policy = MatchPolicy(agent.policy, opponent.policy, agent.preprocessor.agents, share)
    parameters = Sides(own=agent.parameters, opponent=opponent.parameters)
    controllers = [replace(one, seats="own") for one in agent.controllers]
    controllers += [replace(one, seats="others") for one in opponent.controllers]
    return PolicyBundle(policy, parameters, agent.preprocessor, controllers=(*controllers,))


def played_by(controller: Controller, preprocessor: Preprocessor) -> PolicyBundle:
    policy = RandomPolicy(preprocessor.actions.layout)
    return PolicyBundle(policy, {}, preprocessor, controllers=(controller,))


def random_play(like: PolicyBundle) -> PolicyBundle:
    return PolicyBundle(RandomPolicy(like.preprocessor.actions.layout), {}, like.preprocessor)
