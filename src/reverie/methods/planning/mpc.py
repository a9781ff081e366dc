"""Model-predictive control after PETS (Chua et al., 2018): play an episode, refit, and again."""

import numpy as np

from reverie import seeds
from reverie.arrays import Array
from reverie.methods.method import Report, Workshop
from reverie.methods.planning import transitions
from reverie.methods.planning.config import MPCConfig
from reverie.methods.planning.planner import Planner, State
from reverie.rollouts.player import Played


class MPC(Planner):
    FITTED = "members", "judge"

    def __init__(self, config: MPCConfig, workshop: Workshop) -> None:
        self.config = config
        super().__init__(
            config, workshop, ["as trained"], members=config.model.members, probabilistic=True
        )

    def stage(self, iteration: int) -> str:
        return "fitting" if self.logged else "random" if iteration == 1 else "planning"

    def step(self, state: State, iteration: int) -> tuple[State, Report]:
        random, first = seeds.stream(self.config.seed, "mpc", iteration), iteration == 1
        if self.logged:
            state = self.stored(state, iteration, [self.logged]) if first else state
            (table, held_out), report = self.tables(state), Report({})
            typical = table
        else:
            played = self._warm_up(random) if first else [self._play(state, random)]
            shards = [shard for episode in played for shard in episode.shards]
            figures = {"score": float(np.mean([episode.returns for episode in played]))}
            figures |= {} if first else self.errors(state, self.table(shards))
            report = Report(figures, sum(int(episode.steps.sum()) for episode in played))
            state = self.stored(state, iteration, [shards])
            shards = [self.workshop.store.read(name) for name in self.shards(state)]
            table, rows = self.table(shards), np.hstack([shard["lengths"] for shard in shards])
            typical = transitions.by_episode(table, rows - 1)
        state, measuring = self.measured(state, typical, first)
        state, fitting = self.fitted(state, table, random, self._resamples(len(table["state"])))
        if self.logged:
            report = Report(self.errors(state, held_out))
        return state, fitting.joined(measuring).joined(report)

    def _warm_up(self, random: np.random.Generator) -> list[Played]:
        brain, played, steps = self.wanderer(self.config.collect), list[Played](), 0
        while steps < self.config.collect.steps:
            played.append(
                self.workshop.arena.play(brain, seeds.for_training(random, 1), record=True)
            )
            steps += int(played[-1].steps.sum())
        return played

    def _play(self, state: State, random: np.random.Generator) -> Played:
        episode = seeds.for_training(random, 1)
        return self.workshop.arena.play(self.steady(state), episode, record=True)

    def _resamples(self, count: int) -> Array:
        """A bootstrap for each member, which stays much the same as the data grow."""
        streams = (
            seeds.stream(self.config.seed, "bootstrap", index=member)
            for member in range(self.model.members)
        )
        copies = (random.poisson(1, count) + (np.arange(count) == 0) for random in streams)
        rows = [np.repeat(np.arange(count), each) for each in copies]
        return np.array([own[np.arange(count) * len(own) // count] for own in rows])
