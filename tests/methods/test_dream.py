"""Training inside the model, its held-out errors, and starting from other agents."""

import runpy

import gymnasium as gym
import jax
import numpy as np
import pytest
import toys
from helpers import HERE, TASKS, TOYS, cli, outcome
from PIL import Image, ImageSequence

import reverie
from reverie.agents import agent_file, loading
from reverie.engines.inline import InlineEngine
from reverie.methods.world_models import curriculum, dream, experience
from reverie.methods.world_models.config import CurriculumSettings, DreamSettings
from reverie.rollouts.spec import RolloutResult
from reverie.storage import files, versions

SLIDER = TASKS / "slider.toml"
pytestmark = pytest.mark.xdist_group("dream")


@pytest.fixture(scope="module")
def dreamer(tmp_path_factory):
    return reverie.train(SLIDER, out=tmp_path_factory.mktemp("dreamer") / "run")


def model_errors(run):
    return next(row for row in run.metrics if "one_step_error" in row)


@pytest.mark.usefixtures("inline")
def test_the_learned_reward_teaches_a_task_where_survival_is_not_the_score(dreamer):
    assert dreamer.metrics[0]["score"] < -10  # random play
    assert reverie.evaluate(dreamer, env=toys.Slider, settings={"env.max_steps": 10}).mean > -2


@pytest.mark.usefixtures("inline")
def test_ppo_learns_the_real_task_inside_the_dream(dreamer, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    main = runpy.run_path(f"{HERE.parent}/examples/ppo_in_a_dream.py")["main"]
    main(str(dreamer.path), lambda: gym.wrappers.TimeLimit(toys.Slider(), 10), iterations=5)
    assert float(capsys.readouterr().out.partition("In reality:")[2]) > -3


def test_real_steps_serve_only_to_collect_and_to_check_a_few_agents(dreamer):
    rows = dreamer.metrics
    checks = [row for row in rows if "eval_mean" in row]
    assert len(checks) == 4  # the fifth is at the end
    assert rows[-1]["env_steps"] == (256 + 8 + 4 * 256) * 10
    assert checks[-1]["dream_score"] == pytest.approx(checks[-1]["eval_mean"], rel=0.3)
    # Had the time limit been taken for death, dreams would be shorter than this.
    assert rows[-1]["dream_steps"] - rows[-2]["dream_steps"] == pytest.approx(16 * 8 * 10, rel=0.01)


@pytest.mark.usefixtures("inline")
def test_a_budget_of_more_real_steps_than_it_will_take_ends_with_the_last_stage(tmp_path):
    changes = {"steps": 10**6, "memory.iterations": 1, "controller.iterations": 9}
    assert reverie.train(SLIDER, out=tmp_path, settings=changes).iteration == 1 + 1 + 9


@pytest.mark.usefixtures("inline")
def test_a_dream_resumes_exactly_without_workers(dreamer, tmp_path):
    reverie.train(SLIDER, out=tmp_path / "run", iterations=9)
    assert outcome(reverie.train(SLIDER, out=tmp_path / "run").path) == outcome(dreamer.path)


@pytest.mark.usefixtures("inline")
def test_the_held_out_errors_tell_a_predictable_world_from_noise(dreamer, tmp_path, capsys):
    good = model_errors(dreamer)
    assert good["one_step_error"] < 0.05 * good["one_step_baseline"]
    assert good["many_step_error"] < 0.2 * good["many_step_baseline"]
    assert good["reward_error"] < 0.1 * good["reward_baseline"]
    assert good["end_error"] == good["end_baseline"] == 0
    noisy = reverie.train(
        SLIDER, out=tmp_path / "run", iterations=6, settings={"env.kwargs.noise": True}
    )
    assert model_errors(noisy)["one_step_error"] > 0.4 * model_errors(noisy)["one_step_baseline"]
    assert "M predicts little" in capsys.readouterr().err


@pytest.mark.usefixtures("inline")
def test_m_learns_endings_and_dreams_start_anywhere_with_its_memory(tmp_path):
    """Only memory tells the second step, after which the episode goes on, from the third."""
    changes = {"memory.window": 1, "iterations": 6}
    run = reverie.train(SLIDER, env=f"{TOYS}:Recall", out=tmp_path, settings=changes)
    assert model_errors(run)["end_baseline"] == pytest.approx(2 / 9)
    assert model_errors(run)["end_error"] < 0.01
    state = files.unpack(versions.STATE, tmp_path / "checkpoints/000006/state.safetensors")
    members = {"controller": state["parameters"]["controller"][None]}
    for share, decisions in (1, 3), (0, 2):
        settings = DreamSettings(first_share=share)
        spec = dream.DreamSpec(loading.open_agent(run).bundle.policy, settings, state["model"])
        _, lived = dream.play(InlineEngine(), spec, state["starts"], members, np.arange(200), 9)
        assert lived / 200 == pytest.approx(decisions, abs=0.15)


@pytest.mark.parametrize(
    ("dreamed", "real", "flagged"),
    [(900, 300, True), (900, 850, False), (-100, -500, True), (300, 900, False)],
)
def test_a_large_gap_is_flagged(dreamed, real, flagged):
    played = RolloutResult(np.full(9, float(real)), np.full(9, 100), [], [], {})
    report = dream.compare(np.full(9, dreamed), played, 100, DreamSettings())
    assert report.metrics["exploiting"] == flagged == ("exploiting" in report.notes[0])
    assert f"Dream {dreamed:.1f}, real {real:.1f}" in report.notes[0]


@pytest.mark.usefixtures("inline")
def test_a_borrowed_model_stays_as_it_is_under_a_new_kind_of_controller(dreamer, tmp_path):
    settings = {
        "start.model": str(dreamer.path),
        "memory.iterations": 0,
        "collect.policy": str(dreamer.path),
    }
    settings |= {"controller.hidden": 3, "controller.inputs": "z", "dream.ending": "sampled"}
    run = reverie.train(SLIDER, out=tmp_path / "run", settings=settings | {"curriculum.start": 4})
    ours, theirs = (agent_file.read(agent_file.locate(each)).bundle for each in (run, dreamer))
    np.testing.assert_equal(ours.model, theirs.model)
    assert run.metrics[0]["score"] > -2  # the earlier agent collected
    assert run.score > -3
    assert [row["episode_cap"] for row in run.metrics[1::28]] == [4, 10]


@pytest.mark.parametrize("key", ["start.controller", "collect.policy"])
@pytest.mark.usefixtures("inline")
def test_the_search_can_start_from_an_earlier_controller_or_the_users_policy(
    key, dreamer, tmp_path
):
    source = str(dreamer.path) if key == "start.controller" else f"{TOYS}:slide_home"
    settings = {key: source, "controller.step_size": 1e-4, "memory.steps": 5}
    settings |= {"collect.noise": 0.1} if key == "start.controller" else {}
    assert reverie.train(SLIDER, out=tmp_path / "run", iterations=6, settings=settings).score > -3


@pytest.mark.usefixtures("inline")
def test_with_a_gpu_gradients_and_dreams_go_to_the_learners_process(tmp_path, monkeypatch):
    """Here the CPU stands in for the GPU. The controller also takes another strategy."""
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(dream, "_rollout", None)  # in this process
    settings = {"controller.strategy": "simple-ga", "controller.return_to_best": True}
    assert reverie.train(SLIDER, out=tmp_path, settings=settings).score > -2


@pytest.mark.usefixtures("inline")
def test_a_model_of_another_size_is_refused(dreamer, tmp_path):
    settings = {"start.model": str(dreamer.path), "memory.hidden": 8}
    with pytest.raises(reverie.InputError, match=r"hidden=16.*hidden=8"):
        reverie.train(SLIDER, out=tmp_path / "run", settings=settings)
    assert not (tmp_path / "run").exists()


def test_the_curriculum_grows_only_while_the_score_holds():
    def caps(scores):
        settings = CurriculumSettings(start=10, step=10)
        state, seen = curriculum.begin(settings, 45), []
        for score in scores:
            state = curriculum.after(state, score, settings, 45)
            seen.append(state["cap"])
        return seen

    assert caps([100, 99.5, 50, 98, 99, 200, 300]) == [10, 20, 20, 20, 30, 40, 45]
    assert caps([-100, -100.5, -201, -400, -300]) == [10, 20, 30, 30, 40]


def test_watch_shows_reality_reconstruction_prediction_and_dream(finished):
    path = cli("watch", finished, "--env", f"{TOYS}:beacon", "--dream").stdout.strip()
    with Image.open(path) as gif:
        film = np.array([frame.convert("L") for frame in ImageSequence.Iterator(gif)], float)
    real, rebuilt, predicted, dreamed = (film[:, 20:, 196 * at : 196 * at + 192] for at in range(4))
    moving = [(panel - panel.mean(axis=0)).ravel() for panel in (real, rebuilt)]
    assert np.corrcoef(moving)[0, 1] > 0.5
    np.testing.assert_array_equal(predicted[0], rebuilt[0])  # all three start from the first frame
    np.testing.assert_array_equal(dreamed[0], rebuilt[0])


def test_a_hotter_dream_of_the_same_model_is_harder(dreamer):
    """Noise pushes the point away from 0, where the reward is highest."""
    state = files.unpack(versions.STATE, dreamer.path / "checkpoints/000030/state.safetensors")
    policy, members = (
        loading.open_agent(dreamer).bundle.policy,
        {"controller": state["parameters"]["controller"][None]},
    )

    def score(temperature):
        spec = dream.DreamSpec(
            policy, DreamSettings(), state["model"] | {"temperature": temperature}
        )
        return dream.play(InlineEngine(), spec, state["starts"], members, np.arange(32), 10)[
            0
        ].mean()

    assert score(2500) < score(1) - 0.5


@pytest.mark.parametrize(
    ("real", "slope", "after"), [(50, -100, 1.15), (150, -100, 1 / 1.15), (99, -100, 1), (50, 9, 1)]
)
def test_the_temperature_takes_a_step_only_if_that_narrows_a_real_gap(real, slope, after):
    def dreamed_at(temperature):
        return 100 + slope * (temperature - 1) + np.linspace(-9, 9, 20)

    found = dream.calibrated(1, dreamed_at(1), np.full(20, real), dreamed_at)
    assert found == pytest.approx(after)


@pytest.mark.parametrize(
    ("rewards", "wanted"),
    [
        ([3, -0.1, 3] + [-0.1] * 40, True),  # a car that leaves the road
        (([0] * 9 + [1]) * 5, False),  # a gain now and then
        ([-1] * 40, False),
        ([2, *np.linspace(-1, -2, 40)], False),  # costs that still say something
    ],
)
def test_collecting_gives_up_episodes_only_where_nothing_more_happens(rewards, wanted):
    shard = {"reward": np.tile([*rewards, 0], 2), "lengths": np.full(2, len(rewards) + 1)}
    assert experience.idles([shard], 5) == wanted


def test_an_episode_terminates_where_it_was_given_up_and_not_where_it_was_cut_short():
    played = [[2, -1, -1, -1], [-1, 2, -1, -1], [-1, -1, -1], [-1, -1]]
    rewards = np.concatenate([[*one, 0] for one in played])
    lengths = np.array([len(one) + 1 for one in played])
    shard = {"reward": rewards, "lengths": lengths, "terminated": np.zeros(len(rewards), bool)}
    ended = experience.ended_where_given_up(shard, 3)["terminated"]
    assert np.flatnonzero(ended).tolist() == [3, 12]


@pytest.mark.usefixtures("inline")
def test_a_budget_of_steps_is_shared_among_the_rounds_in_whole_episodes(tmp_path):
    changes = {"steps": 4000, "rounds": 3, "eval.every": 99, "iterations": 9}
    changes |= {"memory.iterations": 1, "controller.iterations": 1}
    rows = reverie.train(SLIDER, out=tmp_path, settings=changes).metrics
    collected = np.diff([0, *(row["env_steps"] for row in rows if "collect" in row["stage"])])
    assert collected.tolist() == [960, 960, 1520]  # The last takes the rest.
