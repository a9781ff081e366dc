"""Collecting a fixed number of steps. Episodes run on from one segment into the next."""

from collections.abc import Sequence
from typing import NamedTuple, TypedDict

import numpy as np

from reverie import seeds
from reverie.arrays import Array, Columns, Tree
from reverie.envs.factory import Keywords
from reverie.envs.vec_env import NewSlots
from reverie.envs.vec_env_cache import reserved_vec_env
from reverie.rollouts.action_sources import PolicyActions
from reverie.rollouts.collector import Collector, new_slots
from reverie.rollouts.spec import EpisodeResult, Members, RolloutResult, RolloutSpec
from reverie.storage import episodes
from reverie.storage.episodes import Shard

NOT_EXACT = "The environment did not repeat itself, so the run is not exact."


class CollectorState(TypedDict):
    """Where a segment stopped."""

    envs: Tree  # a snapshot
    live: Array
    seeds: Array
    returns: Array
    steps: Array
    caps: Array
    observations: Columns
    carry: Tree


class Copies(NamedTuple):
    """What each copy of the environment has of its own, in all its episodes."""

    keywords: Sequence[Keywords]
    members: Members


class SegmentJob(NamedTuple):
    number: int
    first_shares: Array  # of the time limit, at which each copy's first episode is cut off
    n_steps: int
    state: CollectorState | None
    random: np.random.Generator
    choices: Sequence[Keywords]  # each new episode draws its environment keywords from these
    copies: Copies | None = None


class Segment(NamedTuple):
    result: RolloutResult  # the episodes that ended in it, and a recording of it all
    steps: int
    state: CollectorState
    exact: bool  # false if the environment did not repeat itself, so new episodes were begun
    slots: Array  # of each episode in the recording
    resumed: int  # how many of those, at its start, go on from the last segment


def collect_segment(spec: RolloutSpec, job: SegmentJob) -> Segment:
    vec_env, envs = reserved_vec_env(spec.factory, job.number), len(job.first_shares)
    slots = new_slots(spec, vec_env, envs)
    finished, ended_steps = list[EpisodeResult](), list[int]()

    def start(indices: list[int]) -> NewSlots:
        if job.copies:
            keywords = [job.copies.keywords[index] for index in indices]
        else:
            drawn = job.random.integers(len(job.choices), size=len(indices))
            keywords = [job.choices[at] for at in drawn]
        return collector.start(indices, seeds.for_training(job.random, len(indices)), keywords)

    def restart(staying: Array) -> list[NewSlots]:
        indices = np.flatnonzero(np.bincount(staying // slots.agents, minlength=envs) == 0).tolist()
        caps, limit = slots.by_env(slots.caps), vec_env.step_limit
        for index in indices:
            episode = collector.episode(index)
            ended_steps.append(episode.steps)
            if (
                episode.steps < caps[index, 0] or caps[index, 0] == limit
            ):  # else it has no fair score
                finished.append(episode)
        caps[indices] = limit
        return [start(indices)] if indices else []

    source, state = PolicyActions(spec.bundle, slots, job.copies and job.copies.members), job.state
    collector = Collector(spec, vec_env, slots, source, restart)
    if state and vec_env.restore(state["envs"]):
        slots.live, slots.seeds = state["live"], state["seeds"].copy()
        slots.returns, slots.steps = state["returns"].copy(), state["steps"].copy()
        slots.caps, source.carry, exact = state["caps"].copy(), state["carry"], True
        collector.resume(state["observations"])
    else:
        vec_env.clear()
        slots.caps = np.ceil(slots.caps * np.repeat(job.first_shares, slots.agents)).astype(int)
        collector.regroup([start(list(range(envs)))])
        exact = state is None

    resumed = len(slots.live) if state and exact else 0
    counted = slots.episode_steps().sum()  # by the last segment
    for _ in range(job.n_steps):
        collector.step()
    collector.record_last(slice(None))
    state = CollectorState(
        envs=vec_env.snapshot(),
        live=slots.live,
        seeds=slots.seeds,
        returns=slots.returns,
        steps=slots.steps,
        caps=slots.caps,
        observations=collector.observations,
        carry=source.carry,
    )
    steps = sum(ended_steps) + int(slots.episode_steps().sum() - counted)
    return Segment(
        collector.result(finished), steps, state, exact, collector.recorded_slots(), resumed
    )


def with_streams(segments: Sequence[Segment]) -> Shard:
    """Their recordings as one shard, with what it takes to join it to those before and after.

    `stream` numbers the slots of all the jobs, and `first` marks an episode's first observation.
    """
    shards, slots_before = [], 0
    for segment in segments:
        [shard] = segment.result.shards
        first = np.zeros(shard["lengths"].sum(), bool)
        first[(episodes.first_rows(shard))[segment.resumed :]] = True
        streams = np.repeat(segment.slots + slots_before, shard["lengths"]).astype(np.int32)
        shards.append(shard | {"stream": streams, "first": first})
        slots_before += len(segment.state["steps"])
    return episodes.concatenated(shards)
