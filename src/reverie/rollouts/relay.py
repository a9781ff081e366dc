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
    first_shares: Array  # of the time limit, at which each world's first episode is cut off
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
        self._prepare(rules, self._lease, len(leg.first_shares))
        self._finished: list[Outcome] = []
        baton = leg.baton
        restored = baton is not None and self._lease.restore(baton["worlds"])
        self._exact = restored or baton is None
        if restored:
            self.alive, self._seeds = baton["alive"], baton["seeds"].copy()
            self._returns, self._steps = baton["returns"].copy(), baton["steps"].copy()
            self._caps = baton["caps"].copy()
            self._number(self.alive)
            self._seat(baton["seen"], baton["memory"])
        else:
            self._lease.clear()
            self._caps = np.ceil(self._caps * np.repeat(leg.first_shares, self._seats)).astype(int)
            self._reseat(self.alive, [self._begin(list(range(len(self._seeds))))])
        self._steps_ended = -self._steps_in_progress()  # which the last segment has counted

    def _begin(self, worlds: list[int]) -> Arrivals:
        random, choices = self._leg.random, self._leg.choices
        keywords = [choices[at] for at in random.integers(len(choices), size=len(worlds))]
        return self._open(worlds, seeds.for_training(random, len(worlds)), keywords)

    def _successors(self, staying: Array) -> list[Arrivals]:
        worlds = np.flatnonzero(
            np.bincount(staying // self._seats, minlength=len(self._seeds)) == 0
        )
        caps, limit = self._caps.reshape(-1, self._seats), self._lease.step_limit
        for world in worlds.tolist():
            _, steps, _ = outcome = self._outcome(world)
            self._steps_ended += steps
            if steps < caps[world, 0] or caps[world, 0] == limit:  # else it has no fair score
                self._finished.append(outcome)
        caps[worlds] = limit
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
            "caps": self._caps,
            "seen": self._seen,
            "memory": jax.tree.map(lambda leaf: np.asarray(leaf)[: len(self.alive)], self._memory),
        }
        steps = self._steps_ended + self._steps_in_progress()
        return Segment(played, steps, baton, self._exact)
