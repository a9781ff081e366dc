"""`dreamer`. An iteration runs three jobs side by side, each on what the last iteration left.

One collects with the agent, one trains the model on the replay buffer, and one trains the actor and
the critic in the model's imagination.
"""

import functools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from reverie.agents.policy import PolicyBundle
from reverie.core import seeds
from reverie.core.arrays import Array, Columns
from reverie.core.seeds import Purpose
from reverie.methods.common.method import RunContext, StepLog
from reverie.methods.common.online import Job, OnlineMethod, OnlineState, nothing_collected
from reverie.methods.dreamer import build, statistics, two_hot
from reverie.methods.dreamer.behaviour_update import (
    Behaviour,
    BehaviourJob,
    Dynamics,
    new_behaviour,
    rescaled,
    train_behaviour,
)
from reverie.methods.dreamer.config import DreamerConfig
from reverie.methods.dreamer.model import Networks, RSSMModelWeights, RSSMScales
from reverie.methods.dreamer.model_update import ModelJob, Starts, train_model
from reverie.methods.dreamer.policy import DreamerParameters
from reverie.nets.soap import SoapState, new_soap_state
from reverie.storage.episodes import Shard

_GROWTH, _GROWTH_WITH_PATCHES = 1.0, 0.02


class DreamerState(OnlineState):
    model: SoapState[Networks]
    behaviour: Behaviour
    starts: Starts | None
    statistics: statistics.Statistics


class Dreamer(OnlineMethod[DreamerState]):
    def __init__(self, config: DreamerConfig, context: RunContext) -> None:
        super().__init__(config, context, Purpose.DREAMER)
        self.config = config
        self.policy = build.design(config, context.preprocessor)

    def init(self) -> DreamerState:
        random = seeds.stream(self.config.seed, Purpose.WEIGHTS)
        return DreamerState(
            **nothing_collected(),
            model=new_soap_state(self.policy.model.init(random)),
            behaviour=new_behaviour(self.policy, self.config.imagination, random),
            starts=None,
            statistics=statistics.blank(self.policy.model),
        )

    def first_useful_iteration(self) -> int:
        return 3

    def latest(self, state: DreamerState) -> PolicyBundle:
        networks, scales = state["model"]["weights"], statistics.scales(state["statistics"])
        parameters = DreamerParameters(
            scales=scales,
            encoder=networks["encoder"],
            rssm=networks["rssm"],
            actor=state["behaviour"]["train_state"]["weights"]["actor"],
        )
        model = RSSMModelWeights(networks=networks, scales=scales)
        return PolicyBundle(self.policy, parameters, self.context.preprocessor, model)

    def explorer(self, state: DreamerState) -> PolicyBundle:
        policy = replace(self.policy, deterministic=False, hold=self.config.collect.hold)
        return replace(super().explorer(state), policy=policy)

    def per_update(self, iteration: int) -> float:
        collect, done = self.config.collect, (iteration - 1) * self.config.updates
        usual = _GROWTH_WITH_PATCHES if self.policy.model.patches else _GROWTH
        growth = usual if collect.growth is None else collect.growth
        return min(collect.per_update + growth * (done / 1000) ** 1.5, collect.most_per_update)

    def measured(self, state: DreamerState, shard: Shard) -> DreamerState:
        found = statistics.updated(state["statistics"], self.policy.model, shard)
        old, new = map(statistics.rewards, (state["statistics"], found))
        conversion = new.conversion(old, self.config.imagination.discount)
        return {
            **state,
            "statistics": found,
            "behaviour": rescaled(state["behaviour"], *conversion),
        }

    def learned(self, state: DreamerState, results: list[Any]) -> tuple[DreamerState, StepLog]:
        model, starts, metrics = results[0]
        behaviour, more = results[1] if len(results) > 1 else (state["behaviour"], {})
        state = {**state, "model": model, "starts": starts, "behaviour": behaviour}
        return state, StepLog(metrics | more)

    def updates(
        self, state: DreamerState, first: np.random.Generator, second: np.random.Generator
    ) -> list[Job]:
        """The model's, and once that has left some starts, the behaviour's."""
        config, scales = self.config, statistics.scales(state["statistics"])
        weights = statistics.error_weights(state["statistics"], config.model.observation_nats)
        sequences, may_start = self._sample(first)
        rewards = statistics.rewards(state["statistics"])
        span = statistics.reward_range(state["statistics"])
        sequences["reward"] = (sequences["reward"] - rewards.centre) / rewards.unit
        job = ModelJob(state["model"], scales, weights, span, sequences, may_start, first)
        updates: list[Job] = [functools.partial(train_model, self.policy.model, config, job)]
        if starts := state["starts"]:
            networks = state["model"]["weights"]
            best, centre = np.array([span[1], rewards.centre / rewards.unit], np.float32)
            centred: RSSMScales = {**scales, "reward_values": two_hot.values_within(*span)}
            dynamics = Dynamics(networks["rssm"], networks["outcome"], centred, best, centre)
            dreams = BehaviourJob(state["behaviour"], dynamics, starts, second)
            updates.append(functools.partial(train_behaviour, self.policy, config, dreams))
        return updates

    def _sample(self, random: np.random.Generator) -> tuple[Columns, Array]:
        """An iteration's batches, and whether a dream may start at each of their rows.

        Each column of a batch goes on where it stopped in the batch before, until its sequence
        ends. They do so at different times.
        """
        config, settings = self.config, self.config.model
        size, context, length = (
            settings.batch_size,
            settings.context,
            config.updates * settings.window,
        )
        each = math.ceil(length / context) + 1
        sample = self.memory.sample_sequences(size * each, context, random, config.replay.recency)
        times = np.arange(length)[:, None]
        places = times + random.integers(context, size=size) + np.arange(size) * each * context
        columns = {key: own.reshape(-1, *own.shape[2:])[places] for key, own in sample.items()}
        columns["first"][0] = True

        # After a jump into mid-episode, the model does not yet know what is going on.
        since = np.minimum(places % context, times)
        begun = np.maximum.accumulate(np.where(columns["first"] & (since > 0), times, -1))
        may_start = (since >= config.imagination.burn_in) | (begun > times - since)
        may_start &= ~columns["terminated"] | columns["terminated"][may_start].all()

        shape = config.updates, settings.window, size
        columns = {key: own.reshape(*shape, *own.shape[2:]) for key, own in columns.items()}
        if "image" in columns:
            columns["image"] = np.array([b"".join(own.flat) for own in columns["image"]], object)
        return columns, may_start.reshape(shape)
