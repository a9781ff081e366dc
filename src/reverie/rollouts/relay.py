"""Playing in segments of fixed length. Episodes run on from one segment into the next."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from reverie import seeds
from reverie.arrays import Array, Tree
from reverie.envs.batch import Arrivals, Keywords
from reverie.envs.opening import leased
from reverie.rollouts.player import Outcome, Played, Player, Rules


class Leg(NamedTuple):
    number: int
    worlds: int
    decisions: int
    baton: Tree  # where the last segment stopped, or None
    random: np.random.Generator
    choices: Sequence[Keywords]  # each new episode draws its environment keywords from these


class Segment(NamedTuple):
    played: Played  # the episodes that ended in it, and a recording of it all
    steps: int
    baton: Tree
    exact: bool  # false if the environment did not repeat itself, so new episodes were begun


def play_leg(rules: Rules, leg: Leg) -> Segment:
    relay = _Relay(rules, leg)
    for _ in range(leg.decisions):
        relay.advance()
    return relay.segment()


class _Relay(Player):
    def __init__(self, rules: Rules, leg: Leg) -> None:
        self._leg, self._lease = leg, leased(rules.recipe, leg.number)
        self._prepare(rules, self._lease, leg.worlds)
        self._finished: list[Outcome] = []
        baton = leg.baton
        restored = baton is not None and self._lease.restore(baton["worlds"])
        self._exact = restored or baton is None
        if restored:
            self.alive, self._seeds = baton["alive"], baton["seeds"].copy()
            self._returns, self._steps = baton["returns"].copy(), baton["steps"].copy()
            self._number(self.alive)
            self._seat(baton["seen"], baton["memory"])
        else:
            self._lease.clear()
            self._reseat(self.alive, [self._begin(list(range(leg.worlds)))])
        self._steps_before = self._steps_in_progress()

    def _begin(self, worlds: list[int]) -> Arrivals:
        random, choices = self._leg.random, self._leg.choices
        keywords = [choices[at] for at in random.integers(len(choices), size=len(worlds))]
        return self._open(worlds, seeds.for_training(random, len(worlds)), keywords)

    def _successors(self, staying: Array) -> list[Arrivals]:
        worlds = np.flatnonzero(
            np.bincount(staying // self._seats, minlength=len(self._seeds)) == 0
        )
        self._finished += map(self._outcome, worlds.tolist())
        return [self._begin(worlds.tolist())] if len(worlds) else []

    def _steps_in_progress(self) -> int:
        return int(self._steps.reshape(-1, self._seats).max(axis=1).sum())

    def segment(self) -> Segment:
        self._record(slice(None), {})
        played = self._played(self._finished)
        baton = {
            "worlds": self._lease.snapshot(),
            "alive": self.alive,
            "seeds": self._seeds,
            "returns": self._returns,
            "steps": self._steps,
            "seen": self._seen,
            "memory": jax.tree.map(lambda leaf: np.asarray(leaf)[: len(self.alive)], self._memory),
        }
        steps = int(played.steps.sum()) + self._steps_in_progress() - self._steps_before
        return Segment(played, steps, baton, self._exact)
