"""Stopping, continuing, and keeping run folders safe."""

import json
import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest
from helpers import (
    BEACON,
    EVERY_ITERATION,
    TOYS,
    cli,
    is_gone,
    outcome,
    rows_written,
    snapshot,
    start_cli,
    wait_until,
)

import reverie
from reverie.core import user_code
from reverie.storage import files, mirror
from reverie.storage.checkpoints import Checkpoints
from reverie.storage.run_folder import RunFolder

# Runs the command line, and kills it as it is about to write the last file of checkpoint 30.
KILLED_WHILE_SAVING = """
import os, signal, sys
def watch(event, arguments):
    if event == "open" and str(arguments[0]).endswith("000030.partial/manifest.json"):
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(watch)
from reverie.cli import main
main()
"""


def test_stops_on_any_number_of_workers_equal_an_unbroken_run(unbroken, tmp_path):
    for iterations, workers in [(2, 1), (13, 3), (40, 1)]:
        run = reverie.train(BEACON, out=tmp_path / "run", iterations=iterations, workers=workers)
        assert len(run.metrics) == iterations
    assert outcome(run.path) == outcome(unbroken.path)


def test_signals_and_kills_equal_an_unbroken_run(unbroken, tmp_path):
    folder = tmp_path / "run"
    arguments = ["train", str(BEACON), "--out", str(folder), "--workers=1"]
    for number, rows in [(signal.SIGINT, 1), (signal.SIGTERM, 3), (signal.SIGKILL, 7)]:
        process = start_cli(*arguments)
        wait_until(lambda rows=rows: rows_written(folder) >= rows)
        family = psutil.Process(process.pid).children(recursive=True)
        if number == signal.SIGINT:
            os.killpg(process.pid, number)  # as a terminal does
        else:
            process.send_signal(number)
        _, errors = process.communicate(timeout=60)
        wait_until(lambda family=family: all(map(is_gone, family)))
        if number != signal.SIGKILL:
            assert process.returncode == 130
            assert "Traceback" not in errors
            assert f"Saved at iteration {rows_written(folder)}" in errors
        reverie.load(folder)

    often = [f"--set={key}={value}" for key, value in EVERY_ITERATION.items()]
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_SAVING, *arguments, *often])
    assert killed.returncode == -signal.SIGKILL
    assert (folder / "checkpoints/000030.partial").is_dir()

    assert "from iteration 29" in cli(*arguments, *often).stderr
    assert outcome(folder) == outcome(unbroken.path)
    assert sorted(os.listdir(folder / "checkpoints")) == ["000038", "000039", "000040"]  # noqa: PTH208
    assert not list(folder.glob("episodes/latents-000004-*"))  # the first round's


@pytest.mark.parametrize(("number", "extra"), [(signal.SIGTERM, []), (signal.SIGKILL, ["--fresh"])])
def test_a_busy_folder_is_refused_and_a_stop_leaves_no_process_behind(number, extra, tmp_path):
    switch, folder = tmp_path / "switch", tmp_path / "run"
    arguments = ["train", "es", "--out", folder, "--env", f"{TOYS}:Faulty", "--iterations", 10**6]
    arguments += ["--workers=1", "--set=timeout=0"]
    arguments += [
        "--set",
        "env.kwargs.fault=hang with a child",
        f"--set=env.kwargs.switch={switch}",
    ]
    process = start_cli(*arguments)
    try:
        wait_until(lambda: rows_written(folder))
        switch.touch()
        wait_until(switch.read_text)
        child = psutil.Process(int(switch.read_text()))
        second = cli(*arguments, *extra, f"--set=env.kwargs.switch={tmp_path}/off")
        assert second.returncode == 2
        assert "Another process is training" in second.stderr
    finally:
        process.send_signal(number)
    process.communicate(timeout=60)
    wait_until(lambda: is_gone(child), seconds=30)


@pytest.mark.usefixtures("inline")
def test_a_run_folder_continues_with_a_larger_budget(finished):
    run = reverie.train(finished, iterations=42, settings={"progress": False})
    assert [row["iteration"] for row in run.metrics] == list(range(1, 43))
    assert "iterations = 42" in (finished / "config.toml").read_text()


@pytest.mark.usefixtures("inline")
def test_another_latent_size_is_refused_with_both_values(finished):
    before = snapshot(finished)
    with pytest.raises(reverie.InputError, match=r"vision\.latents is 4 in the run, but 8 now"):
        reverie.train(BEACON, out=finished, settings={"vision.latents": 8})
    assert snapshot(finished) == before


@pytest.mark.usefixtures("inline")
def test_a_moved_environment_file_continues_and_an_edited_one_is_refused(finished, tmp_path):
    moved = shutil.copy(TOYS, tmp_path / "moved.py")
    assert reverie.train(finished, env=f"{moved}:beacon", iterations=41).iteration == 41
    moved.write_text(moved.read_text().replace("1 - miss", "2 - miss"))
    with pytest.raises(reverie.InputError, match=r"env\.id is 'beacon in a file with SHA-256"):
        reverie.train(finished)


@pytest.mark.usefixtures("inline")
def test_an_edited_neighbour_of_the_environment_file_changes_its_fingerprint(tmp_path):
    (tmp_path / "game.py").write_text("import rules")
    seen = set()
    for gravity in (9.8, 1.6):
        (tmp_path / "rules.py").write_text(f"GRAVITY = {gravity}")
        seen.add(user_code.fingerprint(f"{tmp_path}/game.py:make"))
    assert len(seen) == 2


def test_a_run_that_is_cut_off_while_it_arrives_has_no_half_checkpoint(
    unbroken, tmp_path, monkeypatch
):
    def write(path, content):
        if path.name == "manifest.json":
            raise OSError
        path.write_bytes(content)

    folder, whole = RunFolder(tmp_path), mirror.Changes(mirror.read(RunFolder(unbroken.path)), [])
    with monkeypatch.context() as patch:
        patch.setattr(files, "write_durably", write)
        with pytest.raises(OSError, match=r"^$"):
            mirror.apply(folder, whole)
    assert folder.checkpoints.newest_intact() is None
    mirror.apply(folder, whole)
    assert outcome(tmp_path) == outcome(unbroken.path)


def test_fresh_moves_the_old_run_aside(finished, unbroken):
    run = reverie.train(BEACON, out=finished, seed=1, iterations=1, fresh=True)
    assert run.metrics[0]["score"] != unbroken.metrics[0]["score"]
    assert outcome(finished.with_name("run.old-1")) == outcome(unbroken.path)


@pytest.mark.parametrize("fresh", [False, True])
@pytest.mark.usefixtures("inline")
def test_a_folder_that_holds_something_else_is_left_alone(fresh, tmp_path):
    for name in ("config.toml", "run.json"):
        (tmp_path / name).write_text("{}")
    before = snapshot(tmp_path)
    with pytest.raises(reverie.InputError, match="not a Reverie run"):
        reverie.train(BEACON, out=tmp_path, fresh=fresh)
    assert snapshot(tmp_path) == before


@pytest.mark.usefixtures("inline")
def test_a_run_without_its_checkpoints_is_not_overwritten(finished):
    shutil.rmtree(finished / "checkpoints")
    before = snapshot(finished)
    with pytest.raises(reverie.InputError, match=r"every checkpoint .* is missing"):
        reverie.train(finished)
    assert snapshot(finished) == before


@pytest.mark.usefixtures("inline")
def test_other_versions_continue_but_are_said_not_to_be_exact(finished, caplog):
    store = Checkpoints(finished / "checkpoints")
    manifest = store.manifest(40)
    contents = {name: (store.path(40) / name).read_bytes() for name in manifest["files"]}
    store.keep_only([])
    store.write(40, manifest | {"platform": manifest["platform"] | {"jax": "0.1"}}, contents)
    assert reverie.train(finished, iterations=41).iteration == 41
    assert "not exact: jax was 0.1" in caplog.text


def test_a_run_from_a_newer_format_is_refused(finished):
    (finished / "run.json").write_text(json.dumps({"format": "reverie-run", "version": 99}))
    with pytest.raises(reverie.InputError, match="Upgrade Reverie"):
        reverie.train(finished)
