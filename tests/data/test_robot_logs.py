import numpy as np
import pytest
from gymnasium import spaces

import reverie
from reverie.data.logs import sources
from reverie.data.logs.settings import ColumnSettings, LogSource


def read(path):
    return sources.read(path, ColumnSettings())


def save(path, low=-1.0, high=1.0, **more):
    random = np.random.default_rng(0)
    arrays = {"observations": random.random((99, 3)), "episode_starts": np.zeros(99, bool)}
    arrays |= {"actions": random.choice([low, high], 99), "action_low": low, "action_high": high}
    with path.open("wb") as file:
        np.savez_compressed(file, **arrays | more)
    return path


@pytest.mark.parametrize(
    ("low", "high", "size"),
    [(False, True, 2), (np.uint8(0), np.uint8(255), 256), (np.int8(-100), np.int8(100), 201)],
)
def test_discrete_bounds_may_have_any_dtype(low, high, size, tmp_path):
    log = read(save(tmp_path / "a.npz", low, high, discrete=True))
    assert log.action_space == spaces.Discrete(size, start=int(low))


def test_a_folder_gives_every_log_and_no_hidden_file(tmp_path):
    save(tmp_path / "a.npz"), save(tmp_path / "b.NPZ"), (tmp_path / "._a.npz").write_text("x")
    assert list(sources.read_all(LogSource(str(tmp_path)))) == ["a", "b"]


def test_damage_anywhere_is_named_or_changes_nothing(tmp_path):
    whole, content = read(path := save(tmp_path / "a.npz")), path.read_bytes()
    outcomes = set()
    for at in range(0, len(content) - 10, 13):
        path.write_bytes(content[:at] + b"\xff" * 10 + content[at + 10 :])
        try:
            outcomes.add(np.array_equal(read(path).observations, whole.observations))
        except reverie.InputError as error:
            outcomes.add("a.npz" in str(error))
    assert outcomes == {True}


def test_a_table_under_another_name_is_no_npz_file(tmp_path):
    (path := tmp_path / "x.npz").write_text("a,b\n1,2\n")
    with pytest.raises(reverie.InputError, match=r"not a \.npz file.*numpy\.savez"):
        read(path)
