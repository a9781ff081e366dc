import csv
import json
import shutil

import numpy as np
import pytest
from helpers import HOMING
from PIL import Image

import reverie
from reverie.reporting import aggregate, comparison, figures, run_data
from reverie.reporting.report import report

SCORES = {
    ("es", "A"): [2, 4, 6],
    ("es", "=B"): [10, 30, 50],
    ("dip", "A"): [1],
    ("dip", "=B"): [20],
}


@pytest.fixture
def runs(tmp_path, here):
    """Copies of one run, as if of two methods on two tasks."""
    changes = {"eval.every": 2, "report": {"page": True, "episodes": 2, "video": False}}
    source = reverie.train(HOMING, out=tmp_path / "one", iterations=5, settings=changes).path
    for (method, task), scores in SCORES.items():
        for seed, score in enumerate(scores):
            copy = shutil.copytree(source, tmp_path / f"runs/{method}-{task}-{seed}")
            (copy / "config.toml").write_text(f'method="{method}"\nseed={seed}\nenv.id="{task}"')
            final = json.loads((copy / "report/verdict.json").read_text())
            final["score"]["mean"], final["random"]["mean"] = score, 0
            (copy / "report/verdict.json").write_text(json.dumps(final))
    return tmp_path / "runs"


def test_the_interquartile_mean_and_its_interval_are_rliables():
    """Its 1.2.0 gives these, with 50,000 resamplings."""
    by_task = [
        [0.1, 0.3, 0.25, 0, 0.6],
        [0.9, 0.7, 1.1, 0.95, 0.4],
        [0.45, 0.5, 0.8, 0.35, 0.55],
        [1.3, 0.2, 0.6, 0.9, 1.0],
    ]
    found = aggregate.interquartile_mean(np.array(by_task))
    assert found == pytest.approx((0.585, 0.44, 0.73), abs=1e-3)


def test_a_mean_curve_covers_only_what_every_seed_has_reached():
    curves = [np.array([[0, 0], [4, 4]]), np.array([[1, 3], [2, 4], [9, 4]])]
    places, mean, (low, high) = figures.mean_curve(curves)
    assert (places.tolist(), mean.tolist()) == ([1, 2, 4], [2, 3, 4])
    assert (low.tolist(), high.tolist()) == ([1, 2, 4], [3, 4, 4])


def test_figures_curves_and_the_mean_across_tasks(runs, tmp_path):
    page = report([runs], plot=tmp_path / "a.svg", curves=tmp_path / "a.csv")
    drawn = (tmp_path / "a.svg").read_text()
    assert all(f">{text}<" in drawn for text in ("A", "=B", "es", "dip", "Real steps"))
    assert "Interquartile mean of 2 tasks" in drawn
    assert "<td>es</td><td>0.65</td>" in page.read_text()  # 0.2, 1/3, 0.6, 2/3, 1, 1

    rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    of_run = [row for row in rows if row["run"] == "es-=B-2"]
    assert (len(rows), [row["iteration"] for row in of_run]) == (24, ["2", "4", "5"])
    logged = reverie.Run(tmp_path / "one", 0, "", 0).metrics[1]
    assert (of_run[0]["task"], of_run[0]["seed"]) == ("'=B", "2")
    assert (int(of_run[0]["env_steps"]), float(of_run[0]["score"])) == (
        logged["env_steps"],
        logged["eval_mean"],
    )

    report([runs], plot=tmp_path / "a.PDF", across="time")
    assert b"/Type3" not in (tmp_path / "a.PDF").read_bytes()
    report([tmp_path / "one"], plot=tmp_path / "a.png")
    with Image.open(tmp_path / "a.png") as picture:
        assert (0, 0x72, 0xB2, 255) in [colour for _, colour in picture.getcolors(10**6)]

    references, by_task = tmp_path / "scores.toml", comparison.by_task(run_data.gather([runs]))
    references.write_bytes(b'\xef\xbb\xbfA = [0, 2]\r\n"=B" = [10, 20.0]\r\n')
    overall = aggregate.across_tasks(by_task, aggregate.read_references(references))
    assert overall.estimates["dip"].value == 0.75
    for text, cause in (
        ("A = [0, 2]", '"=B"'),
        ("A = [0]", "a line such as"),
        ("A = [1, 1]", "below"),
    ):
        references.write_text(text)
        with pytest.raises(reverie.InputError, match=cause):
            report([runs], references=references)
    with pytest.raises(reverie.InputError, match=r"\.pdf or \.svg or \.png"):
        report([runs], plot=tmp_path / "a.jpg")
