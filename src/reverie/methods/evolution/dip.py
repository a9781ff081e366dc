"""Deep Innovation Protection (Risi and Stanley, 2021), and without protection a plain GA.

A change to vision or memory leaves the controller out of step with them. So such a child counts as
young, and selection on both age and score gives its descendants time to catch up.
"""

from typing import NamedTuple, TypedDict

import numpy as np

from reverie.agents.policy import PolicyBundle
from reverie.core import seeds
from reverie.core.arrays import Array
from reverie.core.errors import InputError
from reverie.core.seeds import Purpose
from reverie.core.settings import at
from reverie.engines.serialization import Blob
from reverie.methods.common import evolving
from reverie.methods.common.method import Demand, Method, RunContext, StepLog
from reverie.methods.evolution.config import DIPConfig
from reverie.methods.evolution.genome import GenomeLayout
from reverie.methods.evolution.policy import NetworkWeights
from reverie.rollouts.metrics import info_metrics
from reverie.rollouts.spec import RolloutResult, Statistics, merged_statistics
from reverie.runtime.limits import require_memory
from reverie.search.settings import decayed

Random = np.random.Generator


class DIPState(TypedDict):
    genomes: Array  # (population, weights), in order of merit with the elite first
    ages: Array  # (population,), like `ids`
    ids: Array
    statistics: Statistics


class Individual(NamedTuple):
    """A genome in the form that is sent to workers: a blob, and for a child its mutation's seed."""

    layout: GenomeLayout
    origin: Blob
    id: int
    age: int
    parents: tuple[int, ...] = ()
    mutated: tuple[str, ...] = ()
    seed: int = 0
    step_size: float = 0

    def genome(self) -> Array:
        genome, random = self.origin.array.copy(), np.random.default_rng(self.seed)
        for module in self.mutated:
            part = genome[self.layout.modules[module]]
            part += np.float32(self.step_size) * random.standard_normal(len(part), np.float32)
        return genome

    def __call__(self) -> NetworkWeights:
        return self.layout.weights(self.genome())


def pareto_fronts(ages: Array, scores: Array) -> Array:
    """Each member's Pareto front, from 0, where younger and higher-scoring are both better."""
    ranks = np.zeros(len(ages), int)
    youngest: list[int] = []  # of each front, which is the last member seen
    for member in np.lexsort((ages, -scores)).tolist():
        # Those seen before score at least as much, so they dominate unless older or identical.
        open_fronts = (
            front
            for front, other in enumerate(youngest)
            if ages[other] > ages[member]
            or (ages[other], scores[other]) == (ages[member], scores[member])
        )
        ranks[member] = next(open_fronts, len(youngest))
        youngest[ranks[member] : ranks[member] + 1] = [member]
    return ranks


class InnovationProtection(Method[DIPState]):
    def __init__(self, config: DIPConfig, context: RunContext) -> None:
        self.config, self.settings, self.context = config, config.evolution, context
        self.layout = GenomeLayout.design(config.network, context.preprocessor)
        remedy = "Lower evolution.population or the network's size."
        require_memory(24.0 * self.settings.population * self.layout.size, "The population", remedy)
        self.mutable = [name for name in self.layout.modules if name in self.settings.mutable]
        if not self.mutable:
            raise InputError(
                f"evolution.mutable must name one of this network's: {list(self.layout.modules)}."
            )

    def init(self) -> DIPState:
        random, count = seeds.stream(self.config.seed, Purpose.WEIGHTS), self.settings.population
        genomes = [self.layout.draw(random, self.config.network.initial_bias) for _ in range(count)]
        ages, ids = np.zeros(count, int), np.arange(count)
        return DIPState(genomes=np.array(genomes), ages=ages, ids=ids, statistics={})

    def step(self, state: DIPState, iteration: int) -> tuple[DIPState, StepLog]:
        settings, random = self.settings, seeds.stream(self.config.seed, Purpose.DIP, iteration)
        step_size = decayed(
            settings.step_size, settings.step_decay, settings.step_floor, iteration - 1
        )
        parents = [
            Individual(self.layout, Blob(genome), int(name), int(age))
            for genome, name, age in zip(state["genomes"], state["ids"], state["ages"], strict=True)
        ]
        children = self._breed(parents, iteration, step_size, random) if iteration > 1 else []
        pool = parents + children
        ages = np.array([member.age + 1 for member in pool])
        measuring = iteration <= self.config.network.normalise
        episodes = at(settings.episodes, (iteration - 1) // settings.phase)
        scores, played = self._play(state, pool, episodes, random, measuring)
        fronts = pareto_fronts(ages, scores)
        order = np.lexsort((-scores, fronts))

        # The replay's scores are compared only with each other, and never kept.
        survivors = np.flatnonzero(fronts <= fronts[order[settings.population - 1]])
        highest = survivors[np.argsort(-scores[survivors], kind="stable")]
        finalists = [0, *highest[highest != 0][: settings.elite_candidates].tolist()]
        retried, replayed = self._play(
            state, [pool[row] for row in finalists], settings.elite_episodes, random
        )
        elite = finalists[retried.argmax()]
        kept = np.append(elite, order[order != elite])[: settings.population]

        ids = np.array([member.id for member in pool])
        survived = np.isin(ids, ids[kept]).astype(int)
        columns = {"id": ids, "age": ages, "front": fronts, "survived": survived}
        log = evolving.generation_log(scores, step_size, float(played.steps.mean()), **columns)
        metrics = {"elite_score": float(retried.max()), "elite_id": int(ids[elite])}
        metrics["mean_age"] = float(ages[kept].mean())
        metrics |= info_metrics("train", played)
        births = [
            {
                "id": child.id,
                "parent": "+".join(map(str, child.parents)),
                "mutated": "+".join(child.mutated),
                "seed": child.seed,
            }
            for child in children
        ]
        steps = int(played.steps.sum() + replayed.steps.sum())
        after = DIPState(
            genomes=np.array([pool[row].genome() for row in kept]),
            ages=ages[kept],
            ids=ids[kept],
            statistics=merged_statistics(state["statistics"], played.statistics),
        )
        return after, log.joined(StepLog(metrics, steps, tables={"lineage": births}))

    def _breed(
        self, parents: list[Individual], iteration: int, step_size: float, random: Random
    ) -> list[Individual]:
        settings, children = self.settings, []
        count = at(settings.crossover, (iteration - 1) // settings.phase)
        for number in range(len(parents)):
            winners = random.integers(len(parents), size=(count, settings.tournament)).min(axis=1)
            parent, *mates = (parents[winner] for winner in winners)
            mutated = self.mutable
            if settings.mutate == "one":
                mutated = [mutated[random.integers(len(mutated))]]
            age = 0 if set(mutated) & set(settings.reset_age) else parent.age
            if settings.random_age:
                age = int(random.integers(settings.random_age + 1))
            name, seed = (iteration - 1) * len(parents) + number, int(random.integers(2**48))
            origin, ids = parent.origin, tuple(one.id for one in (parent, *mates))
            if mates:
                origin = Blob(np.mean([one.origin.array for one in (parent, *mates)], axis=0))
            children.append(
                Individual(self.layout, origin, name, age, ids, tuple(mutated), seed, step_size)
            )
        return children

    def _play(
        self,
        state: DIPState,
        members: list[Individual],
        episodes: int,
        random: Random,
        measuring: bool = False,
    ) -> tuple[Array, RolloutResult]:
        """Play every member on the same new seeds. Their mean returns are (members,)."""
        played = self.context.runner.collect_episodes(
            self.agent(state),
            np.repeat(seeds.for_training(random, episodes), len(members)),
            members=members * episodes,
            patience=self.settings.patience,
            measure=measuring,
        )
        return played.returns.reshape(episodes, -1).mean(axis=0), played

    def demand(self, iteration: int) -> Demand:
        settings = self.settings
        pool = settings.population * min(iteration, 2)
        episodes = at(settings.episodes, (iteration - 1) // settings.phase)
        finalists = min(settings.elite_candidates + 1, pool)
        return Demand(pool * episodes + finalists * settings.elite_episodes)

    def stage(self, iteration: int) -> str:
        return "dip" if self.settings.reset_age else "ga"

    def agent(self, state: DIPState) -> PolicyBundle:
        elite = state["genomes"][0]
        return self.layout.agent(elite, state["statistics"], self.context.preprocessor)
