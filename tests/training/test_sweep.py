import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium
import pytest
from helpers import HERE, HOMING, cli, outcome, rows_written, start_cli, wait_until

import reverie
from reverie import InputError
from reverie.training.sweeps import grid


def names(seeds, *vary):
    return [
        cell.folder.path.name
        for cell in grid.cells(
            str(HOMING), None, {}, grid.parse_seeds(seeds), grid.parse_axes(vary)
        )
    ]


def test_cells_are_every_combination_with_safe_and_distinct_names():
    assert names("3,7-8", "search.strategy=cma,open-es")[2:4] == [
        "search.strategy=cma,seed=8",
        "search.strategy=open-es,seed=3",
    ]
    layers = grid.cells(str(HOMING), None, {}, [0], grid.parse_axes(["network.hidden=[],[4,4]"]))
    assert [cell.config.network.hidden for cell in layers] == [(), (4, 4)]
    odd = names("0", 'env.kwargs.x="../a b","../a/b"')
    assert len(set(odd)) == 2
    assert all(name.startswith("env.kwargs.x=.._a_b_") for name in odd)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["9-0"], "such as 0-9"),
        (["0,0"], "seed=0 twice"),
        (["0-99999999999"], "at most 10,000"),
        (["0", "search.population=8,2"], "population = 2 is not allowed"),
        (["0", "search.populaton=8"], "Did you mean search.population"),
        (["0", "workers=1,2"], "cannot be varied"),
        (["0", "seed=1,2"], "belong in --seeds"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_work(arguments, message):
    with pytest.raises(InputError, match=message):
        names(*arguments)


@pytest.mark.xdist_group("gated")
def test_a_stopped_sweep_saves_continues_and_equals_plain_runs(gated, tmp_path):
    arguments = ["sweep", *gated.arguments, "--seeds=0-1", "--out", tmp_path]
    first = tmp_path / "seed=0"
    gated.gate.mkdir()
    try:
        process = start_cli(*arguments)
        wait_until(lambda: rows_written(first) >= 1)
        process.send_signal(signal.SIGUSR1)
        process.communicate(timeout=60)
    finally:
        shutil.rmtree(gated.gate)
    assert process.returncode == 130
    assert (first / f"checkpoints/{rows_written(first):06d}").is_dir()

    assert cli(*arguments, "--index=1", "--workers=1").stdout == f"{tmp_path}/seed=1\n"
    assert (rows_written(first) < 60, rows_written(tmp_path / "seed=1")) == (True, 60)
    assert cli(*arguments).returncode == 0
    assert outcome(first) == gated.outcome
    assert "from 0 to 1" in cli(*arguments, "--index=2").stderr


def test_a_cell_that_fails_does_not_stop_the_others(tmp_path):
    arguments = ["--vary=network.bins=[1],[]", "--iterations=2", "--workers=1", "--out", tmp_path]
    done = cli("sweep", HOMING, *arguments)
    assert done.returncode == 2
    assert "1 of 2 runs failed" in done.stderr
    assert "must list Discrete actions" in done.stderr
    assert [rows_written(cell) for cell in tmp_path.iterdir()] == [2]


def test_the_slurm_example_saves_and_requeues_before_the_time_limit(tmp_path):
    """Slurm is not installed, so a script notes the call of `scontrol`."""
    (tmp_path / "scontrol").write_text('#!/bin/sh\necho "$@" > requeued\n')
    (tmp_path / "scontrol").chmod(0o755)
    path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])
    slurm = os.environ | {"PATH": path, "SLURM_ARRAY_TASK_ID": "13", "SLURM_ARRAY_JOB_ID": "77"}
    script = ["bash", HERE.parent / "examples/sweep.sbatch", "--workers=1"]
    cell = tmp_path / "runs/sweep-es-LunarLander-v3/search.strategy=pepg,seed=3"
    with subprocess.Popen(script, cwd=tmp_path, env=slurm) as task:
        wait_until(lambda: rows_written(cell))
        task.send_signal(signal.SIGUSR1)
    assert (tmp_path / "requeued").read_text() == "requeue 77_13\n"
    assert (cell / f"checkpoints/{rows_written(cell):06d}").is_dir()


def test_a_sweep_from_python_takes_lists_and_a_function(tmp_path):
    def make():
        return gymnasium.make("CartPole-v1")

    vary, settings = {"search.population": [4, 6]}, {"report.page": False, "eval.episodes": 1}
    runs = reverie.sweep(
        "es", env=make, seeds=range(2), vary=vary, iterations=1, out=tmp_path, settings=settings
    )
    assert [run.path.name for run in runs] == [
        f"search.population={size},seed={seed}" for size in (4, 6) for seed in (0, 1)
    ]
    assert all(run.score > 0 for run in runs)
