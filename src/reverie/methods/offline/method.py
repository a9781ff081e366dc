"""`offline`: clone the logs, and then move the clone's actions a bounded way up their value."""

import functools
from dataclasses import replace
from typing import NotRequired

from reverie.core import seeds
from reverie.core.arrays import Tree
from reverie.core.errors import InputError
from reverie.core.seeds import Purpose
from reverie.data import logged
from reverie.data.sampler import Sampler
from reverie.methods.common import goals
from reverie.methods.common.method import RunContext, StepLog
from reverie.methods.common.network_checks import require_numbers
from reverie.methods.offline.clone import Clone, Cloned
from reverie.methods.offline.config import OfflineConfig
from reverie.methods.offline.update import Improvement, ImprovementJob, ImprovementState
from reverie.methods.sac.units import batches, blank_statistics, units_of, with_shard
from reverie.nets.optimiser import with_average

_AVERAGING = 0.2


class OfflineState(Cloned):
    improved: NotRequired[ImprovementState]
    average: NotRequired[Tree]


class Offline(Clone[OfflineState]):
    HELD_OUT = ""

    def __init__(self, config: OfflineConfig, context: RunContext) -> None:
        require_numbers(config.method, context.preprocessor, "clone")
        hindsight = goals.hindsight_for(context, config.hindsight)
        super().__init__(config, context, hindsight.places if hindsight else None)
        for log in context.logs.values():
            if log.rewards is None:
                raise InputError(f"{log.source} has no rewards, which offline needs. Use clone.")
        self.config = config
        shards = logged.for_replay(context.logs, context.preprocessor)
        self._sampler = Sampler.of_logs(shards, hindsight.columns if hindsight else None)
        self._warnings = {}
        if hindsight and self._sampler.memory:
            found, self._warnings["hindsight"] = goals.relabelling(hindsight, self._sampler.memory)
            self._sampler = replace(self._sampler, hindsight=found)
            shards = [hindsight.measured(shard, found) for shard in shards]
        blank = blank_statistics(self.net.vector)
        longest = max(log.lengths.max() for log in context.logs.values())  # stands for the limit
        self._units = units_of(functools.reduce(with_shard, shards, blank), config.critic, longest)
        self._update = Improvement(self.net, config.improve, config.critic)

    def step(self, state: OfflineState, iteration: int) -> tuple[OfflineState, StepLog]:
        settings = self.config.improve
        if iteration <= settings.after:
            return super().step(state, iteration)
        random, units = (
            seeds.stream(self.config.seed, Purpose.OFFLINE, iteration),
            self._units,
        )
        prior = state["clone"]["best"]
        improved = state.get("improved") or self._update.init(prior, units, random)
        replayed = batches(self._sampler, units, self.config.critic, settings.updates, random)
        share = float(iteration > settings.after + 1)  # The actor waits while the critics begin.
        job = ImprovementJob(improved, prior, state["scales"], units, replayed, share, random)
        [(improved, metrics)] = self.context.accelerated.map(Improvement.train, self._update, [job])
        state, done = {**state, "improved": improved}, iteration - settings.after
        return with_average(state, improved["actor"]["weights"], _AVERAGING, done), StepLog(
            metrics, warnings=self._warnings
        )

    def stage(self, iteration: int) -> str:
        return super().stage(iteration) if iteration <= self.config.improve.after else "improving"

    def actor(self, state: OfflineState) -> Tree:
        if "improved" not in state:
            return super().actor(state)
        return state.get("average", state["improved"]["actor"]["weights"])
