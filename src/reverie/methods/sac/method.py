"""`sac`. One job collects with the actor, while another trains it and its critics."""

import functools
from typing import Any, TypedDict

import numpy as np

from reverie.agents.policy import PolicyBundle
from reverie.core import seeds
from reverie.core.errors import InputError
from reverie.core.seeds import Purpose
from reverie.data import reward_scale
from reverie.data.sampler import NStepTransitions, Sampler
from reverie.methods.common.learner import Job, Learner, Metrics, Streams
from reverie.methods.common.method import RunContext
from reverie.methods.common.network_checks import require_numbers
from reverie.methods.common.online import OnlineMethod
from reverie.methods.sac import update
from reverie.methods.sac.config import SACConfig
from reverie.methods.sac.networks import VALUE_GAIN
from reverie.methods.sac.policy import Behaviour, SoftActor, SoftActorPolicy
from reverie.methods.sac.units import (
    SACStatistics,
    Units,
    blank_statistics,
    state_scale,
    with_shard,
)
from reverie.methods.sac.update import SACNetworks, SACUpdate
from reverie.runtime.limits import require_memory
from reverie.spaces.preprocessor import Preprocessor
from reverie.storage.episodes import Shard


class SACState(TypedDict):
    networks: SACNetworks
    statistics: SACStatistics


class SAC(OnlineMethod):
    def __init__(self, config: SACConfig, context: RunContext) -> None:
        learner = SACLearner(config, context.preprocessor, context.step_limit)
        super().__init__(config, context, learner, Purpose.OFF_POLICY)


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
        self.update = SACUpdate(config.actor, config.critic)
        row = 4.0 * (2 * self.inputs + 2 * self.actions.size + 8)
        decisions = max(config.collect.warm_up, config.updates * config.collect.per_update)
        require_memory(
            4 * row * (config.updates * config.critic.batch_size + decisions),
            "An iteration's transitions",
            "Lower updates, critic.batch_size, collect.warm_up or collect.per_update.",
        )

    def init(self) -> SACState:
        random = seeds.stream(self.config.seed, Purpose.WEIGHTS)
        return SACState(
            networks=self.update.init(self.inputs, self.actions.size, random),
            statistics=blank_statistics(self.preprocessor.observations.vector_size),
        )

    def measure(self, state: SACState, shard: Shard) -> SACState:
        networks, statistics = state["networks"], with_shard(state["statistics"], shard)
        units = self.units(statistics)
        if units.reward.penalty:
            networks = update.with_penalty(networks)
        if networks["actor"]["count"]:
            networks = update.rescaled(networks, self.units(state["statistics"]), units)
        return SACState(networks=networks, statistics=statistics)

    def units(self, statistics: SACStatistics) -> Units:
        critic, ends = self.config.critic, statistics["rewards"]["ends"]
        return Units(
            state_scale(statistics),
            reward_scale.scale_of(statistics["rewards"]),
            critic.discount_for(self.step_limit / self.config.action_repeat, ends),
            (1.0 if ends else 0.5) if critic.pessimism is None else critic.pessimism,
        )

    def jobs(self, state: SACState, sampler: Sampler, streams: Streams) -> list[Job]:
        units, random = self.units(state["statistics"]), streams[0]
        replayed = self.sample(sampler, units, random)
        return [functools.partial(self.update.train, state["networks"], units, replayed, random)]

    def sample(
        self, sampler: Sampler, units: Units, random: np.random.Generator
    ) -> NStepTransitions:
        """Draw all the batches of an iteration.

        Where there are penalties, every other transition teaches them, and has a single step. In a
        longer one, those of old, random actions would be noise far larger than all other rewards.
        """
        critic = self.config.critic
        count = self.config.updates * critic.batch_size
        n_steps = np.resize([1 if units.reward.penalty else critic.n_steps, critic.n_steps], count)
        return sampler.transitions(count, random, n_steps, units.discount, units.reward)

    def with_results(self, state: SACState, results: list[Any]) -> tuple[SACState, Metrics]:
        [(networks, metrics)] = results
        return {**state, "networks": networks}, metrics

    def agent(self, state: SACState) -> PolicyBundle:
        scale = self.units(state["statistics"]).state
        actor = SoftActor(scale=scale, actor=state["networks"]["actor"]["weights"])
        return PolicyBundle(SoftActorPolicy(self.actions), actor, self.preprocessor)

    def behaviour(self, state: SACState) -> Behaviour:
        return behaviour_of(state["networks"], self.units(state["statistics"]))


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
    return behaviour
