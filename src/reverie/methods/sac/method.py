"""`sac`. One job collects with the actor, while another trains it and its critics."""

import functools
from dataclasses import replace
from typing import Any, NotRequired, TypedDict

import numpy as np

from reverie.agents.policy import PolicyBundle
from reverie.core import seeds
from reverie.core.errors import InputError
from reverie.core.seeds import Purpose
from reverie.data.coverage import Features
from reverie.data.demonstrations import Demonstrations
from reverie.data.sampler import NStepTransitions, Sampler
from reverie.engines import Engine
from reverie.methods.common import exploration, start
from reverie.methods.common.exploration import Bonus, Strength
from reverie.methods.common.learner import Job, Learner, Metrics, Streams
from reverie.methods.common.method import RunContext
from reverie.methods.common.network_checks import require_numbers
from reverie.methods.common.online import OnlineMethod
from reverie.methods.sac import novelty, prior, update
from reverie.methods.sac.config import SACConfig
from reverie.methods.sac.networks import VALUE_GAIN
from reverie.methods.sac.policy import Behaviour, SoftActor, SoftActorPolicy
from reverie.methods.sac.prior import Prior
from reverie.methods.sac.units import (
    SACStatistics,
    Units,
    batches,
    blank_statistics,
    statistics_for,
    units_of,
    with_shard,
)
from reverie.methods.sac.update import SACNetworks, SACUpdate
from reverie.nets.disagreement import BATCH
from reverie.nets.soap import new_soap_state
from reverie.runtime.limits import require_memory
from reverie.spaces.goal_places import GoalPlaces
from reverie.spaces.preprocessor import Preprocessor
from reverie.storage.episodes import Shard

_INHERITED = 10_000  # observations, for which an earlier agent's scale counts


class SACState(TypedDict):
    networks: SACNetworks
    statistics: SACStatistics
    bonus: NotRequired[Bonus]


class SAC(OnlineMethod):
    def __init__(self, config: SACConfig, context: RunContext) -> None:
        learner = SACLearner(config, context.preprocessor, context.step_limit)
        super().__init__(config, context, learner, Purpose.OFF_POLICY, config.hindsight)


class SACLearner(Learner[SACState]):
    def __init__(self, config: SACConfig, preprocessor: Preprocessor, step_limit: int) -> None:
        require_numbers(config.method, preprocessor)
        if preprocessor.actions.layout.kind != "range":
            raise InputError(
                f"{config.method} needs continuous actions, and these are "
                f"{preprocessor.actions.space}. Use dreamer or ppo."
            )
        self.config, self.preprocessor, self.step_limit = config, preprocessor, step_limit
        self.inputs = preprocessor.observations.vector_size
        self.actions = preprocessor.actions.layout
        self._state_columns = Features.of(preprocessor.observations).columns
        self._wanted = np.ones(len(self._state_columns), bool)
        if goals := GoalPlaces.of(preprocessor.observations):  # Only what is achieved counts.
            self._wanted = np.isin(self._state_columns, np.r_[goals.achieved])
        self.update = SACUpdate(config.actor, config.critic)
        row = 4.0 * (2 * self.inputs + 2 * self.actions.size + 8)
        decisions = max(config.collect.warm_up, config.updates * config.collect.per_update)
        require_memory(
            4 * row * (config.updates * config.critic.batch_size + decisions),
            "An iteration's transitions",
            "Lower updates, critic.batch_size, collect.warm_up or collect.per_update.",
        )

    def init(self) -> SACState:
        earlier = start.earlier(self.config.start, SoftActorPolicy.kind, self.preprocessor)
        return self.first_state(earlier.parameters if earlier else None)

    def first_state(self, earlier: SoftActor | None) -> SACState:
        random = seeds.stream(self.config.seed, Purpose.WEIGHTS)
        state = SACState(
            networks=self.update.init(self.inputs, self.actions.size, random),
            statistics=blank_statistics(self.preprocessor.observations.vector_size),
        )
        if earlier and start.same_shapes(earlier["actor"], state["networks"]["actor"]["weights"]):
            state = self._following(state, earlier, _INHERITED)
            return state if self.config.demonstrations.fade else self.faded(state, 1)
        return state

    def imitating(
        self, state: SACState, shown: Demonstrations, random: np.random.Generator, engine: Engine
    ) -> tuple[SACState, Metrics]:
        has_weights = "prior" in state["networks"]
        return (state, {}) if has_weights else self.cloned(state, shown, random, engine)

    def cloned(
        self, state: SACState, shown: Demonstrations, random: np.random.Generator, engine: Engine
    ) -> tuple[SACState, Metrics]:
        weights, anchor = state["networks"]["actor"]["weights"], state["networks"].get("prior")
        scale = anchor["scale"] if anchor else None
        clone, terms = prior.cloned(self.actions, weights, shown, random, engine, scale)
        return self._following(state, clone, _INHERITED if anchor else len(shown)), terms

    def _following(self, state: SACState, first: SoftActor, count: float) -> SACState:
        """Begin with this actor, whose scale counts as that of so many observations."""
        radius = prior.radius_at(-1)
        anchor = Prior(
            actor=first["actor"],
            scale=first["scale"],
            log_weight=np.ones_like(radius),
            radius=radius,
        )
        networks: SACNetworks = {
            **state["networks"],
            "actor": new_soap_state(first["actor"]),
            "prior": anchor,
        }
        return SACState(networks=networks, statistics=statistics_for(first["scale"], count))

    def faded(self, state: SACState, share: float) -> SACState:
        networks = state["networks"].copy()
        if (anchor := networks.pop("prior", None)) and share < 1:
            networks["prior"] = {**anchor, "radius": prior.radius_at(share)}
        return {**state, "networks": networks}

    def with_bonus(self, state: SACState, strength: Strength | None) -> SACState:
        sizes = len(self._state_columns), self.actions.size
        if strength:
            state = {**state, "statistics": {**state["statistics"], "sparse": True}}
        units = self.units(state["statistics"])
        factor = exploration.shrinking(state, strength, units.reward.unit, units.discount)
        if factor < 1:
            smaller = units._replace(reward=units.reward._replace(unit=units.reward.unit / factor))
            state = {**state, "networks": update.rescaled(state["networks"], units, smaller)}
        return exploration.with_bonus(state, strength, self.config.seed, *sizes)

    def measure(self, state: SACState, shard: Shard) -> SACState:
        networks, statistics = state["networks"], with_shard(state["statistics"], shard)
        units = self.units(statistics)
        if units.reward.penalty:
            networks = update.with_penalty(networks)
        if networks["actor"]["count"] or _is_inherited(state["statistics"]):
            networks = update.rescaled(networks, self.units(state["statistics"]), units)
        return {**state, "networks": networks, "statistics": statistics}

    def units(self, statistics: SACStatistics) -> Units:
        return units_of(statistics, self.config.critic, self.step_limit / self.config.action_repeat)

    def jobs(
        self, state: SACState, sampler: Sampler, streams: Streams, imitation: float = 1
    ) -> list[Job]:
        units, random = self.units(state["statistics"])._replace(imitation=imitation), streams[0]
        given = state["networks"], units, self.sample(sampler, units, random), random
        if not (bonus := state.get("bonus")):
            return [functools.partial(self.update.train, *given)]
        evenly = replace(sampler, recency=0, hindsight=None)
        steps = evenly.transitions(novelty.STEPS * BATCH, random)
        job = novelty.NoveltyJob(bonus, self._state_columns, self._wanted, steps)
        return [functools.partial(novelty.train, job, self.update, *given)]

    def sample(
        self, sampler: Sampler, units: Units, random: np.random.Generator
    ) -> NStepTransitions:
        return batches(sampler, units, self.config.critic, self.config.updates, random)

    def with_results(self, state: SACState, results: list[Any]) -> tuple[SACState, Metrics]:
        [(networks, metrics, *bonus)] = results
        state = {**state, "networks": networks}
        return {**state, "bonus": bonus[0]} if bonus else state, metrics

    def agent(self, state: SACState) -> PolicyBundle:
        scale = self.units(state["statistics"]).state
        actor = SoftActor(scale=scale, actor=state["networks"]["actor"]["weights"])
        return PolicyBundle(SoftActorPolicy(self.actions), actor, self.preprocessor)

    def behaviour(self, state: SACState) -> Behaviour:
        return behaviour_of(state["networks"], self.units(state["statistics"]))


def _is_inherited(statistics: SACStatistics) -> bool:
    """Whether they are from `statistics_for`, so that the actor has been trained in their scale."""
    rewards = statistics["rewards"]
    return bool(statistics["obs"]["count"]) and not (rewards["paid"]["count"] or rewards["zeros"])


def behaviour_of(networks: SACNetworks, units: Units) -> Behaviour:
    """Return what a planner needs of them."""
    critics = update.folded_critics(networks)
    for *_, last in critics:
        last["bias"][0] += units.constant
    behaviour = Behaviour(
        scale=units.state,
        actor=networks["actor"]["weights"],
        critics=critics,
        value_unit=np.array(VALUE_GAIN * units.reward.unit, np.float32),
        pessimism=np.array(units.pessimism, np.float32),
        discount=np.array(units.discount, np.float32),
    )
    if units.reward.penalty:
        behaviour["penalty"] = np.array(units.largest_penalty, np.float32)
    if anchor := networks.get("prior"):
        behaviour["reach"] = np.array(anchor["radius"] * prior.LEAST_SPREAD, np.float32)
    return behaviour
