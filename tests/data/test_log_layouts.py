"""The ways in which people keep the same episodes, and what must be read from each."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

import reverie
from reverie.data import logged, transitions
from reverie.data.logs import sources, summary
from reverie.data.logs.settings import ColumnSettings, LogSource
from reverie.methods.planning.dynamics.model_fitting import Dataset, FitJob, last_steps_apart
from reverie.spaces.observation_settings import ObservationSettings
from reverie.spaces.preprocessor import Preprocessor

LIMIT = 20
SEEN = [f"obs{at}" for at in range(4)]
NEXT = [f"next_{name}" for name in SEEN]
STEP = [*SEEN, "action", "reward"]


def played(name, count):
    env, rows = gym.make(name, max_episode_steps=LIMIT), []
    env.action_space.seed(0)
    for episode in range(count):
        seen, over, step = env.reset(seed=episode)[0], False, 0
        while not over:
            after, reward, ends, cut, _ = env.step(action := env.action_space.sample())
            over = ends or cut
            rows.append(
                {"episode": episode, "step": step, "action": action.item()}
                | {"reward": float(reward) + step / 64, "terminated": ends}
                | {"truncated": cut and not ends, "done": over}
                | dict(zip(SEEN, seen.tolist(), strict=False))
                | dict(zip(NEXT, after.tolist(), strict=False))
            )
            seen, step = after, step + 1
    return pd.DataFrame(rows)


@pytest.fixture(scope="module")
def steps():
    rows = played("CartPole-v1", 30)
    at_limit = rows[rows.terminated & (rows.step == LIMIT - 1)].episode
    return rows[~rows.episode.isin(at_limit)].reset_index(drop=True)


def read(path, **columns):
    return sources.read_all(LogSource(str(path), ColumnSettings(**columns)))


def saved(frame, folder, suffix=".csv", name="log"):
    if suffix == ".csv":
        frame.to_csv(folder / f"{name}.csv", index=False)
    else:
        np.savez(folder / name, **{key: frame[key].to_numpy(float) for key in frame})
    return folder / f"{name}{suffix}"


def preprocessor_of(seen, acted):
    return Preprocessor(seen, acted, ObservationSettings(), 1)


def tables(logs):
    """The steps that have a next observation, and the others."""
    first = next(iter(logs.values()))
    shards = logged.shards(logs, preprocessor_of(first.observed, first.action_space))
    return [transitions.of_shards(shards, unseen=unseen) for unseen in (False, True)]


def assert_holds(table, rows, following=True):
    np.testing.assert_equal(table["obs"], rows[SEEN].to_numpy(np.float32))
    np.testing.assert_equal(table["action"][:, 0], 2.0 * rows.action - 1)
    np.testing.assert_equal(table["reward"], rows.reward.to_numpy(np.float32))
    np.testing.assert_equal(table["terminated"], rows.terminated.to_numpy(np.float32))
    if following:
        np.testing.assert_equal(table["next_obs"], rows[NEXT].to_numpy(np.float32))


@pytest.mark.parametrize("suffix", [".csv", ".npz"])
@pytest.mark.parametrize(
    "marks",
    [
        "episode terminated",
        "episode_id=episode terminals=terminated",
        "Trial=episode Done=done",
        "terminated truncated",
        "done timeout=truncated",
        "done TimeLimit.truncated=truncated",
        "done",
        "step terminated",
        "t=step is_terminal=terminated",
    ],
)
def test_a_row_for_each_step_keeps_every_reward_and_ending(marks, suffix, steps, tmp_path):
    more = {mark.split("=")[0]: steps[mark.split("=")[-1]] for mark in marks.split()}
    logs = read(saved(steps[STEP].assign(**more), tmp_path, suffix))
    whole, last = tables(logs)
    assert_holds(whole, steps[~steps.done])
    assert_holds(last, steps[steps.done], following=False)
    np.testing.assert_allclose(logs["log"].origin.returns, steps.groupby("episode").reward.sum())


@pytest.mark.parametrize("suffix", [".csv", ".npz"])
@pytest.mark.parametrize("name", ["next_obs{}", "obs{}_next", "Next Observation {}"])
@pytest.mark.parametrize("shuffled", [False, True])
def test_next_observations_are_read_in_any_order(shuffled, name, suffix, steps, tmp_path):
    rows = steps.sample(frac=1, random_state=0) if shuffled else steps
    names = {column: name.format(at) for at, column in enumerate(NEXT)}
    frame = rows[["step", *STEP, "terminated", *NEXT[::-1]]].rename(columns=names)
    whole, last = tables(read(saved(frame, tmp_path, suffix)))
    assert_holds(whole, rows)
    assert not len(last["obs"])


def test_the_first_observation_of_the_next_episode_is_no_next_observation(steps, tmp_path):
    frame = steps[[*STEP, "terminated", "truncated"]].copy()
    frame[NEXT] = np.roll(steps[SEEN], -1, axis=0)
    whole, last = tables(read(saved(frame, tmp_path)))
    assert_holds(whole, steps[~steps.done])
    assert_holds(last, steps[steps.done], following=False)


def with_final_rows(steps, filler):
    finals = steps[steps.done].copy()
    finals[SEEN] = finals[NEXT].to_numpy()
    finals = finals.assign(action=filler, reward=filler, terminated=False, truncated=False)
    return pd.concat([steps, finals]).sort_index(kind="stable").reset_index(drop=True)


@pytest.mark.parametrize("suffix", [".csv", ".npz"])
@pytest.mark.parametrize("marks", [["episode", "terminated"], ["terminated", "truncated"]])
@pytest.mark.parametrize("layout", ["empty", "zeros", "autoreset", "reward below", "all below"])
def test_a_row_for_each_observation_gives_every_transition(layout, marks, suffix, steps, tmp_path):
    frame = with_final_rows(steps, 0 if layout in ("zeros", "autoreset") else np.nan)
    if layout == "autoreset":  # the action after an ending is chosen, and then ignored
        frame.loc[frame.reward == 0, "action"] = 1
    if layout.endswith("below"):
        late = ["reward", "terminated", "truncated"] + ["action"] * (layout == "all below")
        frame[late] = frame[late].astype(float).shift()
    whole, last = tables(read(saved(frame[STEP + marks], tmp_path, suffix)))
    assert_holds(whole, steps)
    assert not len(last["obs"])


def test_arrays_as_d4rl_names_them_are_read_and_no_pickle_is_opened(steps, tmp_path):
    class Planted:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    arrays = {"observations": steps[SEEN], "next_observations": steps[NEXT]}
    arrays |= {"actions": steps.action, "rewards": steps[["reward"]]}
    arrays |= {"terminals": steps.terminated, "timeouts": steps.truncated}
    np.savez(tmp_path / "a.npz", **arrays, infos=np.array([Planted()] * len(steps)))
    logs = read(tmp_path / "a.npz")
    assert_holds(tables(logs)[0], steps)
    assert summary.lines(logs)[0].endswith("Truncated: timeouts. Left out: infos.")
    np.savez(tmp_path / "a.npz", **arrays | {"actions": np.array([Planted()] * len(steps))})
    with pytest.raises(reverie.InputError, match="plain arrays"):
        read(tmp_path / "a.npz")
    assert not (tmp_path / "ran").exists()


def test_rows_that_pandas_dropped_are_no_steps(steps, tmp_path):
    kept = steps.drop(index=[3, 4])
    kept[[*STEP, "terminated", "truncated"]].to_csv(tmp_path / "log.csv")
    assert_holds(tables(read(tmp_path / "log.csv"))[0], kept[~kept.done].drop(index=2))


@pytest.mark.parametrize("name", ["Pendulum-v1", "CartPole-v1", "MountainCar-v0"])
def test_resets_that_nothing_marks_are_refused_or_cut(name, tmp_path):
    rows = played(name, 12)
    path = saved(rows.filter(regex="^(obs|action|reward)"), tmp_path)
    with pytest.raises(reverie.InputError, match=r"jumps in row (\d+).*columns.jumps") as caught:
        read(path)
    assert rows.step[int(caught.value.args[0].split("row ")[1].split(",")[0]) - 2] == 0
    assert len(read(path, jumps="keep")["log"].lengths) == 1
    log = read(path, jumps="cut")["log"]
    assert (rows.step[log.row_numbers[log.episode_starts] - 2] == 0).sum() >= 10


def test_time_limits_alone_do_not_account_for_other_resets(steps, tmp_path):
    with pytest.raises(reverie.InputError, match="the observation jumps in row"):
        read(saved(steps[[*STEP, "truncated"]], tmp_path))


def test_wild_readings_wrapping_angles_and_set_points_are_no_resets(tmp_path):
    random, time = np.random.default_rng(0), np.arange(2000)
    speed = np.sin(time / 40) + 2
    frame = pd.DataFrame({"obs_angle": np.cumsum(speed / 20) % (2 * np.pi), "obs_speed": speed})
    frame = frame.assign(obs_goal=random.random(20).repeat(100), action=random.random(2000))
    frame.loc[[500, 1200], ["obs_speed", "obs_goal"]] = 1e5
    assert read(saved(frame, tmp_path))["log"].lengths.tolist() == [2000]


def test_a_replay_buffer_gets_the_last_steps_that_it_can_value(steps, tmp_path, caplog):
    def replayed(frame):
        logs = read(saved(frame, tmp_path))
        acted = logs["log"].action_space
        return transitions.of_shards(
            logged.for_replay(logs, preprocessor_of(logs["log"].observed, acted))
        )

    table = replayed(steps[[*STEP, "terminated", "truncated"]])
    assert_holds(table, steps[~steps.truncated], following=False)
    job = FitJob(None, None, None, 1, None, np.arange(len(table["obs"]))[None])
    dynamics, job = last_steps_apart(Dataset(None, None, table), job)
    assert_holds(dynamics.transitions, steps[~steps.done])
    assert_holds(job.last_steps, steps[steps.terminated], following=False)
    table = replayed(steps[[*STEP, "episode"]].assign(reward=5.0 * steps.done))
    assert table["reward"].sum() == 5 * table["terminated"].sum() == 5 * steps.done.sum()
    assert "learned as terminations" in caplog.text


BATTERY = spaces.Dict(
    {"soc": spaces.Box(0, 1), "clock": spaces.Box(-1, 1, (2,)), "mode": spaces.Discrete(3)}
)
ACTIONS = spaces.Box(-1, 1)


@pytest.mark.parametrize(
    ("header", "row", "columns"),
    [
        ("obs_soc,obs_clock_1,obs_mode,obs_clock_0", "0.5,-1,2,0.25", {}),
        ("obs.mode_0,obs.mode_1,obs.mode_2,obs.soc,obs.clock_x,obs.clock_y", "0,0,1,.5,.25,-1", {}),
        ("soc,mode,clock0,clock1", "0.5,2,0.25,-1", {"observations": ["soc", "mode", "clock*"]}),
        ("a,b,c,d", "0.5,2,0.25,-1", {"observations": ["c", "d", "b", "a"]}),
        ("obs0,obs1,obs2,obs3", "0.25,-1,2,0.5", {}),
    ],
)
def test_columns_are_matched_to_a_dict_by_name(header, row, columns, tmp_path):
    (tmp_path / "log.csv").write_text(f"{header},action\n" + f"{row},0\n" * 3)
    preprocessor = preprocessor_of(BATTERY, ACTIONS)
    [shard] = logged.shards(read(tmp_path / "log.csv", **columns), preprocessor)
    wanted = preprocessor.observations.encode([{"soc": [0.5], "clock": [0.25, -1], "mode": 2}])
    np.testing.assert_equal(shard["vector"][:1], wanted["vector"])


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("obs_charge,obs_clock_0,obs_clock_1,obs_mode", "'obs_charge' is named after none"),
        ("obs_a,obs_b,obs_c,obs_d", "'obs_a' is named after none.*columns.observations"),
        ("obs_soc_0,obs_soc_1,obs_clock,obs_mode", "has 1 columns for clock"),
    ],
)
def test_names_that_fit_no_part_of_a_dict_are_refused(header, message, tmp_path):
    (tmp_path / "log.csv").write_text(f"{header},action\n" + "0,0,0,0,0\n" * 3)
    with pytest.raises(reverie.InputError, match=message):
        logged.shards(read(tmp_path / "log.csv"), preprocessor_of(BATTERY, ACTIONS))


def test_an_agent_from_logs_alone_reads_a_dict_in_the_order_of_its_columns(tmp_path):
    (tmp_path / "log.csv").write_text("obs_soc,obs_clock_0,obs_clock_1,action\n" + "0,0,0,0\n" * 3)
    logs = read(tmp_path / "log.csv")
    logged.note_in(trained := preprocessor_of(logs["log"].observed, ACTIONS), logs, alone=True)
    env = gym.Env()
    env.observation_space = spaces.Dict({key: BATTERY[key] for key in ("soc", "clock")})
    env.action_space, env.team = ACTIONS, None
    codec = Preprocessor.rebuild(trained.describe()).fitted_to("it", env).observations
    assert codec.encode([{"soc": [0.5], "clock": [0.25, -1]}])["vector"].tolist() == [
        [0.5, 0.25, -1]
    ]


def test_a_few_actions_beyond_the_bounds_are_clipped_and_a_wrong_choice_is_refused(
    tmp_path, caplog
):
    (tmp_path / "log.csv").write_text("obs,action\n1,0.5\n1,-0.5\n1,3\n1,0\n1,\n")
    logs = read(tmp_path / "log.csv", action_low=-1, action_high=1)
    assert tables(logs)[0]["action"].ravel().tolist() == [0.5, -0.5, 1, 0]
    assert "row 4 is [3.0], and up to 25%" in caplog.text
    with pytest.raises(reverie.InputError, match=r"row 2 is \[0.5\], which is outside Discrete"):
        tables(read(tmp_path / "log.csv", discrete=True))


def test_doubles_stay_doubles(tmp_path):
    (tmp_path / "log.csv").write_text("obs,action\n151.20930001,0\n151.20930002,1\n151.20930003,\n")
    changes = np.diff(read(tmp_path / "log.csv")["log"].observations[:, 0])
    assert changes == pytest.approx([1e-8, 1e-8], rel=1e-4)


@pytest.mark.parametrize("suffix", [".csv", ".npz"])
def test_many_narrow_rows_are_refused_before_they_are_parsed(suffix, tmp_path, monkeypatch):
    path = saved(pd.DataFrame({"obs": [1] * 50_000, "action": 0}), tmp_path, suffix)
    monkeypatch.setattr(
        "reverie.runtime.limits._quotas", lambda: [172 * 50_000]
    )  # 5 GB for 29 million
    with pytest.raises(reverie.InputError, match=r"Learning from 50,00\d rows would take"):
        read(path)


def cart(period, seconds=6.0, jitter=0.0, seed=0):
    """Pushed by a force that is held for 20 ms. It pays its position, as a rate."""
    random, count = np.random.default_rng(seed), round(seconds / period)
    time = period * (
        np.arange(count) + jitter * random.uniform(-1, 1, count) * (np.arange(count) > 0)
    )
    fine = np.arange(0, seconds + 0.1, 1e-4)
    force = random.uniform(-1, 1, 1000) + np.sin(np.arange(1000) / 9)
    speed = np.append(0, np.cumsum(force[(fine / 0.02 + 1e-6).astype(int)]) * 1e-4)[:-1]
    place = 3 + np.sin(fine)
    return pd.DataFrame(
        {"time": time, "obs_place": np.interp(time, fine, place)}
        | {"obs_speed": np.interp(time, fine, speed)}
        | {"action": force[(np.arange(count) * period / 0.02 + 1e-6).astype(int)]}
    )


def assert_steps_of_20_ms(logs, tolerance):
    for log in logs.values():
        rows = np.flatnonzero(log.acted & ~log.unseen_steps)
        changes = log.observations[rows + 1, 1] - log.observations[rows, 1]
        assert log.period == 0.02
        assert np.abs(changes - 0.02 * log.actions[rows, 0]).max() < 0.02 * tolerance


@pytest.mark.parametrize(
    ("name", "written", "suffix"),
    [
        ("time", lambda time: time, ".csv"),
        ("time", lambda time: time, ".npz"),
        ("Time (ms)", lambda time: (1000 * time).round().astype(int), ".csv"),
        ("timestamp", lambda time: 1.7e12 + 1000 * time, ".csv"),
        ("stamp", lambda time: (1e9 * time).round().astype(int) + 17 * 10**17, ".npz"),
        ("datetime", lambda time: pd.Timestamp("2025-03-01") + pd.to_timedelta(time, "s"), ".csv"),
    ],
)
def test_logs_at_other_periods_are_resampled_to_the_longest(name, written, suffix, tmp_path):
    for period in 0.002, 0.005, 0.02:
        frame = cart(period)
        frame[name] = written(frame.pop("time"))
        saved(frame, tmp_path, suffix, f"{1000 * period:.0f}")
    logs = read(tmp_path)
    assert_steps_of_20_ms(logs, 0.01)
    assert [int(log.acted.sum()) for log in logs.values()] == [299] * 3
    assert "a period of 20 ms (resampled from 2 ms, 5 ms)" in summary.lines(logs)[1]


def test_times_that_look_like_a_count_are_not_pooled_with_others(tmp_path):
    for period in 1, 20:
        frame = cart(period / 1000)
        saved(frame.assign(time=period * frame.index), tmp_path, name=str(period))
    with pytest.raises(reverie.InputError, match=r"1.csv: the column 'time'.*columns.time_unit"):
        read(tmp_path)
    assert_steps_of_20_ms(read(tmp_path, time_unit="ms"), 0.01)


def test_a_spreadsheets_day_numbers_are_not_taken_for_seconds_in_silence(tmp_path):
    frame = cart(0.02)
    path = saved(frame.assign(time=45_717 + frame.time / 86_400), tmp_path)
    assert "taken to be in seconds" in summary.lines(read(path))[1]
    assert_steps_of_20_ms(read(path, time_unit="days"), 0.01)


def test_gaps_are_cut_and_each_episode_may_have_its_own_period(tmp_path):
    parts = [cart(period).drop(index=range(100, 140)) for period in (0.005, 0.02, 0.003)]
    logs = read(saved(pd.concat(parts), tmp_path))
    assert_steps_of_20_ms(logs, 0.5)  # 3 ms does not divide the 20 for which a force is held
    assert "3 episodes (cut at 3 gaps)" in summary.lines(logs)[1]


def test_jitter_leaves_the_rows_as_they_are(tmp_path):
    frame = cart(0.02, jitter=0.2)
    log = read(saved(frame, tmp_path))["log"]
    assert log.period == 0.02
    np.testing.assert_allclose(log.observations[:, 1], frame.obs_speed, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(("per_second", "wanted"), [(False, 1), (True, 0.02)])
def test_a_reward_is_the_same_for_like_steps_of_any_log(per_second, wanted, tmp_path):
    for period in 0.005, 0.02:
        frame = cart(period).assign(terminated=False)
        frame["reward"] = frame.obs_place * (period if per_second else 1)
        frame.loc[len(frame) - 1, "terminated"] = True
        saved(frame, tmp_path, name=f"{1000 * period:.0f}")
    for log in read(tmp_path).values():
        shares = (log.rewards / log.observations[:, 0])[log.acted]
        assert shares == pytest.approx([wanted] * 300, rel=0.01)
        assert np.flatnonzero(log.terminated).tolist() == [299]


def test_vibration_is_filtered_and_not_sampled(tmp_path):
    frame = cart(0.002)
    frame["obs_place"] += 0.05 * np.sin(2 * np.pi * 31 * frame.time)
    log = read(saved(frame, tmp_path), period=0.02)["log"]
    assert np.std(log.observations[:, 0] - 3 - np.sin(0.02 * np.arange(300))) < 0.01
    assert_steps_of_20_ms({"log": log}, 0.01)


def test_times_that_fit_no_period_are_refused_with_remedies_that_work(tmp_path):
    frame = cart(0.002).sample(frac=0.4, random_state=0).sort_index()
    path = saved(frame, tmp_path)
    with pytest.raises(reverie.InputError, match="column 'time', its rows have no one period"):
        read(path)
    assert read(path, time="")["log"].lengths.tolist() == [len(frame)]
    assert read(path, period=0.04)["log"].lengths.tolist() == [150]
    with pytest.raises(reverie.InputError, match=r"period is 1 ms, but the rows .* 20 ms apart"):
        read(saved(cart(0.02), tmp_path), period=0.001)
