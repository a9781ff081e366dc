"""`sac`. One job collects with the actor, while another trains it and its critics."""

import functools
from typing import Any, TypeVar, cast

import numpy as np

from reverie.agents.policy import PolicyBundle
from reverie.agents.random_policy import RandomPolicy
from reverie.core import seeds
from reverie.core.errors import InputError
from reverie.core.seeds import Purpose
from reverie.data import reward_scale
from reverie.data.replay_memory import Replayed
from reverie.methods.common.method import RunContext, StepLog
from reverie.methods.common.network_checks import require_numbers
from reverie.methods.common.online import Job, OnlineMethod, OnlineState, nothing_collected
from reverie.methods.sac import statistics
from reverie.methods.sac import update as off_policy
from reverie.methods.sac.behaviour import Behaviour
from reverie.methods.sac.config import SACConfig
from reverie.methods.sac.policy import SoftActor, SoftActorPolicy
from reverie.methods.sac.update import OffPolicyJob, OffPolicyLearner, OffPolicyState, Units
from reverie.runtime.limits import require_memory
from reverie.storage.episodes import Shard


class SACState(OnlineState):
    learner: OffPolicyState
    statistics: statistics.Statistics


S = TypeVar("S", bound=SACState)


class SAC(OnlineMethod[S]):
    def __init__(self, config: SACConfig, context: RunContext) -> None:
        seen, actions = context.preprocessor.observations, context.preprocessor.actions
        require_numbers(config.method, context.preprocessor)
        if actions.layout.kind != "range":
            raise InputError(
                f"{config.method} needs continuous actions, and these are {actions.space}. Use "
                "dreamer or ppo."
            )
        super().__init__(config, context, Purpose.OFF_POLICY)
        self.config, self.actions = config, actions.layout
        self.inputs = seen.vector_size
        self.learner = OffPolicyLearner(config.actor, config.critic)
        row = 4.0 * (2 * seen.vector_size + 2 * actions.layout.size + 8)
        decisions = max(config.collect.warm_up, config.updates * config.collect.per_update)
        require_memory(
            4 * row * (config.updates * config.critic.batch_size + decisions),
            "An iteration's transitions",
            "Lower updates, critic.batch_size, collect.warm_up or collect.per_update.",
        )

    def init(self) -> S:
        size = self.context.preprocessor.observations.vector_size
        random = seeds.stream(self.config.seed, Purpose.WEIGHTS)
        learner = self.learner.init(self.inputs, self.actions.size, random)
        state = SACState(**nothing_collected(), learner=learner, statistics=statistics.blank(size))
        return cast(S, state)

    def step(self, state: S, iteration: int) -> tuple[S, StepLog]:
        state, log = super().step(state, iteration)
        if iteration == 1:  # the agent takes over from random play, in mid-episode
            carry = self.explorer(state).initial_carry
            state["collectors"] = [
                {**own, "carry": carry(own["seeds"])} for own in state["collectors"] or ()
            ]
        return state, log

    def latest(self, state: S) -> PolicyBundle:
        return PolicyBundle(
            SoftActorPolicy(self.actions), self.actor(state), self.context.preprocessor
        )

    def actor(self, state: S) -> SoftActor:
        return SoftActor(scale=self.units(state).state, actor=state["learner"]["actor"]["weights"])

    def behaviour(self, state: S) -> Behaviour:
        return off_policy.behaviour(state["learner"], self.units(state))

    def units(self, state: S) -> Units:
        measured, critic = state["statistics"], self.config.critic
        decisions = self.context.step_limit / self.config.action_repeat
        ends = measured["rewards"]["ends"]
        return Units(
            statistics.state_scale(measured),
            reward_scale.scale_of(measured["rewards"]),
            critic.discount_for(decisions, ends),
            (1.0 if ends else 0.5) if critic.pessimism is None else critic.pessimism,
        )

    def explorer(self, state: S) -> PolicyBundle:
        if self.has_played(state):
            return super().explorer(state)
        return PolicyBundle(RandomPolicy(self.actions), {}, self.context.preprocessor)

    def updates(
        self, state: S, first: np.random.Generator, second: np.random.Generator
    ) -> list[Job]:
        replayed = self.replayed(state, first)
        job = OffPolicyJob(state["learner"], self.units(state), replayed, first)
        return [functools.partial(self.learner.train, job)]

    def replayed(self, state: S, random: np.random.Generator) -> Replayed:
        config, units = self.config, self.units(state)
        count = config.updates * config.critic.batch_size
        spans = self.learner.spans(count, units.reward)
        return self.memory.sample_transitions(
            count, random, config.replay.recency, spans, units.discount, units.reward
        )

    def learned(self, state: S, results: list[Any]) -> tuple[S, StepLog]:
        learner, metrics = results[0]
        return cast(S, {**state, "learner": learner}), StepLog(metrics)

    def measured(self, state: S, shard: Shard) -> S:
        after = cast(S, {**state, "statistics": statistics.updated(state["statistics"], shard)})
        learner, units = state["learner"], self.units(after)
        if units.reward.penalty:
            learner = off_policy.with_penalty(learner)
        if learner["actor"]["count"]:
            learner = off_policy.rescaled(learner, self.units(state), units)
        return cast(S, {**after, "learner": learner})
