"""Collecting a fixed number of steps. Episodes run on from one segment into the next."""

import math
from collections.abc import Sequence
from typing import NamedTuple, NotRequired, TypedDict

import jax
import numpy as np

from reverie.core import seeds
from reverie.core.arrays import Array, Columns, Tree
from reverie.envs.factory import Keywords
from reverie.envs.vector.action_replay import ActionReplay, Restorable, replay_steps
from reverie.envs.vector.vec_env import NewSlots
from reverie.envs.vector.vec_env_cache import reserved_vec_env
from reverie.rollouts import jax_collector
from reverie.rollouts.action_sources import PolicyActions
from reverie.rollouts.collector import Collector, last_step, new_slots
from reverie.rollouts.spec import EpisodeResult, Members, RolloutResult, RolloutSpec
from reverie.runtime import step_count
from reverie.storage import episodes
from reverie.storage.episodes import Shard

NOT_EXACT = (
    "Unfinished episodes were given up, so the run is not exact: the environment does not repeat "
    "itself, or playing them again would have taken over half of the steps that were left."
)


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
    history: NotRequired[Array]


class Copies(NamedTuple):
    """What each copy of the environment has of its own, in all its episodes."""

    keywords: Sequence[Keywords]  # If there are none, the members repeat over any number of copies.
    members: Members

    def among(self, envs: int, cut: slice) -> "Copies":
        rows = np.arange(envs)[cut]
        members = jax.tree.map(lambda leaf: leaf[rows % len(leaf)], self.members)
        return Copies(self.keywords[cut], members)


class SegmentJob(NamedTuple):
    number: int
    first_shares: Array  # of the time limit, at which each copy's first episode is cut off
    n_steps: int
    state: CollectorState | None
    random: np.random.Generator
    choices: Sequence[Keywords]  # each new episode draws its environment keywords from these
    copies: Copies | None = None
    allowance: float = math.inf  # the most steps that it may take, in all its attempts
    may_replay: bool = True


class Segment(NamedTuple):
    result: RolloutResult  # the episodes that ended in it, and a recording of it all
    steps: int
    state: CollectorState
    exact: bool  # false if the last segment's episodes did not come back, so new ones were begun
    slots: Array  # of each episode in the recording
    resumed: int  # how many of those, at its start, go on from the last segment


def collect_segment(spec: RolloutSpec, job: SegmentJob) -> Segment:
    envs = len(job.first_shares)
    own = job.copies.keywords if job.copies else ()
    is_plain = not any(own or job.choices)
    if is_plain and jax_collector.applies(spec):
        return _compiled_segment(spec, job)
    vec_env = reserved_vec_env(spec.factory, job.number, is_plain * envs)
    slots, until = new_slots(spec, vec_env, envs), last_step(job.allowance)
    finished, ended_steps = list[EpisodeResult](), list[int]()

    def start(indices: list[int]) -> NewSlots:
        if own:
            keywords = [own[index] for index in indices]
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
            is_whole = episode.steps < caps[index, 0] or caps[index, 0] == limit
            if is_whole and episode.steps:
                finished.append(episode)
        caps[indices] = limit
        return [start(indices)] if indices else []

    source, state = PolicyActions(spec.bundle, slots, job.copies and job.copies.members), job.state
    collector = Collector(spec, vec_env, slots, source, restart)
    room = until - step_count.own() - envs * spec.bundle.preprocessor.action_repeat
    if state and _restored(vec_env, state["envs"], room if job.may_replay else 0):
        slots.live, slots.seeds = state["live"], state["seeds"].copy()
        slots.returns, slots.steps = state["returns"].copy(), state["steps"].copy()
        slots.caps, source.carry, exact = state["caps"].copy(), state["carry"], True
        slots.history = state.get("history", slots.history).copy()
        collector.resume(state["observations"])
    else:
        vec_env.clear()
        slots.caps = np.ceil(slots.caps * np.repeat(job.first_shares, slots.agents)).astype(int)
        collector.regroup([start(list(range(envs)))])
        exact = state is None

    resumed = len(slots.live) if state and exact else 0
    counted = slots.episode_steps().sum()  # by the last segment
    collector.play(until, job.n_steps)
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
    if slots.history.size:
        state["history"] = slots.history
    steps = sum(ended_steps) + int(slots.episode_steps().sum() - counted)
    return Segment(
        collector.result(finished), steps, state, exact, collector.recorded_slots(), resumed
    )


def _compiled_segment(spec: RolloutSpec, job: SegmentJob) -> Segment:
    """Its snapshot holds the environment's own state, so nothing is ever replayed."""
    envs, before = len(job.first_shares), job.state and job.state["envs"].get("playing")
    collector = jax_collector.JaxCollector(spec, envs, job.copies and job.copies.members)
    if before and job.state:
        collector.resume({**before, "carry": job.state["carry"]})  # which a new policy replaces
    else:
        collector.start(seeds.for_training(job.random, envs), job.first_shares)
    collector.play(last_step(job.allowance), job.n_steps, job.random)
    now = collector.now
    state = CollectorState(
        envs={"playing": now | {"carry": None}},
        live=np.arange(envs),
        seeds=now["seeds"].astype(int),
        returns=now["returns"].sum(axis=1, dtype=float),
        steps=now["steps"],
        caps=now["caps"],
        observations={},
        carry=now["carry"],
    )
    result, exact = collector.result(collector.finished), bool(before or not job.state)
    slots = collector.recorded_slots()
    return Segment(result, collector.steps, state, exact, slots, envs * bool(before))


def _restored(vec_env: Restorable, snapshot: Tree, room: float) -> bool:
    if "playing" in snapshot:  # A curriculum has since given keywords to the episodes.
        return False
    must_replay = isinstance(vec_env, ActionReplay) and not vec_env.holds(snapshot)
    return not (must_replay and replay_steps(snapshot) > room) and vec_env.restore(snapshot)


def with_streams(segments: Sequence[Segment]) -> Shard:
    """The segments' recordings as one shard, which can be joined to those before and after.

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


def begun_anew(shard: Shard) -> Shard:
    """The shard from `with_streams`, marked so that it continues no earlier one."""
    first = shard["first"].copy()
    first[np.unique(shard["stream"], return_index=True)[1]] = True
    return shard | {"first": first}
