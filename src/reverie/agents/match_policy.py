"""Two policies in one game: an agent in one seat, and its opponent in all the others."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self, TypedDict

import jax
import jax.numpy as jnp

from reverie.agents.policy import AnyPolicy, Extras, PolicyBundle, episode_seeds
from reverie.agents.random_policy import RandomPolicy
from reverie.core.arrays import Array, Tree
from reverie.nets.types import Observation, Tensor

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
        own, opponent = self.own.initial_carry(seeds), self.opponent.initial_carry(seeds)
        return MatchCarry(own=own, opponent=opponent, seed=seeds.astype("uint32"))

    def step(
        self, parameters: Sides, carry: MatchCarry, observation: Observation
    ) -> tuple[jax.Array, MatchCarry, Extras]:
        """The extras are the agent's, and `own` says in which slots it acted."""
        action, own, extras = self.own.step(parameters["own"], carry["own"], observation)
        reply, other, _ = self.opponent.step(parameters["opponent"], carry["opponent"], observation)
        draw, seat = divmod(episode_seeds(carry["seed"], observation["agent"]), self.seats)
        ours = (observation["agent"] == seat.astype(int)) | (draw % _PARTS >= self.share * _PARTS)
        carry = MatchCarry(own=own, opponent=other, seed=carry["seed"])
        return jnp.where(ours[:, None], action, reply), carry, extras | {"own": ours}


def matched(own: PolicyBundle, opponent: PolicyBundle | None, share: float = 1) -> PolicyBundle:
    """With no opponent, against random play."""
    preprocessor = own.preprocessor
    opponent = opponent or random_play(own)
    policy = MatchPolicy(own.policy, opponent.policy, preprocessor.agents, share)
    return PolicyBundle(
        policy, Sides(own=own.parameters, opponent=opponent.parameters), preprocessor
    )


def random_play(like: PolicyBundle) -> PolicyBundle:
    return PolicyBundle(RandomPolicy(like.preprocessor.actions.layout), {}, like.preprocessor)
