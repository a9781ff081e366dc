"""What runs learn, and how they fail."""

import json
import subprocess
import sys
import uuid

import gymnasium as gym
import numpy as np
import pytest
import toys
from gymnasium.envs.registration import EnvSpec
from helpers import BEACON, RECALL, TOYS, cli, outcome

import reverie


def faulty(fault, switch):
    settings = {"env.kwargs.fault": fault, "env.kwargs.switch": str(switch)}
    return {"env": f"{TOYS}:Faulty", "settings": settings}


@pytest.mark.usefixtures("inline")
def test_it_learns_from_pixels(unbroken):
    assert reverie.evaluate(unbroken, env=f"{TOYS}:beacon", episodes=30).mean > 8.5


def test_the_controller_survives_the_retraining_of_v_and_m(tmp_path, inline):
    """Round 2 hardly searches, so its first agent is the one that was carried over."""
    settings = {"controller.step_size": [0.2, 1e-6], "eval.every": 2}
    rows = reverie.train(BEACON, out=tmp_path, iterations=26, settings=settings).metrics
    assert [rows[at]["stage"] for at in (19, 25)] == ["round 1 controller", "round 2 controller"]
    assert rows[25]["eval_mean"] > rows[19]["eval_mean"] - 0.5 > 7  # standing still earns 4


@pytest.mark.usefixtures("inline")
def test_metrics_have_a_row_an_iteration_and_the_best_check_is_kept(unbroken):
    rows = unbroken.metrics
    assert [row["iteration"] for row in rows] == list(range(1, 41))
    assert rows[0]["env_steps"] == (24 + 8) * 10  # with the held-out episodes
    assert (np.diff([row["seconds"] for row in rows]) > 0).all()
    best = max(row["eval_mean"] for row in rows if "eval_mean" in row)
    again = reverie.evaluate(unbroken, env=f"{TOYS}:beacon", episodes=16, seed=100_000, workers=1)
    assert unbroken.score == best == pytest.approx(again.mean, abs=1e-4)


@pytest.mark.usefixtures("inline")
def test_it_learns_a_task_that_needs_memory_and_stops_at_the_target(tmp_path):
    """The observations are also scaled by 1,000, and one feature never changes."""
    run = reverie.train(RECALL, out=tmp_path / "run", iterations=200, settings={"target": 1})
    assert run.iteration < 200
    result = reverie.evaluate(run, env=f"{TOYS}:Recall", episodes=50, workers=1)
    assert (result.mean, result.metrics) == (1, {"right": 1})


def test_a_script_without_a_main_guard_trains_on_a_callable(tmp_path):
    (tmp_path / "script.py").write_text(
        "import gymnasium, reverie\n"
        "make = lambda: gymnasium.make('CartPole-v1')\n"
        "run = reverie.train('es', env=make, iterations=2, workers=1)\n"
        "print(len(run.metrics), reverie.evaluate(run, env=make, episodes=3, workers=1).episodes)\n"
    )
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout == "2 3\n", done.stderr
    refused = cli("train", "runs/es-lambda-seed0", cwd=tmp_path)
    assert refused.returncode == 2
    assert "Pass it again" in refused.stderr


def test_an_id_registered_in_the_callers_process_reaches_workers_and_is_closed(
    tmp_path, monkeypatch
):
    class Logged(toys.Recall):
        def __init__(self):
            self.trace = tmp_path / f"open-{uuid.uuid4()}"
            self.trace.touch()

        def close(self):
            self.trace.rename(tmp_path / "closed")

    monkeypatch.setitem(gym.registry, "Logged-v0", EnvSpec("Logged-v0", Logged))
    run = reverie.train(RECALL, env="Logged-v0", out=tmp_path / "run", iterations=1)
    assert run.metrics[0]["env_steps"] == (48 + 8) * 3
    assert sorted(path.name for path in tmp_path.iterdir()) == ["closed", "run"]


@pytest.mark.usefixtures("inline")
def test_a_time_budget_stops_the_run_and_leaves_an_agent(tmp_path, capsys):
    run = reverie.train(RECALL, env=f"{TOYS}:Unseeded", out=tmp_path / "run", minutes=1e-6)
    assert run.iteration == 0
    assert reverie.load(run).act(np.zeros(2)) in (5, 6)
    assert "Time is up at iteration 0 (round 1 collect)" in capsys.readouterr().err


@pytest.mark.usefixtures("inline")
def test_an_environment_that_ignores_its_seed_is_said_not_to_be_exact(tmp_path, caplog):
    reverie.train(RECALL, env=f"{TOYS}:Unseeded", out=tmp_path / "run", iterations=0)
    assert "not exact" in caplog.text


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        ("nan reward", reverie.RunError, "reward is nan. This was at step 2 of .* seed \\d+"),
        ("inf observation", reverie.RunError, "observation contains NaN or infinity.* step 2"),
        ("raise", reverie.RunError, "ZeroDivisionError: the gearbox fell out"),
        ("old interface", reverie.InputError, "does not follow Gymnasium's interface"),
    ],
)
def test_a_faulty_environment_is_named(fault, error, message, tmp_path):
    (tmp_path / "switch").touch()
    with pytest.raises(error, match=message):
        reverie.train(RECALL, out=tmp_path / "run", **faulty(fault, tmp_path / "switch"))


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("die once", "worker died"), ("hang once", "did not answer"), ("raise once", "came loose")],
)
@pytest.mark.usefixtures("inline")
def test_a_job_that_fails_once_changes_nothing(fault, cause, tmp_path, caplog, monkeypatch):
    arguments = faulty(fault, tmp_path / "switch") | {"iterations": 3}
    arguments["settings"] |= {"timeout": 3, "workers": 1}
    reverie.train("es", out=tmp_path / "calm", **arguments)
    (tmp_path / "switch").touch()
    monkeypatch.undo()  # from here on, real workers
    reverie.train("es", out=tmp_path / "rough", **arguments)
    assert cause in caplog.text
    assert outcome(tmp_path / "rough") == outcome(tmp_path / "calm")


def test_divergence_is_named_and_the_last_good_checkpoint_survives(tmp_path):
    failed = cli(
        "train", BEACON, "--out", tmp_path / "run", "--workers=1", "--set=vision.learning_rate=1e9"
    )
    assert failed.returncode == 1
    assert "diverged" in failed.stderr
    assert "in iteration 2 (round 1 vision)" in failed.stderr
    assert "Traceback" not in failed.stderr
    assert json.loads((tmp_path / "run/checkpoints/000001/manifest.json").read_text())["shards"]
    assert np.isfinite(reverie.load(f"{tmp_path}/run@last").act(np.zeros((24, 24, 3), np.uint8)))


@pytest.mark.usefixtures("inline")
def test_the_carracing_preset_learns_to_drive(tmp_path):
    """A short cut of the real job: trained in the fast simulator, scored in Gymnasium's."""
    settings = {"collect.iterations": [1, 1, 0], "eval.episodes": 32, "target": 400}
    settings |= {"vision.iterations": [5, 5, 0], "memory.iterations": [1, 1, 0], "eval.every": 5}
    run = reverie.train("carracing", out=tmp_path / "run", iterations=70, settings=settings)
    result = reverie.evaluate(run, episodes=2, settings={"env.max_steps": 300})
    assert result.env == "CarRacing-v3"
    assert result.mean > 80  # random play: about -10
