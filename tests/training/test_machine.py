"""What Reverie assumes of the machine that it runs on."""

import errno
import fcntl
import os
import subprocess
import sys

import pytest
from helpers import HOMING, cli

import reverie
from reverie.engines import worker
from reverie.runtime import limits
from reverie.storage.run_folder import RunFolder


def test_devices_count_among_the_cards_that_the_job_was_given(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
    assert [worker.environment(at)["CUDA_VISIBLE_DEVICES"] for at in range(3)] == ["2", "3", ""]


def test_devices_are_refused_where_there_is_no_gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    done = cli("train", HOMING, "--set=devices=[0]", "--workers=1", "--out", tmp_path / "run")
    assert (done.returncode, (tmp_path / "run").exists()) == (2, False)
    assert "no such GPU" in done.stderr


def test_a_memory_limit_on_any_control_group_above_the_process_counts(tmp_path, monkeypatch):
    (tmp_path / "slurm/job/step").mkdir(parents=True)
    (tmp_path / "slurm/job/step/memory.max").write_text("max\n")
    (tmp_path / "slurm/job/memory.max").write_text("1000000\n")
    (tmp_path / "membership").write_text("0::/slurm/job/step\n")
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "membership")
    limits.require_memory(400_000, "It", "")
    with pytest.raises(reverie.InputError, match="would take"):
        limits.require_memory(600_000, "It", "")


def test_many_workers_raise_the_limit_on_open_files():
    code = """
import resource
from reverie.engines import EngineOptions, local
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 1024))
local.LocalEngine(EngineOptions(60))
print(resource.getrlimit(resource.RLIMIT_NOFILE)[0])
"""
    assert int(subprocess.check_output([sys.executable, "-c", code])) > 8 * 60


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_disk_without_locks_can_hold_a_run(number, tmp_path, monkeypatch, caplog):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", refuse)
    with RunFolder(tmp_path).claim():
        assert RunFolder(tmp_path).is_run()
    assert "has no locks" in caplog.text
