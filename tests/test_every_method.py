"""Cases that each family of methods has to meet in its own code."""

import json
import subprocess
import sys

import numpy as np
import pytest
from helpers import TOYS

import reverie
from reverie.agents import tuning
from reverie.methods.planning import transitions
from reverie.storage.run_folder import RunFolder

pytestmark = [pytest.mark.usefixtures("inline"), pytest.mark.xdist_group("every method")]

PLANNER = {"model.hidden": 16, "model.judge": 16, "fit.steps": 300, "fit.learning_rate": 0.01}
PLANNER |= {"planner": {"horizon": 3, "passes": 1, "regulator": False}, "job_size": 8}
SMALL = {
    "dream": {
        "iterations": 20,
        "rounds": 1,
        "eval.every": 100,
        "memory": {"iterations": 3, "hidden": 16, "head": 16, "mixtures": 1, "window": 3},
        "memory.learning_rate": 0.02,
        "memory.replicas": 1,
        "controller": {"population": 16, "hidden": 0, "step_size": 0.3},
    },
    "dip": {"iterations": 25, "network.hidden": 4, "network.memory": 2, "evolution.step_size": 0.3},
    "mpc": PLANNER | {"iterations": 2, "model.members": 2},
    "famle": PLANNER
    | {
        "iterations": 2,
        "situations": [{"name": "healthy"}],
        "meta": {"iterations": 1, "updates": 20, "inner_steps": 50, "learning_rate": 1e-3},
        "adapt.mode": "off",
    },
    "ppo": {
        "iterations": 15,
        "policy.hidden": 16,
        "ppo": {"envs": 8, "decisions": 16, "epochs": 4, "batch_size": 32, "learning_rate": 0.01},
    },
}
FIRST_ACTIONS = """
import json, sys, reverie
agents = [reverie.load(run) for run in sys.argv[1:]]
[agent.reset(seed=0) for agent in agents]
print(json.dumps([[agent.act([at, 7]).tolist() for at in (900, -4e4)] for agent in agents]))
"""


def train(method, toy, folder, **changes):
    settings = SMALL[method] | {"env.max_steps": 10, "eval.episodes": 8} | changes
    return reverie.train(method, env=f"{TOYS}:{toy}", out=folder / method, settings=settings)


def test_each_learns_from_numbers_scaled_by_1000_and_acts_alike_in_a_new_process(tmp_path):
    """One feature never changes, and the time limit is no ending."""
    runs, actions = [train(method, "Magnified", tmp_path) for method in SMALL], []
    assert min(run.score for run in runs) > -3, runs  # standing still earns -8
    for run in runs:
        agent = reverie.load(run)
        agent.reset(seed=0)
        actions.append([agent.act([at, 7]).tolist() for at in (900, -4e4)])
        assert np.isfinite(agent.act([0, -1e9])).all()
    done = subprocess.run([sys.executable, "-c", FIRST_ACTIONS, *runs], stdout=subprocess.PIPE)
    np.testing.assert_allclose(json.loads(done.stdout), actions, atol=1e-5)
    for method in ("mpc", "famle"):
        assert not tuning.open_agent(tmp_path / method).brain.parameters["scales"]["ends"]


@pytest.mark.parametrize(
    ("method", "switches"),
    [("dream", False), ("dip", False), ("ppo", True), ("mpc", False), ("famle", True)],
)
def test_each_learns_nested_choices_in_episodes_of_three_steps(method, switches, tmp_path):
    run = train(method, "Quiz", tmp_path, **{"env.kwargs.switches": switches})
    assert run.score == 3
    store = RunFolder(run.path).episodes
    for path in store.folder.glob("played-*"):
        table = transitions.of_shard(store.read(path.stem))
        assert table["terminated"].reshape(-1, 3).mean(axis=0).tolist() == [0, 0, 1]
        assert table["following"].sum(axis=1).all()  # the last observation too


@pytest.mark.parametrize(
    ("method", "key"),
    [
        ("dream", "memory.learning_rate"),
        ("mpc", "fit.learning_rate"),
        ("famle", "meta.learning_rate"),
        ("ppo", "ppo.learning_rate"),
    ],
)
def test_a_learning_rate_of_1000_is_named_and_the_last_checkpoint_survives(method, key, tmp_path):
    with pytest.raises(reverie.RunError, match=r"diverged: \w+ is \S+ in iteration \d"):
        train(method, "Magnified", tmp_path, **{key: 1000})
    assert np.isfinite(reverie.load(f"{tmp_path / method}@last").act([900, 7])).all()
