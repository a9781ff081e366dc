"""Logs as CSV files and as Minari data sets."""

import json
import sys

import gymnasium as gym
import minari
import numpy as np
import pytest
from helpers import TOYS, outcome
from minari.data_collector import EpisodeBuffer
from toys import Mixed, Slider

import reverie
from reverie.data import logged
from reverie.data.logs import npz, sources
from reverie.data.logs.minari_sets import folder_of
from reverie.data.logs.settings import ColumnSettings, LogSource
from reverie.data.replay_buffer import ReplayBuffer
from reverie.data.replay_memory import ReplayMemory
from reverie.spaces.observation_settings import ObservationSettings
from reverie.spaces.preprocessor import Preprocessor
from reverie.storage import episodes
from reverie.storage.episodes import ShardStore

CLEAN = """\
episode,obs_2,obs_10,action,reward,terminated,note
1,0.5,1.25,-1,0.5,0,a
1,1.5,2,0.25,1,1,
1,2.5,3,,,,end
2,-0.5,4,1,0,0,b
2,0.125,5,0.5,-2,0,c
2,7,6,0,0,0,
"""
SEMICOLONS = CLEAN.replace(",", ";")
FIELDS = "observations", "actions", "episode_starts", "rewards", "terminated", "action_space"


def read(tmp_path, text, encoding="utf-8", **columns):
    (path := tmp_path / "log.csv").write_bytes(text.encode(encoding))
    return sources.read_all(LogSource(str(path), ColumnSettings(**columns)))["log"]


def fields(log):
    return [getattr(log, name) for name in FIELDS]


def with_columns(order):
    rows = (line.split(",") for line in CLEAN.splitlines())
    return "".join(",".join(row[at] for at in order) + "\n" for row in rows)


def test_a_clean_table_has_a_row_for_each_observation(tmp_path):
    log = read(tmp_path, CLEAN)
    assert log.observations[:2].tolist() == [[0.5, 1.25], [1.5, 2]]
    assert log.lengths.tolist() == [3, 3]
    assert log.rewards.tolist() == [0.5, 1, 0, 0, -2, 0]
    assert np.flatnonzero(log.terminated).tolist() == [1]
    assert log.action_space == gym.spaces.Box(-1, 1, (1,))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (SEMICOLONS.upper().replace("\n", "\r\n"), "utf-8-sig"),
        (SEMICOLONS.replace(".", ","), "utf-8"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        (
            '"Observations, and\nactions";;\n;;\n\n' + SEMICOLONS.replace("\n2", "\n;;;\n\n2"),
            "utf-8",
        ),
        (CLEAN.replace(",", " , ").replace("1 , 1 , ", "1 , TRUE , ") + "  \n", "utf-8"),
        (CLEAN.replace("\n", ",,\n").replace("-0.5", '"\u22120.5"'), "utf-8"),
        (with_columns([6, 2, 5, 3, 1, 4, 0]), "utf-8"),
        (with_columns([1, 2, 3, 4, 5]), "utf-8"),
    ],
    ids=["Excel", "commas", "tabs", "title", "spaces", "trailing", "reordered", "no episodes"],
)
def test_a_table_as_a_spreadsheet_saves_it_is_the_same_log(text, encoding, tmp_path):
    np.testing.assert_equal(fields(read(tmp_path, text, encoding)), fields(read(tmp_path, CLEAN)))


def test_other_columns_and_bounds_can_be_named(tmp_path):
    text = "q [m],v,u,r\n1,2,3,9\n4,5,1,8\n7,8,2,7\n"
    names = {"observations": ["V", "q [*"], "actions": "u", "reward": "r"}
    log = read(tmp_path, text, **names, action_low=0, action_high=4, discrete=True)
    assert log.observations[0].tolist() == [2, 1]
    assert (log.rewards[0], log.action_space) == (9, gym.spaces.Discrete(5))


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("Title\n\n" + CLEAN.replace("1.5,2", "1.5,"), {}, "row 5, column 'obs_10' has no number"),
        (CLEAN.replace("4,1,0", "4,,0"), {}, "row 5, column 'action' has no number"),
        (CLEAN.replace("0.125", "NaN"), {}, "row 6, column 'obs_2' has no number"),
        (CLEAN.replace("0.125", "1e39"), {}, "row 6, column 'obs_2' is 1e.39"),
        (CLEAN.replace("-2", "stalled"), {}, "row 6, column 'reward' has 'stalled'"),
        (CLEAN + "9,11.125,21.25,0.75,-0.5,1,\n", {}, "row 8 sums up the others"),
        (CLEAN + "Average,1.9,3.5,0,0,0,\n", {}, "row 8 sums up the others"),
        (CLEAN + CLEAN, {}, "row 8, column 'obs_2' has 'obs_2'"),
        (CLEAN.replace("0.125", "0,125"), {}, "row 6 has more cells"),
        (CLEAN.replace(",a\n", ",a,b,c,d\n"), {}, "row 2 has more cells"),
        (SEMICOLONS.replace("0.125", "0,125"), {}, "row 6.*decimal mark here is '.'"),
        ("obs;action\n1,250;1\n2,500;2\n3;1\n", {}, "row 2.*decimals or thousands"),
        (CLEAN.replace("note", "OBS_2"), {}, "row 1, columns 2 and 7 are both"),
        (CLEAN.replace("note", "Rewards"), {}, "'reward'.*and 'Rewards'.*could be the reward"),
        (CLEAN.replace("note", "obs_next"), {}, "unclear whether the column 'obs_next'"),
        (CLEAN.replace("action", "u"), {}, "no row names both.*Row 1 has: episode, obs_2"),
        (CLEAN, {"reward": "pay"}, "no column is 'pay'"),
        (CLEAN.replace("2,7", "1,7"), {}, "row 7, column 'episode' goes back"),
        (CLEAN.replace("0,0,b", "0,1,b"), {}, "row 5, column 'terminated' is true, but"),
        (CLEAN.replace("0,0,b", "0,2,b"), {}, "row 5, column 'terminated' must be"),
        (CLEAN.replace("note", "obstacle_id"), {}, "unclear whether the column 'obstacle_id'"),
        (CLEAN.replace("note", "obs_quality"), {}, "unclear whether the column 'obs_quality'"),
        (CLEAN.replace("note", "action_time"), {}, "unclear whether the column 'action_time'"),
        (CLEAN.replace("note", "next_obs_2"), {}, "no column follows 'obs_10'"),
        (
            CLEAN.replace(",a\n", ',"a\n').replace(",b", ',b"'),
            {},
            "row 2, column 'note' has a quote",
        ),
        (CLEAN.replace(",b", ',"b'), {}, "row 5 has a quote .* never closed"),
        (CLEAN.replace("note", "time"), {}, "row 2, column 'time' has 'a'"),
        ("time,obs,action\n3,1,1\n2,1,1\n1,1,1\n", {}, "row 3, column 'time' goes back"),
        ("obs,action\n", {}, "at least two transitions"),
        ("", {}, "no row names"),
    ],
    ids=lambda value: "" if "\n" in str(value) else None,
)
def test_a_fault_is_named_by_file_row_and_column(text, columns, message, tmp_path):
    with pytest.raises(reverie.InputError, match=f"log.csv: .*{message}"):
        read(tmp_path, text, **columns)


def test_a_folder_shares_its_columns_and_bounds_and_keeps_to_its_arrays(tmp_path, caplog):
    (tmp_path / "a.csv").write_text("obs_x,obs_v,action\n1,2,0\n1,2,1\n1,2,0\n")
    (tmp_path / "b.CSV").write_text("obs_v,action,obs_x\n2,-3,1\n2,0,1\n2,0,1\n")
    logs = sources.read_all(source := LogSource(str(tmp_path)))
    assert [log.observations[0].tolist() for log in logs.values()] == [[1, 2]] * 2
    assert logs["a"].action_space == gym.spaces.Box(-3, 1, (1,))
    (tmp_path / "a.npz").write_bytes(npz.pack(logs["a"]))
    (tmp_path / "notes.csv").write_text("day,weather\n1,wet\n")
    assert [log.source for log in sources.read_all(source).values()] == ["a.npz", "b.CSV"]
    assert "notes.csv is not read" in caplog.text
    (tmp_path / "book.xlsx").touch()
    with pytest.raises(reverie.InputError, match="Save it as CSV"):
        sources.read_all(LogSource(str(tmp_path / "book.xlsx")))


@pytest.mark.parametrize(
    ("last", "kept"),
    [("0.5,123.4", True), ("0.5,12", False), ("0.5,", False), ("0.5", False), ("0.5,123.", False)],
)
def test_a_last_line_that_is_cut_short_is_left_out(last, kept, tmp_path, caplog):
    log = read(tmp_path, "action,obs\n1,120.1\n0,121.7\n1,122.9\n" + last)
    assert log.observations.ravel().tolist() == [120.1, 121.7, 122.9] + [123.4] * kept
    assert ("line 5 is left out" in caplog.text) != kept


def played(env, count=3, length=20):
    env.action_space.seed(0)
    for seed in range(count):
        seen, actions = (
            [env.reset(seed=seed)[0]],
            [env.action_space.sample() for _ in range(length)],
        )
        after, rewards, *_ = zip(*map(env.step, actions), strict=True)
        yield [*seen, *after], np.array(actions), np.array(rewards, np.float32)


@pytest.fixture
def data_set(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))

    def create(env, stack, short=(), **options):
        never = np.zeros(20, bool)
        buffers = [
            EpisodeBuffer(
                at, None, None, stack(seen[: 21 - (at in short)]), actions, rewards, never, never
            )
            for at, (seen, actions, rewards) in enumerate(played(env))
        ]
        spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
        minari.create_dataset_from_buffers("toys/random-v0", buffers, **spaces, **options)
        return "toys/random-v0"

    return create


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_table_and_a_data_set_of_the_same_episodes_train_the_same_model(
    data_set, tmp_path, inline
):
    lines = [
        f"{number};{float(obs[0])};{float(action[0])};{float(reward)}"
        for number, (seen, actions, rewards) in enumerate(played(Slider()))
        for obs, action, reward in zip(seen, [*actions, [0]], [*rewards, 0], strict=True)
    ]
    (tmp_path / "log.csv").write_text("\r\n".join(["Run 7", "EPISODE;OBS;ACTION;REWARD", *lines]))
    small = {"model.hidden": 16, "model.members": 1, "fit.steps": 100}
    small["columns"] = {"action_low": -1, "action_high": 1}
    first, second = (
        reverie.train("mpc", out=tmp_path / name, iterations=1, settings=small | {"data": data})
        for name, data in {
            "a": str(tmp_path / "log.csv"),
            "b": data_set(Slider(), np.array),
        }.items()
    )
    assert first.score > -0.3
    assert outcome(first.path)[0] == outcome(second.path)[0]
    with pytest.raises(reverie.InputError, match="minari download toys/other-v0"):
        reverie.train("mpc", out=tmp_path / "c", settings={"data": "toys/other-v0"})


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_images_in_a_data_set_reach_the_replay_buffer_in_pieces(data_set, tmp_path, monkeypatch):
    def stack(seen):
        eyes, ears = zip(*((row["eye"], row["ear"][0]) for row in seen), strict=True)
        return {"eye": np.array(eyes), "ear": (np.array(ears),)}

    monkeypatch.setattr(logged, "_PIECE", 7)
    logs = sources.read_all(LogSource(data_set(env := Mixed(), stack)))
    spaces = env.observation_space, env.action_space
    preprocessor, memory = (
        Preprocessor(*spaces, ObservationSettings(size=8), 1),
        ReplayMemory(99, 1e6),
    )
    shards = logged.for_replay(logs, preprocessor)
    memory.follow(ReplayBuffer(ShardStore(tmp_path), []).extended("a", shards))
    assert sum(len(episodes.action_rows(shard)) for shard in shards) == 60
    assert len(memory) == 63
    wanted = preprocessor.observations.encode(next(played(env))[0][:8])["image"]
    np.testing.assert_equal(episodes.images(shards[0], range(8), wanted.shape[1:]), wanted)


@pytest.mark.parametrize(
    ("text", "env", "message"),
    [
        ("obs,action,reward\n1,0,0\n\n1,2,0\n1,0,0\n", "Slider", r"row 4 is \[2.0\]"),
        (CLEAN, "Slider", "has 2 observed numbers, but the environment has 1 number"),
        ("obs,action,reward\n1,0,0\n1,2,0\n1,0,0\n", "Slider", "columns.clip_actions = true"),
        (CLEAN, None, "needs an --env"),
    ],
    ids=["bounds", "size", "remedy", "environment"],
)
def test_logs_that_cannot_fill_a_replay_buffer_are_refused(text, env, message, tmp_path, inline):
    (tmp_path / "log.csv").write_text(text)
    settings = {"data": str(tmp_path / "log.csv")}
    with pytest.raises(reverie.InputError, match=message):
        reverie.train("sac", env=env and f"{TOYS}:{env}", out=tmp_path / "run", settings=settings)
    assert not (tmp_path / "run").exists()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("data_format", "short"), [("hdf5", [1]), ("arrow", [])])
def test_a_data_set_may_lack_a_final_observation_and_be_used_in_part(data_format, short, data_set):
    folder = folder_of(data_set(Slider(), np.array, short, data_format=data_format))
    log = sources.read(folder, ColumnSettings(max_episodes=2))
    rewards = np.concatenate([episode[2] for episode in played(Slider())])
    np.testing.assert_allclose(log.rewards[log.acted], rewards[:40])
    assert np.flatnonzero(log.unseen).tolist() == [41] * len(short)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_opening_a_data_set_never_imports_its_environment(data_set, tmp_path, monkeypatch):
    path = folder_of(data_set(Slider(), np.array)) / "data" / "metadata.json"
    (tmp_path / "named_by_data.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    spec = gym.envs.registration.EnvSpec("Named-v0", "named_by_data:make").to_json()
    metadata = json.loads(path.read_text()) | {"env_spec": spec}
    path.write_text(json.dumps(metadata))
    assert sources.read(path.parents[1], ColumnSettings()).acted.sum() == 60
    del metadata["action_space"]
    path.write_text(json.dumps(metadata))
    with pytest.raises(reverie.InputError, match="has no action_space"):
        sources.read(path.parents[1], ColumnSettings())
    assert "named_by_data" not in sys.modules
