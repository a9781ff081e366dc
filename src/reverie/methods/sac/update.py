"""The job that trains a soft actor and two critics on replayed transitions.

This is SAC (Haarnoja et al., 2018) in the form of CrossQ (Bhatt et al., 2024): batch norm in the
critics, and no target networks. The critics learn quantiles (Dabney et al., 2018) of returns over a
few steps, and their mean is trained without bias.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple, TypedDict

import jax
import jax.numpy as jnp
import numpy as np

from reverie.core.arrays import Array
from reverie.data.replay_memory import Replayed
from reverie.data.reward_scale import RewardScale
from reverie.methods.sac import networks as nets
from reverie.methods.sac.behaviour import Behaviour
from reverie.methods.sac.config import ActorSettings, CriticSettings
from reverie.methods.sac.networks import BatchStatistics, Critic
from reverie.nets import penalty
from reverie.nets.normalisation import Scale, rescale_inputs, standardised
from reverie.nets.optimiser import averaged
from reverie.nets.soap import Soap, SoapState, new_soap_state, with_new_bases
from reverie.nets.types import Layer, Tensor, Terms
from reverie.runtime import stopping

_SOAP = Soap()
_VALUE_GAIN = 10.0  # a critic's output of 1 stands for this many typical rewards
_STATISTICS_RATE = 0.05
_MOST_KEPT = 10  # times by which the weights of an input may grow, to keep up with its scale
_GROUPS_IN_A_CALL = 10


class OffPolicyState(TypedDict):
    actor: SoapState[list[Layer]]
    critics: SoapState[list[Critic]]
    statistics: list[list[BatchStatistics]]
    log_temperature: Tensor  # the entropy's weight, in typical rewards


class Units(NamedTuple):
    state: Scale
    reward: RewardScale
    discount: float
    pessimism: float  # from 0, for the critics' mean, to 1, for the lower


class OffPolicyJob(NamedTuple):
    state: OffPolicyState
    units: Units
    replayed: Replayed  # a batch after another, with `spans`
    random: np.random.Generator


@dataclass(frozen=True)
class OffPolicyLearner:
    actor: ActorSettings
    critic: CriticSettings

    def init(self, state: int, actions: int, random: np.random.Generator) -> OffPolicyState:
        critics = [
            nets.new_critic(random, state + actions, self.critic.hidden, self.critic.quantiles)
            for _ in range(2)
        ]
        return OffPolicyState(
            actor=new_soap_state(nets.new_actor(random, state, self.actor.hidden, actions)),
            critics=new_soap_state(critics),
            statistics=[nets.blank_statistics(own) for own in critics],
            log_temperature=np.array(np.log(self.actor.temperature), np.float32),
        )

    def spans(self, count: int, reward: RewardScale) -> Array:
        """The decisions in each of that many transitions.

        Every other one teaches the penalty, and has one. In a longer one, the penalties of old,
        random actions would be noise many times the size of all other rewards.
        """
        return np.resize([1 if reward.penalty else self.critic.n_steps, self.critic.n_steps], count)

    def _critic_step(
        self, units: Units, state: OffPolicyState, given: tuple[Replayed, jax.Array, jax.Array]
    ) -> tuple[OffPolicyState, Terms]:
        batch, next_actions, next_log_prob = given
        rows = jnp.hstack([batch["obs"], batch["action"]])
        next_rows = jnp.hstack([batch["next_obs"], next_actions])
        bonus = -jnp.exp(state["log_temperature"]) * next_log_prob * batch["discount"]
        earned, count = (batch["reward"] + bonus) / _VALUE_GAIN, self.critic.quantiles

        def loss(critics: list[Critic], _: None) -> tuple[jax.Array, dict[str, Any]]:
            now, after, statistics = zip(
                *(nets.outputs_of_both(own, rows, next_rows) for own in critics), strict=True
            )
            first, second = (own[:, :count] for own in after)
            lower = jnp.sign((second - first).sum(axis=1, keepdims=True))
            later = (first + second + units.pessimism * lower * (first - second)) / 2
            targets = earned[:, None] + batch["discount"][:, None] * later
            total = _quantile_loss(now[0][:, :count], targets) + _quantile_loss(
                now[1][:, :count], targets
            )
            value = now[0][:, :count].mean()
            if "penalty" in critics[0]:
                to_come = sum(penalty.expected(own[:, count]) for own in after) / 2
                wanted = batch["penalty"] + batch["discount"] * to_come
                total += sum(penalty.loss(own[:, count], wanted)[::2].mean() for own in now)
                value -= _largest_penalty(units) * penalty.expected(now[0][:, count]).mean()
            return total, {
                "value": value + _constant(units),
                "td_error": jnp.abs((now[0][:, :count] - targets).mean(axis=1)).mean(),
                "statistics": list(statistics),
            }

        critics, _, terms = _SOAP.step(loss, state["critics"], None, self.critic.learning_rate)
        statistics = jax.tree.map(
            lambda old, new: old + _STATISTICS_RATE * (new - old),
            state["statistics"],
            terms.pop("statistics"),
        )
        terms = {name: own * _VALUE_GAIN * units.reward.unit for name, own in terms.items()}
        return {**state, "critics": critics, "statistics": statistics}, terms

    def _actor_step(
        self, units: Units, state: OffPolicyState, obs: Tensor, taken: Tensor, noise: Tensor
    ) -> tuple[OffPolicyState, Terms]:
        critics, temperature = _folded_critics(state), jnp.exp(state["log_temperature"])

        def loss(actor: list[Layer], _: None) -> tuple[jax.Array, Terms]:
            actions, log_prob = nets.action_and_log_prob(actor, obs, noise)
            value = nets.value_of(critics, obs, actions, units.pessimism, _largest_penalty(units))
            total = (temperature * log_prob - _VALUE_GAIN * value).mean()
            if self.actor.imitation:
                # At the target entropy, the value falls off with about this curvature.
                curvature = temperature * math.tau * math.exp(1 - 2 * self.actor.target_entropy)
                distance = jnp.square(actions - taken).sum(axis=1).mean()
                total += self.actor.imitation * curvature * distance / 2
            return total, {"entropy": -log_prob.mean() / noise.shape[1]}

        actor, _, terms = _SOAP.step(loss, state["actor"], None, self.actor.learning_rate)
        lacking = jnp.clip(self.actor.target_entropy - terms["entropy"], -1, 1)
        moved = state["log_temperature"] + self.actor.temperature_rate * lacking
        state = {**state, "actor": actor, "log_temperature": jnp.clip(moved, -15, 5)}
        return state, terms | {"temperature": temperature * units.reward.unit}

    def _group(
        self, units: Units, state: OffPolicyState, given: tuple[Replayed, Array]
    ) -> tuple[OffPolicyState, Terms]:
        """A few updates of the critics, and then one of the actor."""
        (group, noise), size = given, self.critic.batch_size
        obs, next_obs = (
            standardised(units.state, own) for own in (group["obs"], group["next_obs"])
        )
        drawn = nets.action_and_log_prob(state["actor"]["weights"], next_obs, noise[size:])
        rows = {**group, "obs": obs, "next_obs": next_obs}, *drawn
        batches = jax.tree.map(lambda own: own.reshape(-1, size, *own.shape[1:]), rows)
        state, terms = jax.lax.scan(functools.partial(self._critic_step, units), state, batches)
        state, more = self._actor_step(
            units, state, obs[:size], group["action"][:size], noise[:size]
        )
        return state, terms | more

    @functools.partial(jax.jit, static_argnums=0, donate_argnums=2)
    def _groups(
        self, units: Units, state: OffPolicyState, groups: tuple[Replayed, Array]
    ) -> tuple[OffPolicyState, Terms]:
        state, terms = jax.lax.scan(functools.partial(self._group, units), state, groups)
        return state, jax.tree.map(jnp.mean, terms)

    def train(self, job: OffPolicyJob) -> tuple[OffPolicyState, dict[str, float]]:
        size, actions = self.critic.batch_size, job.replayed["action"].shape[1]
        rows = self.actor.every * size
        groups = jax.tree.map(lambda own: own.reshape(-1, rows, *own.shape[1:]), job.replayed)
        count, history = len(groups["obs"]), []
        each = max(own for own in range(1, _GROUPS_IN_A_CALL + 1) if count % own == 0)
        state = jax.tree.map(jnp.array, job.state)
        units = jax.tree.map(lambda own: jnp.array(own, np.float32), job.units)
        for first in range(0, count, each):
            stopping.check()
            part = {name: own[first : first + each] for name, own in groups.items()}
            noise = job.random.standard_normal((each, rows + size, actions), np.float32)
            state, terms = self._groups(units, state, (part, noise))
            history.append(jax.device_get(terms))
        state = jax.device_get(state)
        renewed = {name: with_new_bases(state[name]) for name in ("actor", "critics")}
        return state | renewed, averaged(history)


def rescaled(state: OffPolicyState, old: Units, new: Units) -> OffPolicyState:
    """With networks that act and value in the new units as they did in the old."""
    actor, critics = jax.tree.map(np.array, (state["actor"], state["critics"]))
    factor, shift = new.reward.conversion(old.reward, old.discount)
    before = Scale(mean=old.state["mean"], std=old.state["std"])
    before["std"] = np.maximum(before["std"], new.state["std"] / _MOST_KEPT)
    rescale_inputs(actor["weights"][0], 0, before, new.state)
    statistics = []
    for critic, (first, *rest) in zip(critics["weights"], state["statistics"], strict=True):
        # What a first layer's bias would gain, the mean that its norm subtracts loses.
        layer = Layer(weights=critic["hidden"][0]["weights"], bias=-np.array(first["mean"]))
        rescale_inputs(layer, 0, before, new.state)
        statistics.append([BatchStatistics(mean=-layer["bias"], variance=first["variance"]), *rest])
        critic["output"]["weights"] *= factor
        critic["output"]["bias"] *= factor
        critic["output"]["bias"] += shift / _VALUE_GAIN
        if old.reward.penalty and new.reward.penalty:
            critic["penalty"]["bias"] += penalty.shift(old.reward.penalty / new.reward.penalty)
    return OffPolicyState(
        actor=actor,
        critics=critics,
        statistics=statistics,
        log_temperature=np.array(state["log_temperature"] + math.log(factor), np.float32),
    )


def with_penalty(state: OffPolicyState) -> OffPolicyState:
    """With critics that have an output for it."""
    critics: Any = dict(state["critics"])
    if "penalty" not in (first := critics["weights"][0]):
        added: Any = new_soap_state(penalty.new_layer(len(first["output"]["weights"])))
        for key in added.keys() - {"count"}:
            critics[key] = [{**own, "penalty": added[key]} for own in critics[key]]
    return {**state, "critics": critics}


def behaviour(state: OffPolicyState, units: Units) -> Behaviour:
    """What a planner needs of it."""
    critics = _folded_critics(state)
    for *_, last in critics:
        last["bias"][0] += _constant(units)
    found = Behaviour(
        scale=units.state,
        actor=state["actor"]["weights"],
        critics=critics,
        value_unit=np.array(_VALUE_GAIN * units.reward.unit, np.float32),
        pessimism=np.array(units.pessimism, np.float32),
        discount=np.array(units.discount, np.float32),
    )
    if units.reward.penalty:
        found["penalty"] = np.array(_largest_penalty(units), np.float32)
    return found


def _constant(units: Units) -> float:
    """The part of every value that the critics leave out, in their outputs' units."""
    return units.reward.centre / (1 - units.discount) / (_VALUE_GAIN * units.reward.unit)


def _largest_penalty(units: Units) -> float:
    return units.reward.penalty / (_VALUE_GAIN * units.reward.unit)


def _folded_critics(state: OffPolicyState) -> list[list[Layer]]:
    return list(map(nets.folded, state["critics"]["weights"], state["statistics"]))


def _quantile_loss(quantiles: jax.Array, targets: jax.Array) -> jax.Array:
    """Only its gradient has a meaning.

    The Huber quantile loss, which is quadratic within one typical reward, spreads the quantiles.
    It is blind to the size of a rare outcome, so the squared error moves their mean. That is
    weighted by their own spread, which says nothing of this row's outcome, and so adds no bias.
    """
    count, fixed = quantiles.shape[1], jax.lax.stop_gradient(quantiles) * _VALUE_GAIN
    levels, targets = (np.arange(count, dtype=np.float32) + 0.5) / count, targets * _VALUE_GAIN
    errors = jnp.clip(fixed - targets.T[:, :, None], -1, 1)
    slopes = (errors * jnp.where(errors > 0, 1 - levels, levels)).mean(axis=0)
    error = (fixed - targets).mean(axis=1, keepdims=True) / (1 + fixed.std(axis=1, keepdims=True))
    return ((slopes - slopes.mean(axis=1, keepdims=True) + error / 2) * quantiles).mean()
