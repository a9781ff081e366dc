"""A network evolved by any of the strategies. An iteration is a generation."""

import math
from typing import TypedDict

import numpy as np

from reverie import seeds
from reverie.agents.policy import Brain
from reverie.arrays import Tree
from reverie.limits import require_memory
from reverie.methods import evolving
from reverie.methods.method import Method, Report, Workshop
from reverie.methods.neuroevolution.config import ESConfig
from reverie.methods.neuroevolution.genome import Layout
from reverie.rollouts import tally
from reverie.rollouts.player import Played
from reverie.search.strategies import Strategy


class State(TypedDict):
    search: Tree
    best: evolving.Best | None
    sums: tally.Sums
    mean_steps: float | None


class EvolutionStrategy(Method):
    def __init__(self, config: ESConfig, workshop: Workshop) -> None:
        self.config, self.workshop = config, workshop
        self.layout = Layout.design(config.network, workshop.interface)
        copies = config.search.population * (4 + 2 * config.search.episodes)
        remedy = "Lower search.population, search.episodes or the network's size."
        require_memory(8.0 * copies * self.layout.size, "A generation", remedy)
        self.strategy = Strategy(config.search, self.layout.size)

    def start(self) -> State:
        random = seeds.stream(self.config.seed, "weights")
        first = self.layout.draw(random, self.config.network.initial_bias, readout=0)
        search = self.strategy.start(first, self.config.search.step_size)
        return State(search=search, best=None, sums={}, mean_steps=None)

    def step(self, state: State, iteration: int) -> tuple[State, Report]:
        settings, random = self.config.search, seeds.stream(self.config.seed, "search", iteration)
        candidates = self.strategy.ask(state["search"], settings.population, random)
        shape = settings.episodes, settings.population
        groups = self.strategy.pairs(settings.population) * (not settings.shared_episodes)
        episodes = seeds.for_training(random, math.prod(shape)).reshape(shape)[:, groups]
        usual = state["mean_steps"]
        played = self.workshop.arena.play(
            self.agent(state),
            episodes.ravel(),
            members=self.layout.weights(np.tile(candidates, (settings.episodes, 1))),
            patience=settings.patience,
            cap=math.ceil(settings.length_cap * usual) if settings.length_cap and usual else None,
            tally=iteration <= self.config.network.normalise,
        )
        scores = evolving.scores_of(played.returns.reshape(shape), settings)
        search, steps = self.strategy.tell(state["search"], candidates, scores), played.steps
        report = evolving.generation_report(
            scores, search["step_size"], float(steps.mean()), steps=steps.reshape(shape).sum(axis=0)
        )
        sums = tally.combine(state["sums"], played.sums)
        return (
            State(search=search, best=state["best"], sums=sums, mean_steps=float(steps.mean())),
            report._replace(env_steps=int(steps.sum())),
        )

    def stage(self, iteration: int) -> str:
        return self.strategy.name

    def agent(self, state: State) -> Brain:
        return self.layout.brain(state["search"]["mean"], state["sums"], self.workshop.interface)

    def review(self, state: State, real: Played) -> tuple[State, Report]:
        score = float(real.returns.mean())
        search, best = evolving.after_check(
            self.strategy, state["search"], state["best"], score, self.config.search
        )
        return {**state, "search": search, "best": best}, Report({})
