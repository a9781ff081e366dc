"""What earlier releases wrote must open, play as it did, and continue."""

import shutil

import pytest
from helpers import HERE

import reverie
from reverie import seeds
from reverie.reporting.report import report

RUNS = sorted(marker.parent for marker in HERE.glob("stored/*/*/run.json"))


def test_every_method_has_a_stored_run():
    methods = {"world-model", "dream", "es", "dip", "ga", "mpc", "famle", "ppo", "pbt"}
    assert {run.name for run in RUNS} == methods


@pytest.mark.xdist_group("tiny")
@pytest.mark.parametrize("stored", RUNS, ids=lambda run: f"{run.parent.name}-{run.name}")
def test_a_stored_run_opens_and_continues(stored, tmp_path, inline):
    folder = shutil.copytree(stored, tmp_path / "run")
    before = reverie.Run(folder, 0, "", 0).metrics
    best = max(row["eval_mean"] for row in before if "eval_mean" in row)
    again = reverie.evaluate(folder, episodes=2, seed=seeds.SELECTION.start)
    assert again.mean == pytest.approx(best, abs=0.01)
    run = reverie.train(folder, iterations=len(before) + 1)
    assert run.metrics[:-1] == before
    assert run.metrics[-1]["env_steps"] > before[-1]["env_steps"]


def test_stored_runs_can_be_compared(tmp_path):
    report(RUNS, tmp_path / "all.html", tmp_path / "all.csv")
    assert len((tmp_path / "all.csv").read_text().splitlines()) > 9
