"""The job that trains the actor and the critics, and keeping them right as units change."""

import functools
import math
from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np

from reverie.core.arrays import Array
from reverie.data.sampler import NStepTransitions
from reverie.methods.sac import losses, networks, prior
from reverie.methods.sac.config import ActorSettings, CriticSettings
from reverie.methods.sac.losses import ActorBatch, CriticBatch
from reverie.methods.sac.networks import VALUE_GAIN, BatchStatistics, Critic
from reverie.methods.sac.prior import Prior
from reverie.methods.sac.units import Units
from reverie.nets import penalty
from reverie.nets.chunks import rows_of
from reverie.nets.imitation import next_log_weight
from reverie.nets.normalisation import Scale, rescale_inputs, standardised
from reverie.nets.optimiser import averaged
from reverie.nets.scanning import scanned
from reverie.nets.soap import Soap, SoapState, new_soap_state, with_new_bases
from reverie.nets.types import Layer, Tensor, Terms
from reverie.runtime import resident

_SOAP = Soap()
_STATISTICS_RATE = 0.05
_MOST_KEPT = 10  # times by which the weights of an input may grow, to keep up with its scale


class Critics(TypedDict):
    critics: SoapState[list[Critic]]
    statistics: list[list[BatchStatistics]]  # the running ones of each critic's batch norm


C = TypeVar("C", bound=Critics)


class SACNetworks(Critics):
    actor: SoapState[list[Layer]]
    log_temperature: Tensor  # the entropy's weight, in typical rewards
    prior: NotRequired[Prior]


@dataclass(frozen=True)
class SACUpdate:
    actor: ActorSettings
    critic: CriticSettings

    def init(self, inputs: int, actions: int, random: np.random.Generator) -> SACNetworks:
        critics = new_critics(self.critic, inputs + actions, random)
        return SACNetworks(
            critics=critics["critics"],
            statistics=critics["statistics"],
            actor=new_soap_state(networks.new_actor(random, inputs, self.actor.hidden, actions)),
            log_temperature=np.array(np.log(self.actor.temperature), np.float32),
        )

    def train(
        self,
        state: SACNetworks,
        units: Units,
        replayed: NStepTransitions,
        random: np.random.Generator,
    ) -> tuple[SACNetworks, dict[str, float]]:
        """Do an iteration's updates. `replayed` holds one batch after another."""
        size, actions = self.critic.batch_size, replayed["action"].shape[1]
        rows = self.actor.every * size
        count = len(replayed["obs"]) // rows
        groups = (
            (
                rows_of(replayed, slice(first, first + rows)),
                random.standard_normal((rows + size, actions), np.float32),
            )
            for first in range(0, count * rows, rows)
        )
        units = jax.tree.map(lambda value: np.asarray(value, np.float32), units)
        state, terms = scanned(SACUpdate._group, self, units, state, groups, count)
        actor, critics = with_new_bases(state["actor"]), with_new_bases(state["critics"])
        state = {**state, "actor": actor, "critics": critics}
        return resident.kept(state), averaged([terms])

    def _group(
        self, units: Units, state: SACNetworks, group: tuple[NStepTransitions, Array]
    ) -> tuple[SACNetworks, Terms]:
        """Update the critics a few times, and then the actor once.

        The actor stays the same meanwhile, so one pass draws the next actions of all the batches.
        """
        (drawn, noise), size = group, self.critic.batch_size
        states = standardised(units.state, drawn["obs"])
        next_states = standardised(units.state, drawn["next_obs"])
        rows = CriticBatch(
            *(states, drawn["action"], drawn["reward"], drawn["penalty"], drawn["discount"]),
            next_states,
            *networks.action_and_log_prob(state["actor"]["weights"], next_states, noise[size:]),
        )
        batches = jax.tree.map(lambda column: column.reshape(-1, size, *column.shape[1:]), rows)
        temperature = jnp.exp(state["log_temperature"])
        step = functools.partial(critic_step, self.critic, units, temperature)
        state, terms = jax.lax.scan(step, state, batches)
        batch = ActorBatch(states[:size], drawn["action"][:size], noise[:size])
        if anchor := state.get("prior"):
            actions = prior.actions_of(anchor, drawn["obs"][:size])
            batch = batch._replace(prior=(*actions, jnp.exp(anchor["log_weight"])))
        state, more = self._actor_step(units, state, batch)
        return state, terms | more

    def _actor_step(
        self, units: Units, state: SACNetworks, batch: ActorBatch
    ) -> tuple[SACNetworks, Terms]:
        critics, temperature = folded_critics(state), jnp.exp(state["log_temperature"])
        loss = functools.partial(losses.actor_loss, self.actor, units, temperature, critics)
        actor, _, terms = _SOAP.step(loss, state["actor"], batch, self.actor.learning_rate)
        moved = losses.next_log_temperature(self.actor, state["log_temperature"], terms["entropy"])
        state = {**state, "actor": actor, "log_temperature": moved}
        if anchor := state.get("prior"):
            distance, allowed = jnp.asarray(terms["prior_distance"]), anchor["radius"] ** 2
            log_weight = next_log_weight(anchor["log_weight"], distance, allowed)
            state["prior"] = {**anchor, "log_weight": log_weight}
        return state, terms | {"temperature": temperature * units.reward.unit}


def new_critics(settings: CriticSettings, inputs: int, random: np.random.Generator) -> Critics:
    pair = [
        networks.new_critic(random, inputs, settings.hidden, settings.quantiles) for _ in range(2)
    ]
    return Critics(critics=new_soap_state(pair), statistics=[*map(networks.blank_statistics, pair)])


def critic_step(
    settings: CriticSettings, units: Units, temperature: jax.Array, state: C, batch: CriticBatch
) -> tuple[C, Terms]:
    loss = functools.partial(losses.critic_loss, units, temperature)
    critics, _, terms = _SOAP.step(loss, state["critics"], batch, settings.learning_rate)
    statistics = jax.tree.map(
        lambda old, new: old + _STATISTICS_RATE * (new - old),
        state["statistics"],
        terms.pop("batch_statistics"),
    )
    terms = {name: term * VALUE_GAIN * units.reward.unit for name, term in terms.items()}
    return cast(C, {**state, "critics": critics, "statistics": statistics}), terms


def folded_critics(state: Critics) -> list[list[Layer]]:
    return list(map(networks.folded, state["critics"]["weights"], state["statistics"]))


def rescaled(state: SACNetworks, old: Units, new: Units) -> SACNetworks:
    """Let the networks act and value in the new units as they did in the old."""
    actor, critics = jax.tree.map(lambda leaf: leaf, (state["actor"], state["critics"]))
    actor["weights"][0] = jax.tree.map(np.array, actor["weights"][0])
    factor, shift = new.reward.conversion(old.reward, old.discount)
    before = Scale(mean=old.state["mean"], std=old.state["std"])
    before["std"] = np.maximum(before["std"], new.state["std"] / _MOST_KEPT)
    rescale_inputs(actor["weights"][0], 0, before, new.state)
    statistics = []
    for critic, (first, *rest) in zip(critics["weights"], state["statistics"], strict=True):
        hidden = critic["hidden"][1:]  # Only what changes is copied, so the rest stays resident.
        critic |= jax.tree.map(np.array, {**critic, "hidden": critic["hidden"][:1]})
        critic["hidden"] += hidden
        # What a first layer's bias would gain, the mean that its norm subtracts loses.
        layer = Layer(weights=critic["hidden"][0]["weights"], bias=-np.array(first["mean"]))
        rescale_inputs(layer, 0, before, new.state)
        statistics.append([BatchStatistics(mean=-layer["bias"], variance=first["variance"]), *rest])
        critic["output"]["weights"] *= factor
        critic["output"]["bias"] *= factor
        critic["output"]["bias"] += shift / VALUE_GAIN
        if old.reward.penalty and new.reward.penalty:
            critic["penalty"]["bias"] += penalty.shift(old.reward.penalty / new.reward.penalty)
    return {
        **state,
        "actor": actor,
        "critics": critics,
        "statistics": statistics,
        "log_temperature": np.array(state["log_temperature"] + math.log(factor), np.float32),
    }


def with_penalty(state: C) -> C:
    """Give the critics an output for penalties, if they have none."""
    critics: Any = dict(state["critics"])
    if "penalty" not in (first := critics["weights"][0]):
        added: Any = new_soap_state(penalty.new_layer(len(first["output"]["weights"])))
        for key in added.keys() - {"count"}:
            critics[key] = [{**critic, "penalty": added[key]} for critic in critics[key]]
    return cast(C, {**state, "critics": critics})
