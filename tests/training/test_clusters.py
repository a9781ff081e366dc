"""Real Ray and real MPI, each in a network of its own."""

import shutil
import signal
import subprocess
import sys

import psutil
import pytest
from helpers import (
    HERE,
    HOMING,
    ISOLATED,
    MPIEXEC,
    cli,
    is_gone,
    outcome,
    rows_written,
    start_cli,
    wait_until,
)

pytestmark = pytest.mark.xdist_group("gated")


def ranks(count):
    return [*ISOLATED, MPIEXEC, "-n", count]


def test_ray_nodes_leave_and_join_and_the_result_is_the_local_one(gated, tmp_path):
    scenario = [sys.executable, HERE / "ray_nodes.py", gated.gate, gated.code, tmp_path / "run"]
    command = [*ISOLATED, *scenario, "train", *gated.arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr
    assert "Ray lost its worker" in done.stderr
    assert outcome(tmp_path / "run") == gated.outcome


def test_a_run_moves_between_engines_through_signals_and_a_lost_rank(gated, tmp_path):
    folder = tmp_path / "run"
    arguments = ["train", *gated.arguments, "--out", folder, "--set=checkpoint.seconds=0"]

    def interrupted(engine, launcher, blow):
        rows, process = rows_written(folder), start_cli(*arguments, *engine, launcher=launcher)
        wait_until(lambda: rows_written(folder) >= rows + 2 or process.poll() is not None)
        family = psutil.Process(process.pid).children(recursive=True)
        blow(process, family)
        _, errors = process.communicate(timeout=60)
        wait_until(lambda: all(map(is_gone, family)), seconds=30)
        assert "Traceback" not in errors
        return process.returncode, errors

    def kill_rank(_, family):
        next(member for member in family if member.environ().get("PMI_RANK") == "2").kill()

    gated.gate.mkdir()
    try:
        private_ray, mpi = ["--engine=ray", "--workers=1"], ["--engine=mpi"]
        (gated.gate / "die").touch()
        status, errors = interrupted(private_ray, ISOLATED, lambda run, _: run.terminate())
        assert "runs again with the same seeds. The worker died" in errors
        assert (status, f"Saved at iteration {rows_written(folder)}" in errors) == (130, True)
        status, errors = interrupted(mpi, ranks(2), lambda run, _: run.send_signal(signal.SIGUSR1))
        assert (status, errors.count(f"Saved at iteration {rows_written(folder)}")) == (130, 1)
        assert interrupted(mpi, ranks(3), kill_rank)[0] != 0
    finally:
        shutil.rmtree(gated.gate)
    assert cli(*arguments, *mpi, launcher=ranks(1)).returncode == 0
    assert outcome(folder) == gated.outcome


@pytest.mark.parametrize(("engine", "launcher"), [("mpi", ranks(2)), ("ray", ISOLATED)])
def test_a_sweep_on_a_cluster_is_resumed_and_equals_a_plain_run(engine, launcher, gated, tmp_path):
    arguments = ["sweep", *gated.arguments, "--seeds=0-1", "--out", tmp_path, "--engine", engine]
    done = cli(*arguments, "--set=checkpoint.seconds=0.05", launcher=launcher)
    assert done.stdout.split() == [f"{tmp_path}/seed=0", f"{tmp_path}/seed=1"], done.stderr
    assert outcome(tmp_path / "seed=0") == gated.outcome != outcome(tmp_path / "seed=1")
    assert len(list((tmp_path / "seed=0/checkpoints").iterdir())) <= 3


def test_outside_mpiexec_it_prints_the_command_and_inside_one_rank_reports_errors(tmp_path):
    outside = cli("train", HOMING, "--engine", "mpi", cwd=tmp_path)
    assert outside.returncode == 2
    assert outside.stderr.splitlines()[-1].split()[:2] == ["mpiexec", "-n"]
    assert outside.stderr.endswith(f"reverie train {HOMING} --engine mpi\n")
    inside = cli("train", "ess", "--engine", "mpi", cwd=tmp_path, launcher=ranks(2))
    assert (inside.returncode, inside.stderr.count("Did you mean es?")) == (2, 1)
    assert not list(tmp_path.iterdir())


def test_a_ray_address_where_nothing_listens_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:6379")
    done = cli("train", HOMING, "--engine", "ray", cwd=tmp_path, launcher=ISOLATED)
    assert done.returncode == 2
    assert "Nothing answers at RAY_ADDRESS=127.0.0.1:6379" in done.stderr
