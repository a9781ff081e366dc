"""Cutting rollouts into jobs, by size and never by the number of workers."""

import functools
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

import jax
import numpy as np

from reverie.agents.policy import PolicyBundle
from reverie.arrays import Array
from reverie.engines import Engine, run_all
from reverie.envs.factory import EnvFactory, Keywords
from reverie.rollouts import collector, matches, spec
from reverie.rollouts.action_sources import BehaviourPolicy
from reverie.rollouts.segments import CollectorState, Copies, Segment, SegmentJob, collect_segment
from reverie.rollouts.spec import Central, EpisodeJob, Members, RolloutResult, RolloutSpec

log = logging.getLogger(__name__)


class RolloutRunner:
    """Collects in one environment on an engine, `job_size` copies of it to a job."""

    def __init__(self, engine: Engine, factory: EnvFactory, job_size: int) -> None:
        self._engine, self.factory, self.job_size = engine, factory, job_size
        self._evolving = False

    def collect_episodes(
        self,
        bundle: PolicyBundle,
        seeds: Array,
        *,
        members: Members = None,
        keywords: Sequence[Keywords] = (),
        patience: int = 0,
        cap: int | None = None,
        record: bool = False,
        behaviour: BehaviourPolicy | None = None,
        measure: bool = False,
        group: int | None = None,
        on_job: Callable[[RolloutResult], None] | None = None,
    ) -> RolloutResult:
        """Play an episode on each seed.

        With `patience`, an episode is given up after that many steps without a positive reward.
        `cap` cuts episodes short, a `behaviour` policy acts in the bundle's place, and `measure`
        takes the observations' statistics. No job spans two `group`s of episodes.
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
        jobs = (EpisodeJob(seeds[cut], _rows(members or {}, cut), keywords[cut]) for cut in cuts)
        acting = replace(bundle, model=None)
        shared = RolloutSpec(self.factory, acting, patience, cap, record, behaviour, measure)
        return spec.joined(self._engine.map(_played, shared, jobs, on_job))

    def segment_jobs(
        self,
        bundle: PolicyBundle,
        envs: int,
        n_steps: int,
        states: list[CollectorState] | None,
        random: np.random.Generator,
        choices: Sequence[Keywords] = ({},),
        copies: Copies | None = None,
        central: Central = None,
    ) -> list[Callable[[], Segment]]:
        """Sticky jobs that record `n_steps` decisions in each of `envs` copies, after the `states`.

        The first episodes are cut short by different amounts. Otherwise, where episodes have one
        length, each segment would show only one phase of them.
        """
        shares, jobs = 1 - np.arange(envs) / envs, []
        cuts = [slice(at, at + self.job_size) for at in range(0, envs, self.job_size)]
        for number, (cut, stream) in enumerate(zip(cuts, random.spawn(len(cuts)), strict=True)):
            state = states[number] if states else None
            own = Copies(copies.keywords[cut], _rows(copies.members, cut)) if copies else None
            jobs.append(SegmentJob(number, shares[cut], n_steps, state, stream, choices, own))
        shared = RolloutSpec(self.factory, bundle, record=True, central=central)
        return [functools.partial(collect_segment, shared, job) for job in jobs]

    def collect_segments(self, jobs: list[Callable[[], Segment]]) -> list[Segment]:
        return run_all(self._engine, jobs, sticky=len(jobs))


def _played(shared: RolloutSpec, job: EpisodeJob) -> RolloutResult:
    return matches.from_own_side(shared.bundle, job.seeds, collector.collect_episodes(shared, job))


def _rows(members: Members, cut: slice) -> Members:
    return (
        members[cut] if isinstance(members, list) else jax.tree.map(lambda leaf: leaf[cut], members)
    )
