"""What earlier releases wrote must open, act as it did, and continue as it would have."""

import json

import pins
import pytest

import reverie
from reverie.core import seeds
from reverie.reporting.report import report

PINS = json.loads(pins.FILE.read_text())
# Another kind of CPU rounds differently. Other random numbers, or another formula, do far more.
TOLERANCE = {"rel": 2e-3, "abs": 1e-5}
pytestmark = pytest.mark.xdist_group("tiny")


def rows_of(name):
    return reverie.Run(pins.STORED / name, 0, "", 0).metrics


def assert_same_rows(found, pinned):
    assert len(found) == len(pinned) > 0
    for row, wanted in zip(found, pinned, strict=True):
        numbers = {key: wanted[key] for key in wanted.keys() - {"stage", "seconds"}}
        assert (row["stage"], "eval_mean" in row) == (wanted["stage"], "eval_mean" in wanted)
        assert {key: row[key] for key in numbers} == pytest.approx(numbers, **TOLERANCE)


def test_every_released_method_preset_has_a_stored_run():
    released = {"world-model", "dream", "es", "dip", "ga", "mpc", "famle", "ppo", "pbt"}
    assert {f"0.1.0/{name}" for name in released} <= set(pins.RUNS)
    assert {f"0.2.0/{name}" for name in {*released, "dreamer", "sac", "tdmpc"}} <= set(pins.RUNS)


@pytest.mark.parametrize("name", pins.RUNS)
def test_a_stored_run_scores_and_continues_as_it_did(name, tmp_path, inline):
    stored, before = pins.STORED / name, rows_of(name)
    best = max(row["eval_mean"] for row in before if "eval_mean" in row)
    again = reverie.evaluate(stored, episodes=2, seed=seeds.SELECTION.start)
    assert again.mean == pytest.approx(best, abs=0.01)

    assert_same_rows(pins.next_rows(name, tmp_path), PINS["rows"][name])
    assert reverie.Run(tmp_path / "run", 0, "", 0).metrics[: len(before)] == before


@pytest.mark.parametrize("name", [*pins.RUNS, *pins.AGENTS])
def test_a_stored_agent_acts_as_it_did(name):
    assert pins.first_actions(name) == pytest.approx(PINS["actions"][name], abs=1e-3)


def test_stored_runs_can_be_compared(tmp_path):
    report([pins.STORED / name for name in pins.RUNS], tmp_path / "all.html", tmp_path / "all.csv")
    assert len((tmp_path / "all.csv").read_text().splitlines()) == 1 + len(pins.RUNS)
