"""The job of `offline`, which trains SAC's critics and an actor on logged transitions.

The actor maximises Q(s, a) within a mean distance of the clone, which a Lagrange multiplier holds:

- A range follows the critics' gradient, as in TD3+BC (Fujimoto and Gu, 2021). Its distance is the
  squared change of its mean, in deviations of the logged actions around the clone's.
- A choice follows the difference in value between two draws (Kool et al., 2019). Its distance is
  the divergence from the clone's, which keeps it to actions that the logs have.

So logs that vary little are changed little, and no setting has to follow the data.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from reverie.core.arrays import Array
from reverie.data.sampler import NStepTransitions
from reverie.methods.offline.config import ImprovementSettings
from reverie.methods.ppo.networks import ActorCritic, ActorCriticScales, ActorCriticWeights
from reverie.methods.sac import update
from reverie.methods.sac.config import CriticSettings
from reverie.methods.sac.losses import CriticBatch
from reverie.methods.sac.networks import VALUE_GAIN, value_of
from reverie.methods.sac.units import Units
from reverie.methods.sac.update import Critics
from reverie.nets.chunks import rows_of
from reverie.nets.distributions import ActionDistribution, action_noise
from reverie.nets.imitation import next_log_weight, spread_of
from reverie.nets.normalisation import standardised
from reverie.nets.optimiser import averaged
from reverie.nets.scanning import scanned
from reverie.nets.soap import Soap, SoapState, new_soap_state, with_new_bases
from reverie.nets.types import Layer, Tensor, Terms
from reverie.runtime import resident

_SOAP = Soap()
_EVERY = 2  # updates of the critics for each of the actor
_MOST_GROUPS = 50  # of those, between new bases for the optimiser


class ImprovementState(Critics):
    actor: SoapState[ActorCriticWeights]
    log_weight: Tensor


class ImprovementJob(NamedTuple):
    state: ImprovementState
    prior: ActorCriticWeights
    scales: ActorCriticScales
    units: Units
    replayed: NStepTransitions
    rate_share: float  # of the actor's learning rate
    random: np.random.Generator


class Fixed(NamedTuple):
    """What all the updates of a job take from it."""

    prior: ActorCriticWeights
    scales: ActorCriticScales
    units: Units
    rate_share: float


@dataclass(frozen=True)
class Improvement:
    net: ActorCritic
    settings: ImprovementSettings
    critic: CriticSettings

    def init(
        self, prior: ActorCriticWeights, units: Units, random: np.random.Generator
    ) -> ImprovementState:
        critics = update.new_critics(self.critic, self.net.vector + self.net.actions.size, random)
        critics = update.with_penalty(critics) if units.reward.penalty else critics
        return {**critics, "actor": new_soap_state(prior), "log_weight": np.zeros((), np.float32)}

    def train(self, job: ImprovementJob) -> tuple[ImprovementState, dict[str, float]]:
        size, state, history = self.critic.batch_size, job.state, []
        groups = jax.tree.map(
            lambda rows: rows.reshape(-1, _EVERY * size, *rows.shape[1:]), job.replayed
        )
        units = jax.tree.map(np.float32, job.units)
        fixed = Fixed(job.prior, job.scales, units, job.rate_share)
        for first in range(0, len(groups["obs"]), _MOST_GROUPS):
            part = rows_of(groups, slice(first, first + _MOST_GROUPS))
            noise = action_noise(self.net.actions, job.random, part["reward"].shape)
            batches = (rows_of((part, noise), at) for at in range(len(noise)))
            state, terms = scanned(Improvement._group, self, fixed, state, batches, len(noise))
            state |= {
                "actor": with_new_bases(state["actor"]),
                "critics": with_new_bases(state["critics"]),
            }
            history.append(averaged([terms]))
        return resident.kept(state), averaged(history)

    def _actions(
        self, fixed: Fixed, weights: ActorCriticWeights, obs: Tensor
    ) -> ActionDistribution:
        return self.net.apply(weights, self.net.inputs(fixed.scales, {"vector": obs})).distribution

    def _group(
        self, fixed: Fixed, state: ImprovementState, group: tuple[NStepTransitions, Array]
    ) -> tuple[ImprovementState, Terms]:
        (drawn, noise), size, units = group, self.critic.batch_size, fixed.units
        following = self._actions(fixed, state["actor"]["weights"], drawn["next_obs"])
        next_actions = (
            following._replace(log_std=fixed.prior["log_std"]).perturbed(noise).clip(-1, 1)
        )
        rows = CriticBatch(
            standardised(units.state, drawn["obs"]),
            *(drawn["action"], drawn["reward"], drawn["penalty"], drawn["discount"]),
            standardised(units.state, drawn["next_obs"]),
            next_actions,
            jnp.zeros_like(drawn["reward"]),
        )
        batches = jax.tree.map(lambda column: column.reshape(-1, size, *column.shape[1:]), rows)
        step = functools.partial(update.critic_step, self.critic, units, jnp.zeros(()))
        state, terms = jax.lax.scan(step, state, batches)

        weight, rate = jnp.exp(state["log_weight"]), fixed.rate_share * self.settings.learning_rate
        loss = functools.partial(self._actor_loss, fixed, update.folded_critics(state), weight)
        actor, _, more = _SOAP.step(loss, state["actor"], (drawn["obs"][:size], noise), rate)
        moved = next_log_weight(
            state["log_weight"], jnp.asarray(more["distance"]), self.settings.radius**2
        )
        log_weight = jnp.where(fixed.rate_share > 0, moved, state["log_weight"])
        return {**state, "actor": actor, "log_weight": log_weight}, terms | more

    def _actor_loss(
        self,
        fixed: Fixed,
        critics: list[list[Layer]],
        weight: jax.Array,
        actor: ActorCriticWeights,
        batch: tuple[Tensor, Tensor],
    ) -> tuple[jax.Array, Terms]:
        """J = weight * distance - Q. `batch` has observations, and noise for two draws at each."""
        (obs, noise), units = batch, fixed.units
        ours, prior = self._actions(fixed, actor, obs), self._actions(fixed, fixed.prior, obs)
        states, ranges = standardised(units.state, obs), self.net.actions.continuous()
        means = ours.outputs + jax.lax.stop_gradient(ours.outputs.clip(-1, 1) - ours.outputs)

        def value(actions: jax.Array) -> jax.Array:
            return VALUE_GAIN * value_of(
                critics, states, actions, units.pessimism, units.largest_penalty
            )

        if ranges.all():
            gain = value(means)
        else:
            draws = [jax.lax.stop_gradient(ours.perturbed(half)) for half in jnp.split(noise, 2)]
            first, second = (value(jnp.where(ranges, means, draw)) for draw in draws)
            odds = _choices_log_prob(ours, draws[0]) - _choices_log_prob(ours, draws[1])
            gain = (first + second + jax.lax.stop_gradient(first - second) * odds) / 2
        apart = distance(ours, prior).mean()
        return weight * apart - gain.mean(), {"distance": apart}


def _choices_log_prob(actions: ActionDistribution, drawn: jax.Array) -> jax.Array:
    parts = (pair for pair in actions.parts() if pair[1].layout.kind != "range")
    return jnp.asarray(sum(part.log_prob_and_entropy(drawn[:, place])[0] for place, part in parts))


def distance(ours: ActionDistribution, prior: ActionDistribution) -> jax.Array:
    """In each row, the mean over the parts of the action."""
    parts = []
    for (_, own), (_, usual) in zip(ours.parts(), prior.parts(), strict=True):
        if own.layout.kind == "range":
            parts.append(
                jnp.square((own.outputs - usual.outputs) / spread_of(usual.log_std)).mean(axis=1)
            )
        else:
            cross_entropy = -usual.log_prob_and_entropy(own.chances())[0]
            divergence = cross_entropy - own.log_prob_and_entropy(own.chances())[1]
            parts.append(divergence / (len(own.layout.groups) or own.layout.size))
    return jnp.stack(parts).mean(axis=0)
