"""Sampling from replay buffers."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as some

from reverie.data.replay_buffer import ReplayBuffer
from reverie.data.replay_memory import LOGGED, ReplayMemory
from reverie.data.sampler import Sampler
from reverie.storage.episodes import ShardStore


def numbered(decisions):
    """A shard whose rows show their episode's length and their step."""
    rows = [(length, step) for length in decisions for step in range(length + 1)]
    return {"vector": np.array(rows), "lengths": np.array(decisions) + 1}


@pytest.mark.parametrize("burn_in", [0, 5])
def test_every_decision_lies_in_as_many_windows_as_any_other(burn_in, tmp_path):
    buffer = ReplayBuffer(ShardStore(tmp_path), []).extended(
        "a", map(numbered, [[200, 3], [1, 40]])
    )
    windows = Sampler(buffer).windows(60_000, 32, np.random.default_rng(0), burn_in)
    length, step = windows["vector"].transpose(2, 0, 1)
    assert (length == length[:, :1]).all()
    assert (np.diff(step)[windows["valid"][:, :-1]] == 1).all()
    assert not windows["valid"][:, -1].any()
    _, counts = np.unique((1000 * length + step)[windows["valid"]], return_counts=True)
    assert counts / counts.mean() == pytest.approx(np.ones(244), abs=0.06)
    before = windows["valid"].argmax(axis=1)
    assert ((before == burn_in) | (step[:, 0] == 0)).all()


def pieces(time, steps, period):
    """The next steps of two copies, each of which counts up and ends an episode every `period`."""
    rows, lengths = [], []
    for stream in range(2):
        cuts = sorted(
            {time, time + steps, *range(-(-time // period) * period, time + steps, period)}
        )
        for start, stop in itertools.pairwise(cuts):
            lengths.append(stop - start + 1)
            for now in range(start, stop + 1):
                acts, first = now < stop, now == start and not now % period
                ends = acts and not (now + 1) % period
                rows.append((stream, first, (stream, now), [now * acts], now * acts, ends))
    names = "stream", "first", "vector", "action", "reward", "terminated"
    columns = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
    return columns | {"lengths": np.array(lengths)}


@settings(derandomize=True, database=None, deadline=None, max_examples=30)
@given(some.lists(some.integers(1, 9), min_size=1, max_size=12), some.integers(1, 20))
def test_sequences_are_joined_across_shards_and_depend_only_on_the_buffer(
    tmp_path_factory, sizes, period
):
    buffer = ReplayBuffer(ShardStore(tmp_path_factory.mktemp("replay")), [])
    memory, resumed = ReplayMemory(60, 1e6), ReplayMemory(60, 1e6)
    for number, steps in enumerate(sizes):
        shard = pieces(sum(sizes[:number]), steps, period)
        buffer = memory.follow(buffer.extended(f"{number:02d}", [shard]))
    assert resumed.follow(buffer).names == buffer.names
    assert 0 < len(memory) == len(resumed) <= 60
    sample, again = (
        Sampler(buffer, memory=cache).sequences(50, 20, 8, np.random.default_rng(0))
        for cache in (memory, None)
    )
    goes_on = ~sample["first"][1:]
    np.testing.assert_equal([sample["vector"], sample["first"]], [again["vector"], again["first"]])
    assert (np.diff(sample["vector"], axis=0)[goes_on] == [0, 1]).all()
    now, before = sample["vector"][1:, :, 1][goes_on], sample["vector"][:-1, :, 1][goes_on]
    np.testing.assert_array_equal(sample["reward"][1:][goes_on], before)
    np.testing.assert_array_equal(sample["terminated"][1:][goes_on], now % period == 0)
    assert (sample["history"][1:][goes_on] == sample["history"][:-1][goes_on] + 1).all()


@pytest.mark.parametrize("period", [1, 2, 7, 99])
def test_a_transition_of_three_steps_stops_at_an_ending_or_at_the_newest_row(period, tmp_path):
    shards = [pieces(0, 9, period), pieces(9, 11, period)]
    sampler = Sampler(ReplayBuffer(ShardStore(tmp_path), []).extended("a", shards))
    drawn = sampler.transitions(20_000, np.random.default_rng(0), 3, 0.5)
    (stream, start), (same, end) = drawn["obs"].T, drawn["next_obs"].T
    assert np.bincount(start) == pytest.approx(np.full(20, 1000), rel=0.12)
    np.testing.assert_equal([stream, start], [same, drawn["action"][:, 0]])
    np.testing.assert_equal(end, np.minimum(start + 3, (start // period + 1) * period).clip(max=20))
    earned = sum(0.5**step * (start + step) * (start + step < end) for step in range(3))
    np.testing.assert_allclose(drawn["reward"], earned)
    np.testing.assert_allclose(drawn["discount"], 0.5 ** (end - start) * (end % period > 0))


@pytest.mark.parametrize(("recency", "mean"), [(0, 1 / 2), (1, 2 / 3)])
def test_recency_favours_the_newest_rows(recency, mean, tmp_path):
    buffer = ReplayBuffer(ShardStore(tmp_path), []).extended("a", [pieces(0, 1000, 2000)])
    times = Sampler(buffer, recency).sequences(9999, 4, 4, np.random.default_rng(0))["vector"][
        ..., 1
    ]
    assert times.mean() == pytest.approx(1000 * mean, rel=0.02)


def test_logs_are_kept_and_each_of_their_steps_is_as_likely(tmp_path):
    log = pieces(0, 100, 200)
    log = {key: own[: 1 if key == "lengths" else 101] for key, own in log.items()}
    log |= {"stream": np.full(101, LOGGED), "vector": log["vector"] - [1, 0]}
    memory = ReplayMemory(300, 1e6)
    buffer = memory.follow(ReplayBuffer(ShardStore(tmp_path), []).extended("log", [log]))
    for number in range(10):
        buffer = memory.follow(buffer.extended(f"{number}", [pieces(50 * number, 50, 999)]))
    assert buffer.names == ["log-0000", "7-0000", "8-0000", "9-0000"]
    spans = np.resize([1, 3], 80_000)
    drawn = Sampler(buffer, 1, memory).transitions(80_000, np.random.default_rng(0), spans)
    logged = drawn["stream"] == LOGGED
    assert np.bincount(drawn["obs"][logged, 1] // 10) == pytest.approx(np.full(10, 2000), rel=0.1)
    assert ((drawn["next_obs"] - drawn["obs"])[::2] == [0, 1]).all()


def test_its_bytes_are_bounded_too(tmp_path):
    buffer, memory = ReplayBuffer(ShardStore(tmp_path), []), ReplayMemory(10**9, 30_000)
    for number in range(20):
        buffer = memory.follow(buffer.extended(f"{number:02d}", [pieces(50 * number, 50, 7)]))
    assert buffer.names == ["18-0000", "19-0000"]
