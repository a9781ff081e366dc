"""A user's callback, a user's network, and a new method."""

import shutil

import numpy as np
import onnxruntime
import pytest
from helpers import HERE, HOMING, TOYS, outcome
from tiny import tiny
from typer.testing import CliRunner

import reverie
from reverie.cli import app
from reverie.core import registry
from reverie.core.registry import MethodEntry
from reverie.export.writing import export

pytestmark = pytest.mark.usefixtures("inline")
NETWORK = HERE.parent / "examples/network.py"
SLIDER = {"env.id": f"{TOYS}:Slider", "env.max_steps": 10, "eval.episodes": 8}


def test_a_callback_sees_each_new_row_and_stops_as_a_budget_would(tmp_path):
    seen = []

    def meddle(row):
        seen.append(dict(row))
        row.clear()
        return np.int64(len(seen)) == 7 or 1  # of these, only NumPy's True is True

    run = reverie.train(HOMING, out=tmp_path / "stopped", callback=meddle)
    assert seen.pop()["closing"]
    assert seen == run.metrics
    assert outcome(run.path) == outcome(
        reverie.train(HOMING, out=tmp_path / "budget", iterations=7).path
    )
    assert (
        [row["iteration"] for row in reverie.train(run, iterations=9, callback=meddle).metrics]
        == [row["iteration"] for row in seen if "closing" not in row]
        == list(range(1, 10))
    )


def test_a_callbacks_error_is_its_own_and_loses_nothing(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        reverie.train(
            HOMING, out=tmp_path / "run", callback=lambda _: (tmp_path / "nowhere").read_text()
        )
    assert (tmp_path / "run/checkpoints/000001").is_dir()
    with pytest.raises(reverie.InputError, match="callback must be a function"):
        reverie.train(HOMING, out=tmp_path / "other", callback=True)
    assert not (tmp_path / "other").exists()


@pytest.mark.parametrize("method", ["es", "ppo"])
def test_a_users_network_learns_resumes_exports_and_runs_only_when_named(method, tmp_path, caplog):
    file = shutil.copy(NETWORK, tmp_path / "mine.py")
    named = {"network.file": str(file)}
    settings = {**tiny(method), **SLIDER, **named, "network.kwargs.width": 4}
    run = reverie.train(method, out=tmp_path / "whole", settings=settings)
    assert run.score > -3  # standing still earns -8
    reverie.train(method, out=tmp_path / "parts", iterations=2, settings=settings)
    assert outcome(
        reverie.train(method, out=tmp_path / "parts", settings=settings).path
    ) == outcome(run.path)

    agent, place = reverie.load(run, settings=named), np.float32([0.3])
    session = onnxruntime.InferenceSession(export(run, tmp_path / "a.onnx", named))
    action, _ = session.run(None, {"observation": place, "state": np.zeros(2, np.float32)})
    assert action == pytest.approx(agent.act(place), abs=1e-5)

    file.write_text(file.read_text() + f"\nopen({str(tmp_path / 'ran')!r}, 'w').close()")
    with pytest.raises(reverie.InputError, match=r"settings=\{'network.file': '.*mine.py'\}"):
        reverie.load(run)
    with pytest.raises(reverie.InputError, match=r"--env \S+Slider --set network.file=\S+mine.py$"):
        reverie.evaluate(run)
    with pytest.raises(reverie.InputError, match=r"reverie export .* --set network.file="):
        export(run, tmp_path / "b.onnx")
    assert not (tmp_path / "ran").exists()

    assert reverie.load(run, settings=named).act(place) == agent.act(place)
    assert "mine.py has changed" in caplog.text
    with pytest.raises(reverie.InputError, match=r"network\.file is 'the code in a file with SHA"):
        reverie.train(run, iterations=99)
    file.write_text(NETWORK.read_text().replace("blocks: int = 1", "blocks: int = 2"))
    with pytest.raises(reverie.InputError, match="the file that it was trained with"):
        reverie.load(run, settings=named)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def init(key, observation): return [key]", "has no function apply"),
        ("def init(key): ...\napply = init", "init raised TypeError"),
        ("init = apply = lambda *_: 3", "init returns"),
        (
            "init = lambda _, seen: seen\napply = lambda _, seen: seen['image']",
            r"KeyError(.|\n)*'vector': \(1,\)",
        ),
        (
            "init = lambda _, seen: seen\napply = lambda _, seen: seen['vector'][None]",
            "apply returns",
        ),
    ],
)
def test_a_faulty_network_is_refused_before_any_writing(source, message, tmp_path):
    (tmp_path / "net.py").write_text(source)
    with pytest.raises(reverie.InputError, match=message):
        reverie.train(
            "ppo", out=tmp_path / "run", settings=SLIDER | {"network.file": f"{tmp_path}/net.py"}
        )
    assert not (tmp_path / "run").exists()


def test_one_entry_gives_a_new_method_resume_sweeps_reports_and_agent_files(tmp_path, monkeypatch):
    entry = MethodEntry(
        "hill_climbing:HillClimbingConfig",
        "hill_climbing:HillClimbing",
        {"linear": "hill_climbing:LinearPolicy"},
        "many",
    )
    monkeypatch.setitem(registry.METHODS, "hill-climbing", entry)
    monkeypatch.setattr(
        "reverie.training.sweeps.sweep.open_engine", reverie.training.run.open_engine
    )
    (preset := tmp_path / "hill.toml").write_text('method = "hill-climbing"\niterations = 8')
    for iterations in (3, 8):
        run = reverie.train(preset, out=tmp_path / "run", iterations=iterations, settings=SLIDER)
    assert reverie.evaluate(run, env=SLIDER["env.id"], episodes=8).mean > -3

    options = [f"--set={key}={value}" for key, value in SLIDER.items()]
    commands = [
        ["sweep", str(preset), "--vary=step_size=0.5,0.1", f"--out={tmp_path}/sweep", *options],
        ["report", f"{tmp_path}/sweep", f"--csv={tmp_path}/table.csv"],
    ]
    assert [CliRunner().invoke(app, words).exit_code for words in commands] == [0, 0]
    assert outcome(tmp_path / "sweep/step_size=0.5,seed=0") == outcome(run.path)
    assert (tmp_path / "table.csv").read_text().startswith("step_size,runs")
