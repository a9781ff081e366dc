"""A user's environment is read rightly, or refused with the cause."""

import json
import re

import gymnasium as gym
import numpy as np
import odd_toys
import onnxruntime
import pytest
from gymnasium import spaces
from helpers import TASKS, cli
from tiny import tiny

import reverie
from reverie.agents import loading
from reverie.envs.factory import EnvFactory
from reverie.envs.probe.description import describe
from reverie.envs.probe.examination import Plan, examine
from reverie.envs.probe.preview import preview
from reverie.envs.rendering import picture_of
from reverie.envs.vector.parallel_vec_env import open_vec_env
from reverie.export.writing import export
from reverie.runtime import step_count
from reverie.spaces import readings
from reverie.spaces.observation_settings import ObservationSettings
from reverie.spaces.observations import ObservationCodec
from reverie.spaces.preprocessor import Preprocessor
from reverie.training.check import check

ODD = TASKS / "odd_toys.py"
pytestmark = pytest.mark.usefixtures("inline")


def train(toy, folder, method="ppo", **changes):
    settings = tiny(method) | {"eval.episodes": 8} | changes
    return reverie.train(method, env=f"{ODD}:{toy}", out=folder / "run", settings=settings)


def codec_of(toy, **settings):
    settings = ObservationSettings(**settings)
    found = examine(Plan(settings), EnvFactory(f"{ODD}:{toy}"))
    return ObservationCodec(getattr(odd_toys, toy).observation_space, settings, found.readings)


def both_sides(toy):
    env = getattr(odd_toys, toy)()
    env.reset(seed=0)
    return [setattr(env, "side", side) or env.view() for side in (0, 1)]


@pytest.mark.parametrize("toy", ["Depth", "Divided", "Undivided", "Bytes"])
def test_an_image_keeps_its_contrast_whatever_its_bounds_say(toy):
    left, right = codec_of(toy).encode(both_sides(toy))["image"].astype(int)
    assert np.abs(left - right).max() > 100


@pytest.mark.parametrize(
    ("toy", "kind"), [("Tiles", "codes"), ("Ledger", "table"), ("Told", "text")]
)
def test_what_is_no_image_is_said_to_be_none_and_is_learned_from(toy, kind, tmp_path, capsys):
    run = train(toy, tmp_path, **{"ppo.n_steps": 64})
    assert run.score == 6
    assert re.search(f"is read as .*{kind}", capsys.readouterr().err)
    stored = loading.open_agent(run).bundle.preprocessor.observations.readings
    assert kind in [reading.kind for reading in stored]


def test_one_key_overrides_the_decision():
    assert codec_of("Tiles", kind="image").channels == 3
    assert codec_of("Bytes", kind="table").vector_size == 24 * 24 * 3
    assert codec_of("Depth", range=(0, 1800)).encode(both_sides("Depth"))["image"].max() == 128
    with pytest.raises(reverie.InputError, match="Did you mean view"):
        codec_of("Told", kind={"veiw": "ignore"})


def test_codes_that_random_play_never_showed_stay_apart():
    grids = np.array(both_sides("Tiles"))
    grids[:, 3, 3, 0] = 8, 9
    first, second = codec_of("Tiles").encode(grids)["vector"]
    assert (first != second).any()


def test_a_run_and_its_agent_keep_the_reading_that_they_began_with(tmp_path, monkeypatch, caplog):
    with monkeypatch.context() as earlier:
        earlier.setattr(readings, "decide", lambda space, *_: readings.declared(space))
        train("Tiles", tmp_path, iterations=1)
    run = train("Tiles", tmp_path, iterations=2)
    heir = train("Tiles", tmp_path / "heir", iterations=1, **{"start.agent": str(run.path)})
    assert "read as they were when training began" in caplog.text
    for agent in run, heir:
        assert loading.open_agent(agent).bundle.preprocessor.observations.vector_size == 7 * 7 * 3


@pytest.mark.parametrize("method", ["ppo", "es", "mpc"])
def test_actions_of_mixed_kinds_are_learned_and_exported(method, tmp_path):
    run = train("Levers", tmp_path, method, **{"env.max_steps": 6})
    assert run.score > 5
    if method != "mpc":
        graph = onnxruntime.InferenceSession(export(str(run.path), tmp_path / "x.onnx", {}))
        assert len([one for one in graph.get_outputs() if one.name.startswith("action")]) == 3
    assert odd_toys.Levers.action_space.contains(reverie.load(run).act(np.float32([1, 0])))


@pytest.mark.parametrize(
    ("toy", "message"),
    [
        ("Short", r"shape.*\(2,\).*\(5,\)|\(5,\).*\(2,\)"),
        ("NaN", "NaN.* at step 3"),
        ("TwoRewards", r"shape \(2,\).*[Ss]um"),
        ("OldReset", "old Gym"),
        ("OldStep", "old Gym"),
        ("wrapped_old_step", "old Gym"),
    ],
)
def test_check_and_train_refuse_the_same_before_anything_is_written(toy, message, tmp_path):
    with pytest.raises(reverie.InputError, match=message):
        check(f"{ODD}:{toy}", {})
    with pytest.raises(reverie.InputError, match=message):
        train(toy, tmp_path)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("toy", "finding"),
    [
        ("Blank", "is blank"),
        ("Still", "never changes"),
        ("Told", "text that changes"),
        ("BadRender", "render() raised TypeError"),
    ],
)
def test_check_says_what_cannot_be_seen(toy, finding):
    assert finding in check(f"{ODD}:{toy}", {})


def test_check_reports_an_exception_briefly():
    done = cli("check", "--env", f"{ODD}:Raising")
    assert done.returncode == 2
    assert all(text in done.stderr for text in ("in reward", "ZeroDivisionError"))
    assert "Traceback" not in done.stderr


def test_a_game_that_draws_nothing_under_the_dummy_driver_draws_on_a_worker():
    done = cli("check", "--env", f"{ODD}:ByDriver")
    assert "24 x 24 x 3 image" in done.stdout
    assert "never changes" not in done.stdout


def test_boxed_values_odd_infos_and_a_failing_close_do_no_harm(tmp_path):
    run = train("Boxed", tmp_path)
    result = reverie.evaluate(run, env=f"{ODD}:Boxed", episodes=3)
    assert (result.mean, result.metrics["boxed"]) == (6, 2)
    json.dumps(result.to_dict(), allow_nan=False)


def test_a_render_of_floats_with_alpha_is_scaled():
    frame = picture_of(odd_toys.Painted())
    assert (frame.shape, frame.min(), frame.max()) == ((24, 24, 3), 51, 204)


def test_a_zero_sum_game_keeps_its_newest_agent_and_says_so(tmp_path, capsys):
    run = train("Pennies", tmp_path, iterations=3, **{"eval.every": 1, "self_play.mode": "off"})
    assert loading.open_agent(run).iteration == 3
    assert capsys.readouterr().err.count("zero-sum") == 1


@pytest.mark.parametrize(
    ("name", "asked", "limit"),
    [
        ("ALE/Pong-v5", None, 27_000),
        ("VizdoomHealthGathering-v1", None, 2100),
        ("CartPole-v1", 5000, 5000),
        ("CartPole-v1", 50, 50),
    ],
)
def test_an_environments_own_time_limit_counts_unless_it_is_changed(name, asked, limit):
    assert describe(None, EnvFactory(name, max_steps=asked)).step_limit == limit


def test_a_limit_that_cannot_be_raised_is_refused():
    with pytest.raises(reverie.InputError, match="ends its own episodes after 2100"):
        check("VizdoomHealthGathering-v1", {"env.max_steps": 5000})


def test_eval_counts_the_episodes_that_it_cut_off():
    few = {"episodes": 2, "progress": False}
    assert reverie.evaluate("zoo:carracing", settings={"env.max_steps": 3}, **few).cut_off == 2


def test_a_timeout_in_vizdoom_is_no_ending():
    vec_env = open_vec_env(EnvFactory("VizdoomBasic-v1"))
    slots, _ = vec_env.start([0], [0])
    step = vec_env.step(slots, np.zeros(1, int), 1000)
    vec_env.close()
    assert (step.terminated[0], step.truncated[0]) == (False, True)
    assert step.observations[0]["screen"].any()  # the game itself ends on a blank frame


def test_a_number_too_large_for_32_bits_is_refused_and_not_learned():
    agent = reverie.load("zoo:arm-famle")
    observation = gym.make("reverie/Arm-v0").reset(seed=0)[0].astype(float)
    with pytest.raises(reverie.InputError, match="inf"):
        agent.act(np.full_like(observation, 1e39))
    agent.act(observation)
    assert np.isfinite(agent.belief).all()


@pytest.mark.parametrize("name", ["pkg/game.py:Game", "pkg.game:Game"])
def test_a_file_in_a_package_may_have_relative_imports(name, tmp_path):
    (tmp_path / "pkg").mkdir()
    (tmp_path / "pkg/__init__.py").touch()
    (tmp_path / "pkg/parts.py").write_text(ODD.read_text())
    (tmp_path / "pkg/game.py").write_text("from .parts import Signal as Game\n")
    assert "Discrete(2)" in cli("check", "--env", name, cwd=tmp_path).stdout


def test_a_helper_that_no_fingerprint_covers_is_named(tmp_path):
    (tmp_path / "far").mkdir()
    (tmp_path / "far/distant.py").write_text(ODD.read_text())
    source = (
        f"import sys\nsys.path.insert(0, {str(tmp_path / 'far')!r})\nfrom distant import Signal\n"
    )
    (tmp_path / "game.py").write_text(source)
    assert (
        "distant.py, which is neither" in cli("check", "--env", tmp_path / "game.py:Signal").stdout
    )


def test_pettingzoo_resolves_its_own_ids():
    assert describe(None, EnvFactory("mpe/simple_spread")).team
    with pytest.raises(reverie.InputError, match="pursuit") as refusal:
        EnvFactory("sisl/pursuit-v1").make()
    assert "Namespace" not in str(refusal.value)


@pytest.mark.parametrize("shape", [(5, 5), (2, 6, 6), (9, 9, 1)])
def test_boards_of_three_marks_are_codes(shape):
    sample = np.random.default_rng(0).integers(-1, 2, (20, *shape))
    [reading] = readings.decide(spaces.Box(-1, 1, shape, np.int8), list(sample))
    assert reading.kind == "codes"


def test_the_preview_plays_sixty_steps_where_there_is_no_budget():
    factory, before = EnvFactory("CarRacing-v3"), step_count.own()
    spaces = describe(None, factory)[:2]
    preview(Preprocessor(*spaces, ObservationSettings(), 1), (factory, float("inf")))
    assert step_count.own() - before == 60
