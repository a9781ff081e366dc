"""Vector and JAX environments give the transitions that single copies would."""

import numpy as np
import psutil
import pytest
from batched_toys import LIMIT
from helpers import TASKS, outcome
from tiny import tiny

import reverie
from reverie.core.seeds import SELECTION
from reverie.engines.choice import open_engine
from reverie.envs.vector import vec_env_cache
from reverie.storage import episodes
from reverie.storage.episodes import ShardStore
from reverie.training.check import check

pytestmark = pytest.mark.usefixtures("inline")
TOYS = f"{TASKS}/batched_toys.py"
MODES = "NextStep", "SameStep", "Disabled"
FORMS = [
    *(("vector", {"mode": mode, "wrapped": wraps}) for mode in MODES for wraps in (False, True)),
    ("vector", {"kind": "AsyncVectorEnv", "mode": "SameStep"}),
    ("five", {}),
    ("JaxWalk", {}),
    ("FuncWalk", {}),
    ("like_gymnax", {}),
]


def train(method, name, out, changes=None, **budget):
    settings = tiny(method) | {"eval.episodes": 4} | (changes or {})
    return reverie.train(method, env=f"{TOYS}:{name}", out=out, settings=settings, **budget)


def replayed(run):
    store = ShardStore(run.path / "episodes")
    return episodes.concatenated([store.read(one.stem) for one in sorted(store.folder.iterdir())])


@pytest.mark.parametrize(("name", "keywords"), FORMS)
def test_no_transition_spans_a_reset_and_final_observations_are_kept(name, keywords, tmp_path):
    changes = {"env.kwargs": keywords, "env.max_steps": LIMIT, "updates": 30}
    run = train("sac", name, tmp_path, changes, iterations=3)
    shard = replayed(run)
    rows, lasts = episodes.action_rows(shard), episodes.last_rows(shard)
    (place, time, end), (after, later, _) = shard["vector"][rows].T, shard["vector"][rows + 1].T
    assert (later == time + 1).all()
    assert after == pytest.approx(place + shard["action"][rows, 0] / 2, abs=1e-5)
    assert shard["reward"][rows] == pytest.approx(-np.abs(after), abs=1e-5)
    assert (shard["terminated"][rows] == (later == end)).all()
    assert (shard["vector"][shard["first"], 1] == 0).all()
    assert shard["terminated"][lasts - 1].sum() > 15 < (later == LIMIT).sum()
    assert len(np.unique(place[time == 0])) == (time == 0).sum()
    assert len(rows) > 220


@pytest.mark.parametrize("name", ["JaxWalk", "five"])
def test_a_held_action_stops_with_its_episode(name, tmp_path):
    shard = replayed(train("sac", name, tmp_path, {"action_repeat": 3}, iterations=1))
    rows = episodes.action_rows(shard)
    (place, time, end), (after, later, _) = shard["vector"][rows].T, shard["vector"][rows + 1].T
    assert (later == np.minimum(np.minimum(time + 3, end), LIMIT)).all()
    assert after == pytest.approx(place + (later - time) * shard["action"][rows, 0] / 2, abs=1e-5)


@pytest.mark.parametrize("name", ["JaxWalk", "vector"])
def test_ppo_learns_resumes_exactly_and_is_scored_as_on_single_copies(name, tmp_path):
    whole = train("ppo", name, tmp_path / "whole", iterations=15)
    train("ppo", name, tmp_path / "parts", iterations=6)
    vec_env_cache.forget_waiting_episodes()
    train("ppo", name, tmp_path / "parts", iterations=15)
    (rows, files), theirs = outcome(tmp_path / "parts"), outcome(whole.path)
    assert (rows, files | {"agent.safetensors": theirs[1]["agent.safetensors"]}) == theirs
    alone = reverie.evaluate(whole, env=f"{TOYS}:{name}", episodes=4, seed=SELECTION.start)
    assert alone.mean > -0.8
    assert alone.mean == pytest.approx(whole.score, abs=1e-4)
    trained = whole.metrics[-1]
    assert trained["train/effort/sum"] > trained["train/effort/max"] > trained["train/effort/mean"]


@pytest.mark.parametrize("method", ["dreamer", "es", "dip", "mpc", "world-model"])
def test_other_methods_train_on_a_jax_environment(method, tmp_path):
    assert -15 < train(method, "JaxWalk", tmp_path, iterations=2).score < 0


def test_the_steps_of_unused_rows_count_and_keep_within_the_cap(tmp_path):
    changes = {"env.kwargs.tally": str(tally := tmp_path / "tally"), "steps": 1000}
    run = train("sac", "five", tmp_path / "run", changes, iterations=99)
    assert 700 < len(tally.read_text()) <= run.real_steps <= 1000


@pytest.mark.parametrize("name", ["native", "env_pool"])
def test_batches_that_seed_themselves_are_learned_and_say_that_they_cannot_resume(
    name, tmp_path, caplog
):
    run = train("ppo", name, tmp_path, {"ppo.envs": 16}, iterations=25)
    assert "takes no seed for a single episode" in caplog.text
    returns = reverie.evaluate(run, env=f"{TOYS}:{name}", episodes=3).returns
    assert min(returns) > 60
    random = reverie.evaluate(lambda _: 0, env=f"{TOYS}:{name}", episodes=12)
    assert len(set(random.returns)) > 1


def test_check_describes_one_copy_and_names_what_is_wrong(tmp_path):
    for name in "JaxWalk", "five":
        assert f"at most {LIMIT} steps" in check(f"{TOYS}:{name}", {})
    with pytest.raises(reverie.InputError, match="JAX must be able to trace"):
        train("ppo", "Untraceable", tmp_path, iterations=1)


def test_famle_learns_a_situation_that_is_given_by_keywords(tmp_path):
    situations = [{"name": "plain"}, {"name": "doubled", "kwargs": {"gain": 2.0}}]
    run = train("famle", "JaxWalk", tmp_path, {"situations": situations}, iterations=3)
    assert -15 < run.score < 0


@pytest.mark.parametrize("name", ["JaxWalk", "vector"])
def test_a_worker_that_is_lost_changes_nothing(name, tmp_path, monkeypatch):
    monkeypatch.setattr(reverie.training.run, "open_engine", open_engine)

    def kill_workers(row):
        if row["iteration"] == 2:
            for worker in set(psutil.Process().children()) - others:
                if "loky.backend.popen" in " ".join(worker.cmdline()):
                    killed.append(worker.kill())

    whole = train("ppo", name, tmp_path / "whole", iterations=4, workers=1)
    others, killed = set(psutil.Process().children()), []
    run = train("ppo", name, tmp_path / "run", iterations=4, workers=1, callback=kill_workers)
    assert killed
    assert [row["value_loss"] for row in run.metrics] == [
        row["value_loss"] for row in whole.metrics
    ]
