"""The pages, as a real browser shows them, and the table."""

import csv
import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest
from helpers import HERE, HOMING, cli, snapshot
from matplotlib.figure import Figure

import reverie
from reverie.envs import pictures
from reverie.evaluation import final_eval
from reverie.reporting import charts, run_data
from reverie.reporting.report import report

HOSTILE = '=1+1 <b id="injected">$\\oops$ & "é"'

# Shows the page in a frame, and writes down what the browser made of it.
PROBE = """<iframe src="%s" width="1000" height="800"></iframe><pre></pre><script>
onload = async () => {
  const page = frames[0].document, clips = [...page.querySelectorAll("video")];
  await Promise.all(clips.map(clip => clip.readyState || new Promise(go => {
    clip.onloadedmetadata = clip.onerror = go;
  })));
  document.querySelector("pre").textContent = JSON.stringify({
    text: page.body.innerText,
    injected: page.querySelectorAll("#injected").length,
    widths: [...page.images].map(image => image.naturalWidth),
    videos: clips.map(clip => clip.videoWidth),
    overflows: page.documentElement.scrollWidth > 1000,
  });
};</script>"""


def in_browser(page, folder):
    """The page is copied away from its run, so it can rely on no other file."""
    folder.mkdir()
    shutil.copy(page, folder / "page.html")
    (folder / "probe.html").write_text(PROBE % "page.html")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync allow-file-access-from-files dump-dom"
    flags += " virtual-time-budget=20000" + " no-sandbox" * (os.geteuid() == 0)
    command = ["chromium", *(f"--{flag}" for flag in flags.split())]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={folder}/profile"]
    done = subprocess.run(
        [*command, (folder / "probe.html").as_uri()], capture_output=True, text=True, timeout=120
    )
    parser, texts = HTMLParser(), []
    parser.handle_data = texts.append
    parser.feed(done.stdout)
    return json.loads(next(text for text in texts if text.startswith("{")))


def test_a_run_ends_with_a_page_that_shows_its_verdict_video_and_dream(finished, tmp_path, here):
    folder = finished.rename(tmp_path / HOSTILE)
    changes = {"notes": HOSTILE, "report": {"page": True, "episodes": 6, "seconds": 1000}}
    reverie.train(folder, settings=changes)
    seen = in_browser(folder / "report.html", tmp_path / "browser")
    env = json.loads((folder / "checkpoints/000040/manifest.json").read_text())["config"]["env"]
    fair = reverie.evaluate(folder, env=env["id"], episodes=6)
    assert f"{fair.mean:.4g} ± {fair.std:.4g}" in seen["text"]
    assert seen["text"].index("Random play") < seen["text"].index("Curves")
    assert "jaxlib" in seen["text"]
    assert (seen["text"].count(HOSTILE), seen["injected"], seen["overflows"]) == (2, 0, False)
    assert len(seen["widths"]) == 4
    assert len(seen["videos"]) == 2
    assert min(seen["widths"] + seen["videos"]) > 0

    before = snapshot(folder)
    (folder / "report.html").unlink()
    assert cli("report", folder).stdout == f"{folder}/report.html\n"
    assert snapshot(folder) == before


def test_the_page_counts_the_steps_of_the_last_check_as_the_summary_does(tmp_path, here):
    changes = {"eval.every": 5, "report": {"page": True, "episodes": 0, "video": False}}
    run = reverie.train(HOMING, out=tmp_path / "run", iterations=2, settings=changes)
    steps = json.loads((run.path / "report/verdict.json").read_text())["env_steps"]
    assert steps > run.metrics[-1]["env_steps"]
    assert f"<b>{steps:,}</b>" in (run.path / "report.html").read_text()


@pytest.mark.parametrize(
    ("stages", "lines"), [("aabb", [[0, 1], [2, 3]]), ("abb", [[0], [1, 2]]), ("ab", [[0, 1]])]
)
def test_a_curve_does_not_join_stages_that_have_courses_of_their_own(stages, lines):
    axes = Figure().add_subplot()
    rows = [{"at": at, "stage": stage, "loss": 1.0} for at, stage in enumerate(stages)]
    charts.curve_by_stage(axes, rows, "at", "loss", label="once")
    assert [list(line.get_xdata()) for line in axes.lines] == lines
    assert axes.get_legend_handles_labels()[1] == ["once"]


def test_runs_are_grouped_by_what_differs_and_unfinished_ones_are_flagged(tmp_path, here):
    scores = {}
    for size, seed in ((0.1, 0), (0.1, 1), (0.3, 0)):
        changes = {
            "search.step_size": size,
            "report": {"page": True, "episodes": 2, "video": False},
        }
        run = reverie.train(
            HOMING,
            out=tmp_path / f"runs/{size} {seed} {HOSTILE}",
            seed=seed,
            iterations=2,
            settings=changes,
        )
        scores[size, seed] = json.loads((run.path / "report/verdict.json").read_text())["score"][
            "mean"
        ]
    with (run.path / "metrics.jsonl").open("a") as metrics:  # as if it were training again
        metrics.write(json.dumps(run.metrics[-1] | {"iteration": 3}) + '\n{"iteration": 4, "env')

    page = report([tmp_path / "runs"], table=tmp_path / "table.csv")
    first, second = csv.DictReader((tmp_path / "table.csv").read_text().splitlines())
    assert list(first)[:2] == ["search.step_size", "runs"]
    assert float(first["score"]) == pytest.approx((scores[0.1, 0] + scores[0.1, 1]) / 2)
    assert float(first["ci95"]) == pytest.approx(
        12.706 * abs(scores[0.1, 0] - scores[0.1, 1]) / 2, rel=1e-4
    )
    assert (second["unfinished"], second["score"]) == ("1", "")
    seen = in_browser(page, tmp_path / "browser")
    assert "1 of these runs are unfinished" in seen["text"]
    assert (seen["text"].count(HOSTILE), seen["injected"]) == (6, 0)
    assert min(seen["widths"]) > 0
    assert b"Unfinished: at iteration 3" in report([run.path]).read_bytes()

    config = run.path / "config.toml"
    config.write_text(config.read_text().replace('strategy = "pepg"', f"strategy = '{HOSTILE}'"))
    report([tmp_path / "runs"], table=tmp_path / "table.csv")
    rows = list(csv.DictReader((tmp_path / "table.csv").read_text().splitlines()))
    assert f"'{HOSTILE}" in [row["search.strategy"] for row in rows]
    with pytest.raises(reverie.InputError, match="own logs"):
        report([run.path], table=run.path / "candidates.csv")
    with pytest.raises(reverie.InputError, match="neither a run nor"):
        report([tmp_path / "browser"])


def test_the_page_has_the_closing_evaluation_and_the_runs_warnings(tmp_path, here):
    settings = {"eval.every": 2, "eval.episodes": 4, "report.episodes": 0, "report.video": False}
    run = reverie.train(
        "es", env="CartPole-v1", out=tmp_path / "a", iterations=3, settings=settings
    )
    [data] = run_data.gather([run.path])
    assert [row["iteration"] for row in data.evaluations] == [2, 3]
    assert data.best_eval == run.score

    settings = {"report": {"page": True, "episodes": 2, "video": False}}
    early = reverie.train(HERE / "slider.toml", out=tmp_path / "b", iterations=1, settings=settings)
    page = (early.path / "report.html").read_text()
    assert re.search("The agent is untrained.*begins at iteration [2-9]", page)


def test_a_final_evaluation_that_failed_is_tried_again(tmp_path, here, monkeypatch):
    def fail(*_):
        raise reverie.RunError("The robot is unplugged.")

    with monkeypatch.context() as broken:
        broken.setattr(final_eval, "_scores", fail)
        reverie.train(
            HOMING,
            out=tmp_path,
            iterations=1,
            settings={"report": {"page": True, "episodes": 2, "video": False}},
        )
    assert "unplugged" in (tmp_path / "report.html").read_text()
    reverie.train(tmp_path)
    assert "unplugged" not in (tmp_path / "report.html").read_text()
    assert run_data.gather([tmp_path])[0].final_eval["score"]["episodes"]


def test_runs_are_found_deeper_down_and_named_apart(unbroken, tmp_path):
    for name in "ab":
        shutil.copytree(unbroken.path, tmp_path / name / "seed=0")
    assert [run.name for run in run_data.gather([tmp_path])] == ["a/seed=0", "b/seed=0"]


@pytest.mark.parametrize("channels", [2, 4, 5, 6])
def test_a_picture_of_an_image_shows_every_channel(channels):
    levels = np.arange(channels, dtype=np.uint8) + 200
    assert np.isin(levels, pictures.of_image(np.tile(levels, (8, 8, 1)))).all()
