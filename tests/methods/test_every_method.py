"""Cases that every method in the registry has to meet."""

import contextlib
import itertools
import json
import subprocess
import sys

import numpy as np
import pytest
from helpers import TOYS, outcome
from tiny import PLAYING, tiny

import reverie
from reverie.agents import loading
from reverie.core.registry import METHODS
from reverie.data import transitions
from reverie.engines import EngineOptions
from reverie.engines.local import LocalEngine
from reverie.storage.run_folder import RunFolder

pytestmark = [pytest.mark.usefixtures("inline"), pytest.mark.xdist_group("every method")]
CHOOSING = [name for name in PLAYING if METHODS[name].choices]
KEEPING_NO_EPISODES = "es", "dip", "ga", "ppo", "pbt"
FIRST_ACTIONS = """
import json, sys, reverie
agents = [reverie.load(run) for run in sys.argv[1:]]
[agent.reset(seed=0) for agent in agents]
print(json.dumps([[agent.act([at, 7]).tolist() for at in (900, -4e4)] for agent in agents]))
"""


def train(method, toy, folder, **changes):
    settings = tiny(method) | {"env.max_steps": 10, "eval.episodes": 8} | changes
    return reverie.train(method, env=f"{TOYS}:{toy}", out=folder / method, settings=settings)


def test_each_learns_from_numbers_scaled_by_1000_and_does_the_same_in_other_processes(
    tmp_path, monkeypatch
):
    """One feature never changes, and the time limit is no ending."""
    runs, actions = [train(method, "Magnified", tmp_path) for method in PLAYING], []
    assert min(run.score for run in runs) > -3, runs  # standing still earns -8
    for run in runs:
        agent = reverie.load(run)
        agent.reset(seed=0)
        actions.append([agent.act([at, 7]).tolist() for at in (900, -4e4)])
        assert np.isfinite(agent.act([0, -1e9])).all()
    done = subprocess.run([sys.executable, "-c", FIRST_ACTIONS, *runs], stdout=subprocess.PIPE)
    np.testing.assert_allclose(json.loads(done.stdout), actions, atol=1e-5)
    for method in ("mpc", "famle", "tdmpc"):
        assert not loading.open_agent(tmp_path / method).bundle.parameters["scales"]["ends"]

    # The same runs again, stopped once, and with their jobs on a worker.
    with LocalEngine(EngineOptions(1)) as engine:
        monkeypatch.setattr(
            "reverie.training.run.open_engine", lambda *_: contextlib.nullcontext(engine)
        )
        for method, run in zip(PLAYING, runs, strict=True):
            train(method, "Magnified", tmp_path / "parts", iterations=1)
            assert outcome(train(method, "Magnified", tmp_path / "parts").path) == outcome(
                run.path
            ), method


@pytest.mark.parametrize(
    ("method", "switches"),
    [*zip(CHOOSING, itertools.cycle([False, True]))],
)
def test_each_learns_nested_choices_in_episodes_of_three_steps(method, switches, tmp_path):
    run = train(method, "Quiz", tmp_path, **{"env.kwargs.switches": switches})
    assert run.score == 3
    store = RunFolder(run.path).episodes
    shards = [own for path in store.folder.glob("*") if "vector" in (own := store.read(path.stem))]
    assert bool(shards) == (method not in KEEPING_NO_EPISODES)
    for shard in shards:  # one may begin and end within an episode
        table, steps = transitions.of_shards([shard]), shard["lengths"] - 1
        ends = np.cumsum(steps) - 1
        assert steps.max() == 3
        assert table["terminated"][ends[steps == 3]].all()
        assert not np.delete(table["terminated"], ends).any()
        assert table["next_obs"].sum(axis=1).all()  # the last observation too


@pytest.mark.parametrize(
    ("method", "key"),
    [
        ("dreamer", "model.learning_rate"),
        ("dream", "memory.learning_rate"),
        ("mpc", "fit.learning_rate"),
        ("famle", "meta.learning_rate"),
        ("sac", "critic.learning_rate"),
        ("tdmpc", "fit.learning_rate"),
        ("ppo", "ppo.learning_rate"),
    ],
)
def test_a_learning_rate_of_1000_is_named_and_the_last_checkpoint_survives(method, key, tmp_path):
    with pytest.raises(reverie.RunError, match=r"diverged: \w+ is \S+ in iteration \d"):
        train(method, "Magnified", tmp_path, **{key: 1000})
    assert np.isfinite(reverie.load(f"{tmp_path / method}@last").act([900, 7])).all()
