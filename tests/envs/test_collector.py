"""The collector, and the replay buffer that its recordings go to."""

import tracemalloc
from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import TOYS

from reverie.agents.controller import controller_of
from reverie.agents.match_policy import played_by
from reverie.agents.policy import PolicyBundle
from reverie.data.replay_buffer import ReplayBuffer
from reverie.data.sampler import Sampler
from reverie.envs.factory import EnvFactory
from reverie.rollouts.collector import collect_episodes
from reverie.rollouts.segments import SegmentJob, collect_segment
from reverie.rollouts.spec import EpisodeJob, RolloutSpec
from reverie.spaces.observation_settings import ObservationSettings
from reverie.spaces.preprocessor import Preprocessor
from reverie.storage import episodes
from reverie.storage.episodes import ShardStore


@dataclass(frozen=True)
class Counting:
    """Acts with its own `level`, and remembers how many decisions it has made."""

    def initial_carry(self, seeds):
        return {"count": np.zeros(len(seeds), np.float32)}

    def step(self, parameters, carry, observation):
        action = jnp.broadcast_to(parameters["level"], carry["count"].shape)[:, None]
        return action, {"count": carry["count"] + 1}, carry


def spec_for(factory="Counter", repeat=1, max_steps=12, kwargs=None, **more):
    factory = EnvFactory(f"{TOYS}:{factory}", kwargs or {}, max_steps)
    env = factory.make()
    preprocessor = Preprocessor(
        env.observation_space, env.action_space, ObservationSettings(), repeat
    )
    return RolloutSpec(
        factory, PolicyBundle(Counting(), {"level": np.float32(0)}, preprocessor), **more
    )


def test_each_slot_keeps_its_own_member_memory_and_final_observation_as_others_end():
    seeds = np.arange(1, 21)
    levels = np.float32(seeds / 100)
    played = collect_episodes(spec_for(record=True), EpisodeJob(seeds, {"level": levels}))
    lengths = np.where(seeds % 10, seeds % 10, 12)
    np.testing.assert_array_equal(played.returns, lengths)
    [shard] = played.shards
    np.testing.assert_array_equal(shard["lengths"], lengths + 1)
    for seed, level, length, end in zip(
        seeds, levels, lengths, np.cumsum(lengths + 1), strict=True
    ):
        rows = slice(end - length - 1, end)
        assert shard["vector"][rows].tolist() == [[seed, step] for step in range(length + 1)]
        assert shard["action"][rows, 0].tolist() == [level] * length + [0]
        assert shard["count"][rows].tolist() == [*range(length), 0]
        # Reaching the time limit is no termination.
        assert shard["terminated"][rows].tolist() == [False] * (length - 1) + [length < 12, False]


def test_a_held_action_stops_at_the_end_of_the_episode():
    played = collect_episodes(spec_for(repeat=5), EpisodeJob(np.array([3, 7, 10]), {}))
    assert played.steps.tolist() == played.returns.tolist() == [3, 7, 12]


def test_episodes_and_carries_run_on_from_one_segment_into_the_next():
    job = SegmentJob(0, np.ones(2), 3, None, np.random.default_rng(0), [{}])
    spec = spec_for("Slider", max_steps=5, record=True)
    first = collect_segment(spec, job)
    second = collect_segment(spec, job._replace(state=first.state))
    assert [(one.steps, one.result.steps.tolist()) for one in (first, second)] == [
        (6, []),
        (6, [5, 5]),
    ]
    assert second.result.shards[0]["count"].tolist() == [3, 4, 0, 3, 4, 0, 0, 0, 0, 0]


def test_each_episode_may_have_its_own_keywords():
    seeds = np.array([3, 3])
    assert collect_episodes(
        spec_for(), EpisodeJob(seeds, {}, [{"rewards": [5]}, {}])
    ).returns.tolist() == [
        15,
        3,
    ]
    assert collect_episodes(spec_for(), EpisodeJob(seeds, {})).returns.tolist() == [3, 3]


def test_a_hopeless_episode_is_cut_short_and_charged_in_full():
    kwargs, job = {"rewards": [-0.1, 4, -0.1]}, EpisodeJob(np.array([10]), {})
    patient = collect_episodes(spec_for(max_steps=100, kwargs=kwargs), job)
    hasty = collect_episodes(spec_for(max_steps=100, kwargs=kwargs, patience=5), job)
    assert (patient.steps[0], hasty.steps[0]) == (100, 7)
    assert hasty.returns[0] == pytest.approx(patient.returns[0])


def test_a_cap_cuts_episodes_short():
    assert collect_episodes(spec_for(cap=5), EpisodeJob(np.array([3, 9]), {})).steps.tolist() == [
        3,
        5,
    ]


def test_the_users_policy_collects_from_raw_observations():
    spec = spec_for(record=True)
    controller = controller_of(f"{TOYS}:count_up")
    spec = replace(spec, bundle=played_by(controller, spec.bundle.preprocessor))
    played = collect_episodes(spec, EpisodeJob(np.array([1, 3]), {}))
    np.testing.assert_allclose(played.shards[0]["action"][:, 0], [0, 0, 0, 0.1, 0.2, 0], atol=1e-6)


def test_images_come_back_whole_and_sampling_memory_does_not_grow_with_the_store(tmp_path):
    store, random = ShardStore(tmp_path), np.random.default_rng(0)
    pictures = random.integers(256, size=(100, 32, 32, 3), dtype=np.uint8)
    recorder = episodes.ShardWriter()
    for picture in pictures:
        recorder.add(np.array([0]), {"image": picture[None]})
    names, peaks = [str(number) for number in range(40)], []
    for name in names:
        store.write(name, recorder.shard())
    for count in (4, 40):
        tracemalloc.start()
        sample = Sampler(ReplayBuffer(store, names[:count])).images(200, random)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]
    drawn = {picture.tobytes() for picture in episodes.images(sample, range(200), (32, 32, 3))}
    assert len(drawn) > 70
    assert drawn <= {picture.tobytes() for picture in pictures}
