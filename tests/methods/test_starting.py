"""Starting from a teacher, from an earlier agent, or from demonstrations."""

import shutil

import controllers
import numpy as np
import pytest
from hardware_toys import plant
from helpers import TASKS, TOYS, outcome
from tiny import tiny

import reverie
from reverie.data import logged
from reverie.data.replay_buffer import ReplayBuffer
from reverie.data.sampler import Sampler
from reverie.methods.common import fading
from reverie.storage.episodes import ShardStore

pytestmark = [pytest.mark.usefixtures("inline"), pytest.mark.xdist_group("starting")]
SLIDER, TEN = f"{TOYS}:Slider", {"env.max_steps": 10}
WARM_UP = {"mpc": "collect.steps", "ppo": "start.warm_up", "es": "start.warm_up"}
PRETRAINED = {"sac": 2, "tdmpc": 2, "dreamer": 7, "ppo": 1, "es": 1, "mpc": 1}  # iterations
QUICK = {
    **{name: {"demonstrations": {"pretraining": 120, "fade": 240}} for name in ("sac", "tdmpc")},
    "dreamer": {"demonstrations": {"pretraining": 192, "fade": 64}},
    "ppo": {"demonstrations.fade": 3},
    "es": {"search.step_size": 0.1, "network.hidden": 4},
}


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def train(method, out, iterations, env=SLIDER, **changes):
    settings = tiny(method) | TEN | {"eval.episodes": 8}
    settings |= QUICK.get(method, {}) if changes else {}
    if "start.agent" in changes:
        settings[WARM_UP.get(method, "collect.warm_up")] = 400
    return reverie.train(
        method, env=env, out=out, iterations=iterations, settings=settings | changes
    )


def score(agent):
    return reverie.evaluate(agent, env=SLIDER, episodes=20, settings=TEN, progress=False).mean


@pytest.mark.parametrize("method", PRETRAINED)
def test_it_begins_as_its_teacher_and_passes_it_without_it(method, tmp_path):
    teacher = f"{shutil.copy(TASKS / 'controllers.py', tmp_path / 'rule.py')}:timid"
    theirs, first = score(teacher), PRETRAINED[method]  # -2.5, where the best is -0.7
    last = first + (25 if method in ("mpc", "dreamer") else 15)
    changes = {"start.agent": teacher} | ({"fit.steps": 100} if method == "mpc" else {})
    unbroken = train(method, "whole", first + 2, **changes)
    assert score(train(method, "parts", first, **changes)) > 1.25 * theirs

    (tmp_path / "rule.py").unlink()
    assert train(method, "parts", first + 2, **changes).iteration == unbroken.iteration
    (rows, files), whole = outcome(tmp_path / "parts"), outcome(unbroken.path)
    files["agent.safetensors"] = whole[1]["agent.safetensors"]  # The earlier one may be the best.
    assert (rows, files) == whole
    run = train(method, "parts", last, **changes)
    assert score(f"{run.path}@last") > 0.7 * theirs


@pytest.mark.parametrize("method", PRETRAINED)
def test_an_agent_of_the_same_method_gives_its_weights_and_sizes(method):
    earlier = train(method, "earlier", 3).path / "agent.safetensors"
    sizes = "hidden", "memory", "width", "latents", "classes", "members"
    settings = {key: value for key, value in tiny(method).items() if not key.endswith(sizes)}
    settings |= TEN | {"start.agent": earlier}
    run = reverie.train(method, env=SLIDER, out="next", iterations=0, settings=settings)
    unplanned = {"planner.kind": "policy"} if method == "tdmpc" else {}  # Its critics are new.
    first, second = (reverie.load(one, settings=unplanned) for one in (earlier, run))
    for agent in first, second:
        agent.reset(seed=0)
    for place in 1.5, 0.3, -0.1:
        assert second.act([place]) == pytest.approx(first.act([place]), abs=1e-4)


def test_wrong_spaces_are_refused_with_both():
    earlier = train("sac", "earlier", 0)
    for method in PRETRAINED:
        with pytest.raises(reverie.InputError, match=r"Box\(-1.0, 1.0.*Box\(-2.0, 2.0"):
            train(method, method, 1, "Pendulum-v1", **{"start.agent": earlier})


@pytest.mark.parametrize("method", ["sac", "mpc", "ppo", "auto"])
def test_a_teacher_plays_the_warm_up_on_hardware(method, tmp_path):
    asked = []

    def teacher(observation):
        asked.append(observation)
        return -observation

    settings = (
        {"fit.steps": 5, "model.members": 1}
        if method == "auto"
        else tiny(method) | QUICK.get(method, {})
    )
    settings = {
        key: value
        for key, value in settings.items()
        if key not in ("iterations", "job_size", "ppo.envs", "collect.warm_up")
    }
    env, settings = plant(journal=tmp_path / "journal"), settings | {"start.agent": teacher}
    run = reverie.train(method, env=env, out="run", settings=settings | {"steps": 200})
    assert len(asked) == run.metrics[0]["env_steps"] == 40
    assert env.unwrapped.steps == run.real_steps <= 200


@pytest.mark.parametrize("method", ["sac", "dreamer", "ppo"])
def test_demonstrations_need_no_rewards(method):
    path = reverie.record(controllers.timid, env=SLIDER, out="log.npz", episodes=40, settings=TEN)
    rows = np.load(path)
    np.savez(
        "bare.npz", **{key: rows[key] for key in ("observations", "actions", "episode_starts")}
    )
    run = train(method, "run", PRETRAINED[method], data="bare.npz")
    assert score(run) > 1.2 * score(controllers.timid)


def test_demonstrations_keep_their_share_of_a_batch(tmp_path):
    def shard(rows):
        columns = {key: np.zeros((rows, 1), np.float32) for key in ("vector", "action")}
        flags = {"reward": np.zeros(rows, np.float32), "terminated": np.zeros(rows, bool)}
        return logged.as_logs(columns | flags | {"lengths": np.array([rows])})

    collected = shard(10_000) | {"stream": np.zeros(10_000, np.int32)}
    buffer = ReplayBuffer(ShardStore(tmp_path), []).extended("a", [shard(10), collected])
    drawn = Sampler(buffer, logged_share=0.25).transitions(4000, np.random.default_rng(0))
    assert (drawn["stream"] < 0).mean() == pytest.approx(0.25, abs=0.03)


def test_imitation_fades_only_while_the_agent_keeps_up():
    ahead = behind = fading.begun(np.array([9.0, 11.0]))
    for _ in range(10):
        ahead, behind = fading.advanced(ahead, [10], 0.1), fading.advanced(behind, [5], 0.1)
    assert (ahead["share"], behind["share"]) == pytest.approx((1, 0.1))
