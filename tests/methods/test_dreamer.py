"""`dreamer`: what it learns, what its report says, and what its agent can do."""

import json

import jax
import numpy as np
import odd_toys
import onnxruntime
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import TASKS, TOYS
from PIL import Image, ImageSequence
from tiny import tiny

import reverie
from reverie.agents.policy import new_rng
from reverie.data import reward_scale
from reverie.evaluation.video.watch import watch
from reverie.export.writing import export
from reverie.methods.dreamer import statistics, two_hot
from reverie.methods.dreamer.policy import held_keys
from reverie.methods.dreamer.rssm import RSSM
from reverie.storage import final_eval_file
from reverie.storage.run_folder import RunFolder
from reverie.training.shares import UNSPENT

COCKPIT = f"{TASKS}/odd_toys.py:Cockpit"
TINY = tiny("dreamer") | {"eval.episodes": 16, "env.max_steps": 10}
TINY["report.episodes"] = 16
pytestmark = pytest.mark.xdist_group("dreamer")


def train(env, folder, **changes):
    return reverie.train("dreamer", env=env, out=folder, settings=TINY | changes)


def model_errors(run):
    found = final_eval_file.read(RunFolder(run.path))["model"]
    varied = [own for own in found["errors"] if own["baseline"]]
    shares = {own["name"]: own["error"] / own["baseline"] for own in varied}
    return shares, found["returns"]


@pytest.fixture(scope="module")
def cockpit(tmp_path_factory):
    """Images and numbers, actions of three kinds, large rewards, and a termination."""
    return train(COCKPIT, tmp_path_factory.mktemp("cockpit"), iterations=30)


def test_it_learns_from_images_and_numbers_with_mixed_actions(cockpit):
    assert cockpit.metrics[0]["score"] < 3500
    assert cockpit.score > 5700


def test_its_report_sets_the_model_beside_baselines_and_reality(cockpit):
    shares, returns = model_errors(cockpit)
    assert max(shares["Numbers, 1 ahead"], shares["Ending"]) < 0.2
    assert shares["Image, 1 ahead"] > 0.4  # the next side is a toss of a coin
    assert returns["imagined"] == pytest.approx(returns["real"], rel=0.15)
    assert not returns["flatters"]
    page = (cockpit.path / "report.html").read_text()
    assert all(text in page for text in ("nothing changes", "in imagination", "video/mp4"))


@pytest.mark.usefixtures("here")
def test_watch_shows_the_reconstruction_beside_reality(cockpit, tmp_path):
    watch(str(cockpit.path), 0, COCKPIT, {}, tmp_path / "dream.gif", dream=True, live=False)
    with Image.open(tmp_path / "dream.gif") as gif:
        film = np.array([frame.convert("L") for frame in ImageSequence.Iterator(gif)], float)
    real, rebuilt = (film[:, 20:, 196 * at : 196 * at + 192].ravel() for at in range(2))
    assert np.corrcoef(real, rebuilt)[0, 1] > 0.9


def test_its_graph_acts_as_it_does(cockpit, tmp_path):
    graph = onnxruntime.InferenceSession(export(str(cockpit.path), tmp_path / "x.onnx", {}))
    agent, env = reverie.load(cockpit, deterministic=True), odd_toys.Cockpit()
    [shape] = [port.shape for port in graph.get_inputs() if port.name == "state"]
    state, names = np.zeros(shape, np.float32), ["action.gear", "action.rest.0", "next_state"]
    for seed in range(200):
        seen = env.reset(seed=seed)[0]
        feed = {f"observation.{key}": own for key, own in seen.items()}
        gear, push, state = graph.run(names, feed | {"state": state})
        wanted = agent.act(seen)
        assert (gear, push) == (wanted["gear"], pytest.approx(wanted["rest"][0], abs=1e-4))


@pytest.mark.filterwarnings("ignore:.*WARN")
def test_its_dream_is_the_game(cockpit):
    """Whoever reads the dream's frames rightly earns there what they would in reality."""
    dream = reverie.load(cockpit).model.as_env()
    check_env(dream, skip_render_check=True)
    returns, lengths = [], []
    for seed in range(20):
        (seen, _), rewards, ended = dream.reset(seed=seed), [], False
        while not ended:
            side = int(seen["eye"][:, 24 // 2 :].mean() > seen["eye"][:, : 24 // 2].mean())
            action = {"gear": 1 + side, "rest": (np.float32([2 * side - 1]), np.int8([side]))}
            seen, reward, terminated, truncated, _ = dream.step(action)
            rewards, ended = [*rewards, reward], terminated or truncated
        returns, lengths = [*returns, sum(rewards)], [*lengths, len(rewards)]
    assert np.median(lengths) == 6
    assert np.mean(returns) > 5000


@pytest.mark.usefixtures("inline")
def test_it_remembers_a_cue_within_a_budget_and_a_small_replay_buffer(tmp_path):
    changes = {"iterations": 999, "steps": 6000, "replay.capacity": 700, "checkpoint.keep": 1}
    run = train(f"{TOYS}:Recall", tmp_path, **changes)
    assert run.score == 1
    assert (1 - UNSPENT) * 6000 < run.real_steps <= 6000
    [manifest] = tmp_path.glob("checkpoints/*/manifest.json")
    kept = json.loads(manifest.read_text())["shards"]
    assert "replay-000001-0000" not in kept
    assert sorted(path.stem for path in (tmp_path / "episodes").iterdir()) == kept


@pytest.mark.usefixtures("inline")
def test_a_time_limit_is_no_ending_and_a_dream_pays_no_more_than_reality(tmp_path):
    """With 1 a step and a discount of 0.9, the value is 10."""
    settings = {"imagination.discount": 0.9, "collect.novelty": 0}  # A constant is no reward.
    run = train(f"{TOYS}:Treadmill", tmp_path, **settings)
    assert run.metrics[-1]["value"] == pytest.approx(10, rel=0.05)
    assert max(row.get("imagined_reward", 0) for row in run.metrics) <= 1 + 1e-5
    assert max(row.get("value", 0) for row in run.metrics) <= 10 + 1e-4


def test_held_noise_repeats_for_some_decisions_and_is_still_uniform():
    rng = new_rng(np.arange(2000))
    keys = [held_keys({**rng, "time": rng["time"] + time}, 16) for time in range(20)]
    draws = np.array([jax.vmap(jax.random.uniform)(own) for own in keys])
    assert np.histogram(draws, 4)[0] / draws.size == pytest.approx([0.25] * 4, abs=0.02)
    same = [(draws[lag:] == draws[:-lag]).mean() for lag in (1, 6, 16)]
    assert same == pytest.approx([0.62, 0.13, 0], abs=0.08)


def test_each_latent_takes_one_class_even_in_a_tie():
    net = RSSM(actions=1, memory=4, hidden=4, latents=3, classes=5)
    weights = jax.tree.map(np.zeros_like, net.init(np.random.default_rng(0)))
    z = net.imagine(weights, net.blank(2), np.zeros((2, 1)), None).z
    assert z.reshape(2, 5, 3).sum(axis=1).tolist() == [[1] * 3] * 2


@pytest.mark.parametrize("rare", [100, -100])
def test_a_rare_prize_or_fine_among_small_costs_keeps_its_size(rare):
    paid = np.array([-0.001] * 10_000 + [rare])
    counted = {"rewards": reward_scale.with_rewards(reward_scale.blank(), paid, ends=True)}
    scales = statistics.scales(counted)
    bins = two_hot.encode(paid[-2:] / scales["reward_unit"], *statistics.reward_range(counted))
    rewards = bins @ scales["reward_values"] * scales["reward_unit"]
    assert rewards == pytest.approx(paid[-2:], rel=1e-3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.patches": [2]}, "together"),
        ({"imagination.burn_in": 64}, "below model.context"),
        ({"target": 1}, "eval.max_evals"),
        ({"steps": 399}, "lower collect.warm_up"),
        ({"imagination.starts": 10**9}, "Lower imagination.starts"),
        ({"replay.megabytes": 1e9}, "Lower replay.megabytes"),
    ],
)
@pytest.mark.usefixtures("inline")
def test_settings_that_cannot_work_are_refused(changes, message, tmp_path):
    with pytest.raises(reverie.InputError, match=message):
        train(f"{TOYS}:Recall", tmp_path / "run", **changes)
    assert not (tmp_path / "run").exists()
