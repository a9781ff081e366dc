"""The batched player, and the store that its recordings go to."""

import tracemalloc
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import TOYS

from reverie import InputError
from reverie.agents.policy import Brain
from reverie.envs import user_code
from reverie.envs.interface import Interface
from reverie.envs.observations import ObservationSettings
from reverie.envs.recipe import Recipe
from reverie.rollouts.player import Episodes, Player, Rules, play_job
from reverie.storage import episodes
from reverie.storage.episodes import EpisodeStore


@dataclass(frozen=True)
class Tally:
    """Acts with its own `level`, and remembers how many decisions it has made."""

    def start(self, seeds):
        return {"count": np.zeros(len(seeds), np.float32)}

    def step(self, parameters, memory, observation):
        action = jnp.broadcast_to(parameters["level"], memory["count"].shape)[:, None]
        return action, {"count": memory["count"] + 1}, memory


def rules(factory="Counter", repeat=1, max_steps=12, kwargs=None, **more):
    recipe = Recipe(f"{TOYS}:{factory}", kwargs or {}, max_steps)
    env = recipe.make()
    interface = Interface(env.observation_space, env.action_space, ObservationSettings(), repeat)
    return Rules(recipe, Brain(Tally(), {"level": np.float32(0)}, interface), **more)


def test_each_lane_keeps_its_own_member_memory_and_final_observation_as_others_end():
    seeds = np.arange(1, 21)
    levels = np.float32(seeds / 100)
    played = play_job(rules(record=True), Episodes(seeds, {"level": levels}))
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
    played = play_job(rules(repeat=5), Episodes(np.array([3, 7, 10]), {}))
    assert played.steps.tolist() == played.returns.tolist() == [3, 7, 12]


def test_episodes_can_be_played_in_segments():
    player = Player(rules(), Episodes(np.array([2, 9]), {}))
    for _ in range(4):
        player.advance()
    assert player.alive.tolist() == [1]
    assert player.result().steps.tolist() == [2, 4]


def test_each_episode_may_have_its_own_keywords():
    seeds = np.array([3, 3])
    assert play_job(rules(), Episodes(seeds, {}, [{"rewards": [5]}, {}])).returns.tolist() == [
        15,
        3,
    ]
    assert play_job(rules(), Episodes(seeds, {})).returns.tolist() == [3, 3]


def test_a_hopeless_episode_is_cut_short_and_charged_in_full():
    kwargs, job = {"rewards": [-0.1, 4, -0.1]}, Episodes(np.array([10]), {})
    patient = play_job(rules(max_steps=100, kwargs=kwargs), job)
    hasty = play_job(rules(max_steps=100, kwargs=kwargs, patience=5), job)
    assert (patient.steps[0], hasty.steps[0]) == (100, 7)
    assert hasty.returns[0] == pytest.approx(patient.returns[0])


def test_a_cap_cuts_episodes_short():
    assert play_job(rules(cap=5), Episodes(np.array([3, 9]), {})).steps.tolist() == [3, 5]


def test_a_blank_last_frame_is_not_recorded():
    [shard] = play_job(rules("Fading", record=True), Episodes(np.array([0]), {})).shards
    frames = episodes.images(shard, range(4), (64, 64, 3))
    assert frames[:, 0, 0, 0].tolist() == [90, 60, 30, 30]


def test_the_users_policy_collects_from_raw_observations():
    teacher = user_code.bundle(f"{TOYS}:count_up")
    played = play_job(rules(record=True, teacher=teacher), Episodes(np.array([1, 3]), {}))
    np.testing.assert_allclose(played.shards[0]["action"][:, 0], [0, 0, 0, 0.1, 0.2, 0], atol=1e-6)
    with pytest.raises(InputError, match=r"collect\.policy's action must lie in Box"):
        play_job(rules(teacher=teacher), Episodes(np.array([10]), {}))


def test_sampled_windows_never_span_two_episodes(tmp_path):
    store = EpisodeStore(tmp_path)
    for name, seeds in {"a": [3, 13, 21], "b": [9, 30]}.items():
        store.write(name, play_job(rules(record=True), Episodes(np.array(seeds), {})).shards[0])
    windows = store.sample_windows(["a", "b"], 500, 4, np.random.default_rng(0))
    seed, step = windows["vector"].transpose(2, 0, 1)
    assert (seed == seed[:, :1]).all()
    assert set(seed[:, 0]) == {3, 13, 21, 9, 30}
    np.testing.assert_array_equal(np.diff(step) == 1, windows["valid"][:, :-1])
    assert windows["valid"][:, 0].all()


def test_images_come_back_whole_and_sampling_memory_does_not_grow_with_the_store(tmp_path):
    store, random = EpisodeStore(tmp_path), np.random.default_rng(0)
    pictures = random.integers(256, size=(100, 32, 32, 3), dtype=np.uint8)
    recorder = episodes.Recorder()
    for picture in pictures:
        recorder.add(np.array([0]), {"image": picture[None]})
    names, peaks = [str(number) for number in range(40)], []
    for name in names:
        store.write(name, recorder.shard())
    for count in (4, 40):
        tracemalloc.start()
        sample = store.sample_images(names[:count], 200, random)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]
    drawn = {picture.tobytes() for picture in episodes.images(sample, range(200), (32, 32, 3))}
    assert len(drawn) > 70
    assert drawn <= {picture.tobytes() for picture in pictures}
