"""Cutting episodes into jobs, by size and never by the number of workers."""

import functools
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

import jax
import numpy as np

from reverie.agents.policy import Brain
from reverie.arrays import Array, Tree
from reverie.engines import Engine
from reverie.envs.batch import Keywords
from reverie.envs.recipe import Recipe
from reverie.rollouts.player import Episodes, Played, Rules, play_job
from reverie.rollouts.relay import Leg, Segment, play_leg
from reverie.rollouts.tally import combine
from reverie.rollouts.teacher import Teacher

log = logging.getLogger(__name__)


class Arena:
    """Plays episodes of one environment on an engine, `job_size` of them to a job."""

    def __init__(self, engine: Engine, recipe: Recipe, job_size: int) -> None:
        self._engine, self.recipe, self.job_size = engine, recipe, job_size
        self._evolving = False

    def play(
        self,
        brain: Brain,
        seeds: Array,
        *,
        members: Tree = None,
        keywords: Sequence[Keywords] = (),
        patience: int = 0,
        cap: int | None = None,
        record: bool = False,
        teacher: Teacher | None = None,
        tally: bool = False,
        group: int | None = None,
        on_job: Callable[[Played], None] | None = None,
    ) -> Played:
        """Play an episode on each seed.

        `members` holds the parameters that differ between episodes, one row for each, or is a list
        of functions that make them on the worker. With `patience`, an episode is given up after
        that many steps without a positive reward. `cap` cuts episodes short, a `teacher` acts in
        the brain's place, and `tally` sums the observations. No job spans two `group`s of episodes.
        """
        group = group or len(seeds)
        cuts = [
            slice(first + at, first + min(at + self.job_size, group))
            for first in range(0, len(seeds), group)
            for at in range(0, group, self.job_size)
        ]
        first_generation = members and not self._evolving
        self._evolving |= bool(members)
        if first_generation and len(cuts) < self._engine.workers:
            log.warning(
                "%d episodes in jobs of %d keep only %d of the %d workers busy. A smaller job_size "
                "would use more.",
                *(len(seeds), self.job_size, len(cuts), self._engine.workers),
            )
        jobs = (Episodes(seeds[cut], _rows(members or {}, cut), keywords[cut]) for cut in cuts)
        rules = Rules(
            self.recipe, replace(brain, model=None), patience, cap, record, teacher, tally
        )
        parts = self._engine.map(play_job, rules, jobs, on_job)
        return joined(parts)

    def relay(
        self,
        brain: Brain,
        worlds: int,
        decisions: int,
        batons: list[Tree] | None,
        random: np.random.Generator,
        choices: Sequence[Keywords],
    ) -> list[Segment]:
        """Record that many decisions in each world, from where the `batons` left off.

        The first episodes are cut short by different amounts. Otherwise, where episodes have one
        length, each segment would show only one phase of them.
        """
        shares = np.split(
            1 - np.arange(worlds) / worlds, range(self.job_size, worlds, self.job_size)
        )
        legs = [
            Leg(number, shares[number], decisions, batons and batons[number], own, choices)
            for number, own in enumerate(random.spawn(len(shares)))
        ]
        return self._engine.map(play_leg, Rules(self.recipe, brain, record=True), legs, homes=True)


def joined(parts: Sequence[Played]) -> Played:
    return Played(
        np.concatenate([part.returns for part in parts]),
        np.concatenate([part.steps for part in parts]),
        [metrics for part in parts for metrics in part.metrics],
        [shard for part in parts for shard in part.shards],
        functools.reduce(combine, (part.sums for part in parts)),
    )


def _rows(tree: Tree, cut: slice) -> Tree:
    return tree[cut] if isinstance(tree, list) else jax.tree.map(lambda leaf: leaf[cut], tree)
