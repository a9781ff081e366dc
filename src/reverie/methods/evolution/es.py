"""A network evolved by any of the strategies. An iteration is a generation."""

import math
from dataclasses import dataclass
from typing import Any, NotRequired

import numpy as np

from reverie.agents.policy import PolicyBundle
from reverie.core import seeds
from reverie.core.arrays import Array
from reverie.core.seeds import Purpose
from reverie.methods.common import cloning, evolving, start
from reverie.methods.common.method import Demand, Method, RunContext, StepLog
from reverie.methods.evolution.config import ESConfig
from reverie.methods.evolution.genome import GenomeLayout
from reverie.methods.evolution.policy import NetworkPolicy, NetworkWeights
from reverie.nets.normalisation import moments_of, statistics_behind
from reverie.nets.types import Terms
from reverie.rollouts.metrics import info_metrics
from reverie.rollouts.spec import RolloutResult, Statistics, merged_statistics
from reverie.runtime.limits import require_memory
from reverie.search.strategies import strategy_for

_MEASURED = 512  # of a teacher's images


@dataclass(frozen=True)
class _Cloning:
    policy: NetworkPolicy

    def __call__(self, weights: NetworkWeights, given: Any) -> tuple[Any, Terms]:
        return self.policy.cloning_loss(weights, given)


class ESState(evolving.Evolving):
    statistics: Statistics
    mean_steps: float | None
    to_clone: NotRequired[bool]


class EvolutionStrategy(Method[ESState]):
    def __init__(self, config: ESConfig, context: RunContext) -> None:
        self.config, self.context = config, context
        self.layout = GenomeLayout.design(config.network, context.preprocessor)
        copies = config.search.population * (4 + 2 * config.search.episodes)
        remedy = "Lower search.population, search.episodes or the network's size."
        require_memory(8.0 * copies * self.layout.size, "A generation", remedy)
        self.strategy = strategy_for(config.search, self.layout.size)

    def init(self) -> ESState:
        random = seeds.stream(self.config.seed, Purpose.WEIGHTS)
        first = self.layout.draw(random, self.config.network.initial_bias, readout=0)
        settings, policy = self.config.start, self.layout.policy
        earlier = start.earlier(settings, policy.kind, self.context.preprocessor)
        if not (earlier and earlier.policy == policy):
            state = self._around(first, {})
            return {**state, "to_clone": True} if settings.agent else state
        scales = earlier.parameters["scales"]
        statistics = {part: statistics_behind(scale, 1) for part, scale in scales.items()}
        if "image" in statistics:  # whose scale adds 1
            statistics["image"]["variance"] = statistics["image"]["variance"] - 1
        return self._around(self.layout.genome(earlier.parameters), statistics)

    def _around(self, genome: Array, statistics: Statistics) -> ESState:
        search = self.strategy.init(genome, self.config.search.step_size)
        return ESState(search=search, best=None, statistics=statistics, mean_steps=None)

    def _cloned(self, state: ESState) -> tuple[ESState, StepLog]:
        """Let the teacher play, and search around its clone."""
        random, settings = seeds.stream(self.config.seed, Purpose.TEACHER), self.config.start
        played, log = start.teach(self.context, settings, settings.warm_up, random)
        shown, layout = start.shown_in(self.context, *played.shards), self.layout
        seen = shown.draw(_MEASURED, random)
        parts = seen.keys() - {"action"} if self.config.network.normalise else ()
        statistics = {part: moments_of(seen[part]) for part in parts}
        if "vector" in statistics:
            statistics["vector"] = shown.statistics()
        weights, scales = layout.weights(state["search"]["mean"]), layout.scales(statistics)
        loss, engine = _Cloning(layout.policy), self.context.accelerated
        weights, terms = cloning.cloned(engine, shown, loss, weights, scales, random)
        return self._around(layout.genome(weights), statistics), log.joined(StepLog(terms))

    def step(self, state: ESState, iteration: int) -> tuple[ESState, StepLog]:
        if state.get("to_clone"):
            return self._cloned(state)
        settings, random = self.config.search, seeds.stream(self.config.seed, Purpose.ES, iteration)
        candidates = self.strategy.ask(state["search"], settings.population, random)
        shape = settings.episodes, settings.population
        groups = self.strategy.pairs(settings.population)  # those in a group share their seeds
        groups = np.zeros_like(groups) if settings.shared_episodes else groups
        episodes = seeds.for_training(random, math.prod(shape)).reshape(shape)[:, groups]
        usual = state["mean_steps"]
        played = self.context.runner.collect_episodes(
            self.agent(state),
            episodes.ravel(),
            members=self.layout.weights(np.tile(candidates, (settings.episodes, 1))),
            patience=settings.patience,
            cap=math.ceil(settings.length_cap * usual) if settings.length_cap and usual else None,
            measure=iteration <= self.config.network.normalise and not self.config.start.agent,
        )
        scores = evolving.scores_of(played.returns.reshape(shape), settings)
        search, steps = self.strategy.tell(state["search"], candidates, scores), played.steps
        mean_steps, totals = float(steps.mean()), steps.reshape(shape).sum(axis=0)
        log = evolving.generation_log(scores, search["step_size"], mean_steps, steps=totals)
        statistics = merged_statistics(state["statistics"], played.statistics)
        state = {**state, "search": search, "statistics": statistics, "mean_steps": mean_steps}
        return state, log.joined(StepLog(info_metrics("train", played), int(steps.sum())))

    def demand(self, iteration: int) -> Demand:
        if iteration == 1 and self.config.start.agent:
            return Demand(episodes=1)
        return Demand(self.config.search.population * self.config.search.episodes)

    def stage(self, iteration: int) -> str:
        return self.strategy.name

    def agent(self, state: ESState) -> PolicyBundle:
        mean = state["search"]["mean"]
        return self.layout.agent(mean, state["statistics"], self.context.preprocessor)

    def on_eval(self, state: ESState, result: RolloutResult) -> tuple[ESState, StepLog]:
        return evolving.after_eval(self.strategy, state, float(result.returns.mean())), StepLog({})
