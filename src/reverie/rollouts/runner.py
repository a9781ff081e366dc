"""Cutting rollouts into jobs, by size and never by the workers, each with an allowance of steps."""

import functools
import logging
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from reverie.agents.agent_file import SavedAgent
from reverie.agents.policy import PolicyBundle
from reverie.core.arrays import Array
from reverie.engines import Engine, Job, Result, Shared, run_all, side_by_side
from reverie.envs.factory import EnvFactory, Keywords
from reverie.envs.vector.action_replay import replay_steps
from reverie.rollouts import collector, matches, spec
from reverie.rollouts.actor import Actor
from reverie.rollouts.segments import CollectorState, Copies, Segment, SegmentJob, collect_segment
from reverie.rollouts.spec import Central, EpisodeJob, Members, RolloutResult, RolloutSpec
from reverie.runtime import step_count

log = logging.getLogger(__name__)


class Played(NamedTuple):
    returns: Array
    steps: Array
    whole: bool
    cut: bool = False  # by the allowance. Episodes that are not whole may also still go on.


class RolloutRunner:
    """The rollouts in one environment, on an engine, with `job_size` copies of it to a job.

    On hardware, its `actor` runs those jobs in place of the engine.
    """

    def __init__(
        self, engine: Engine, factory: EnvFactory, job_size: int, actor: Actor | None = None
    ) -> None:
        self.engine, self.factory, self.job_size, self.actor = engine, factory, job_size, actor
        self._evolving = False
        self.allow(math.inf)

    def allow(self, steps: float, episodes: int = 0) -> None:
        """From now on, take no more steps than these: episodes are cut, and segments shortened.

        If they are for this many `episodes` in several calls, each call gets its share.
        """
        self._until = steps + self.spent if steps < math.inf else steps
        self._episodes, self.played = episodes, list[Played]()

    @property
    def left(self) -> float:
        return self._until - self.spent if self._until < math.inf else self._until

    @property
    def spent(self) -> int:
        """The steps so far, less any that hardware has played ahead for the next segments."""
        return self.actor.spent if self.actor else step_count.total()

    def as_played(self, bundle: PolicyBundle) -> PolicyBundle:
        """On hardware, an agent knows the period, and its search has been made to fit that."""
        return self.actor.real_time.as_played(bundle) if self.actor else bundle

    def prepared(self, saved: SavedAgent) -> SavedAgent:
        """The same, and compiled, for a job that `play` runs."""
        if not self.actor:
            return saved
        return replace(saved, bundle=self.actor.real_time.prepared(saved.bundle))

    def play(
        self,
        function: Callable[[Shared, Job], Result],
        shared: Shared,
        jobs: Iterable[Job],
        on_result: Callable[[Result], None] | None = None,
    ) -> list[Result]:
        """Run jobs that play whole episodes."""
        return (self.actor or self.engine).map(function, shared, jobs, on_result)

    def finish_episode(self, cut: bool = False) -> None:
        """Wait for the end of an episode that hardware is playing, or `cut` it off."""
        if self.actor:
            self.actor.finish_episode(cut)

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
        measure: bool = False,
        group: int | None = None,
        on_job: Callable[[RolloutResult], None] | None = None,
    ) -> RolloutResult:
        """Play an episode on each seed.

        With `patience`, an episode is given up after that many steps without a positive reward.
        `cap` cuts episodes short, and `measure` takes the observations' statistics. No job spans
        two `group`s of episodes. A controller plays one in each, so that it need not be copied.
        """
        group = 1 if bundle.controllers else group or len(seeds)
        cuts = [
            slice(first + at, first + min(at + self.job_size, group))
            for first in range(0, len(seeds), group)
            for at in range(0, group, self.job_size)
        ]
        first_generation = members and not (self._evolving or self.actor)
        self._evolving |= bool(members)
        if first_generation and len(cuts) < self.engine.workers:
            log.warning(
                "%d episodes in jobs of %d keep only %d of the %d workers busy. A smaller job_size "
                "would use more.",
                *(len(seeds), self.job_size, len(cuts), self.engine.workers),
            )
        left, sharing = self.left, max(self._episodes, len(seeds))
        self._episodes = sharing - len(seeds)
        allowances = (left * len(seeds[cut]) / sharing for cut in cuts)
        jobs = (
            EpisodeJob(seeds[cut], _rows(members or {}, cut), keywords[cut], allowance)
            for cut, allowance in zip(cuts, allowances, strict=True)
        )
        acting = replace(
            self.actor.real_time.prepared(bundle) if self.actor else bundle, model=None
        )
        shared = RolloutSpec(self.factory, acting, patience, cap, record, measure)
        result = spec.joined(self.play(_played, shared, jobs, on_job))
        self.played.append(Played(result.returns, result.steps, not result.cut, result.cut))
        return result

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
        on_policy: bool = False,
    ) -> list[Callable[[], Segment]]:
        """Sticky jobs that record `n_steps` decisions in each of `envs` copies, after the `states`.

        The first episodes are cut short by different amounts. Otherwise, where episodes have one
        length, each segment would show only one phase of them.

        Where copies share their state, a single one makes all the decisions. Several would each
        have to be played again from their start, whenever another had used their process.
        """
        if self.actor:
            order = (
                RolloutSpec(self.factory, bundle),
                envs * n_steps,
                self._until,
                random,
                on_policy,
            )
            return [functools.partial(self.actor.segment, *order)]
        is_fixed = copies and copies.keywords
        if self.factory.traits.shares_state and not is_fixed and len(states or ()) <= 1:
            envs, n_steps = 1, envs * n_steps
        traits = self.factory.traits
        if envs % traits.batch_size and not is_fixed:  # whose rows would step unused
            filled = envs + -envs % traits.batch_size
            envs, n_steps = filled, max(envs * n_steps // filled, 1)
        shares, jobs = 1 - np.arange(envs) / envs * (not traits.resets_itself), []
        cuts = [slice(at, at + self.job_size) for at in range(0, envs, self.job_size)]
        replays = [replay_steps(state["envs"]) for state in states or ()]
        left = self.left
        may_replay = sum(replays) <= min(left / 2, left - envs * bundle.preprocessor.action_repeat)
        may_replay &= self.factory.traits.repeats
        replays = replays if replays and may_replay else [0] * len(cuts)
        for number, (cut, stream) in enumerate(zip(cuts, random.spawn(len(cuts)), strict=True)):
            state = states[number] if states else None
            part = copies and copies.among(envs, cut)
            allowance = replays[number] + (left - sum(replays)) * len(shares[cut]) / envs
            job = SegmentJob(number, shares[cut], n_steps, state, stream, choices, part)
            jobs.append(job._replace(allowance=allowance, may_replay=may_replay))
        shared = RolloutSpec(self.factory, bundle, record=True, central=central)
        return [functools.partial(collect_segment, shared, job) for job in jobs]

    def collect_segments(self, jobs: list[Callable[[], Segment]]) -> list[Segment]:
        segments = [job() for job in jobs] if self.actor else run_all(self.engine, jobs, len(jobs))
        self._note(segments)
        return segments

    def collect_beside(
        self, jobs: list[Callable[[], Segment]], learner: Engine, updates: list[Callable[[], Any]]
    ) -> tuple[list[Segment], list[Any]]:
        """The segments, and the results of the updates that ran meanwhile."""
        segments, results = side_by_side(self.engine, jobs, learner, updates)
        self._note(segments)
        return segments, results

    def _note(self, segments: Sequence[Segment]) -> None:
        """Add the segments' episodes to `played`."""
        for segment in segments:
            if len(segment.result.returns):
                self.played.append(Played(segment.result.returns, segment.result.steps, whole=True))
            copies = len(segment.state["seeds"])
            returns, steps = segment.state["returns"], segment.state["steps"]
            going = returns.reshape(copies, -1).sum(axis=1), steps.reshape(copies, -1).max(axis=1)
            self.played.append(Played(*going, whole=False))


def _played(shared: RolloutSpec, job: EpisodeJob) -> RolloutResult:
    return matches.from_own_side(shared.bundle, job.seeds, collector.collect_episodes(shared, job))


def _rows(members: Members, cut: slice) -> Members:
    return (
        members[cut] if isinstance(members, list) else jax.tree.map(lambda leaf: leaf[cut], members)
    )
