"""The pages, as a real browser shows them, and the table."""

import base64
import csv
import html
import json
import re
import shlex
import shutil
from types import SimpleNamespace

import browsers
import numpy as np
import pytest
from helpers import HOMING, TASKS, cli, snapshot
from matplotlib.figure import Figure
from typer.testing import CliRunner

import reverie
import reverie.cli
from reverie.evaluation import final_eval
from reverie.reporting import advice, charts, figures, run_data
from reverie.reporting.report import report
from reverie.spaces import pictures

HOSTILE = '=1+1 <b id="injected">$\\oops$ & "é"'

pytestmark = pytest.mark.xdist_group("report")

# A chart's text is 10 points high, and shrinks with the chart.
SEEN = """async () => {
  const clips = [...document.querySelectorAll("video")];
  await Promise.all(clips.map(clip => clip.readyState || new Promise(go => {
    clip.onloadedmetadata = clip.onerror = go;
  })));
  const charts = [...document.querySelectorAll(".charts img")];
  const boxes = [document.documentElement, ...document.querySelectorAll(".scroll")];
  return {
    text: document.body.innerText,
    injected: document.querySelectorAll("#injected").length,
    widths: [...document.images].map(image => image.naturalWidth),
    videos: clips.map(clip => clip.videoWidth),
    overflows: innerWidth > 390 || boxes.some(box => box.scrollWidth > box.clientWidth),
    chart_text: Math.min(...charts.map(chart => (10 * 96 / 72) * chart.width / chart.naturalWidth)),
  };
}"""


@pytest.fixture(scope="module")
def browser():
    with browsers.chromium() as chromium:
        yield chromium


def on_a_phone(browser, page, folder):
    """The page is copied away from its run, so it can rely on no other file."""
    folder.mkdir()
    with browser.new_page(**browsers.PHONE) as tab:
        tab.goto(shutil.copy(page, folder / "page.html").as_uri())
        seen = tab.evaluate(SEEN)
    assert seen["chart_text"] >= 11
    assert (seen["injected"], seen["overflows"]) == (0, False)
    return seen


def test_a_run_ends_with_a_page_that_shows_its_verdict_video_and_dream(
    finished, tmp_path, here, browser
):
    folder = finished.rename(tmp_path / HOSTILE)
    changes = {"notes": HOSTILE, "report": {"page": True, "episodes": 6, "seconds": 1000}}
    reverie.train(folder, settings=changes)
    seen = on_a_phone(browser, folder / "report.html", tmp_path / "browser")
    env = json.loads((folder / "checkpoints/000040/manifest.json").read_text())["config"]["env"]
    fair = reverie.evaluate(folder, env=env["id"], episodes=6)
    assert f"{fair.mean:.4g} ± {fair.std:.4g}" in seen["text"]
    assert seen["text"].index("Random play") < seen["text"].index("Curves")
    assert "jaxlib" in seen["text"]
    assert seen["text"].count(HOSTILE) >= 2
    assert len(seen["widths"]) > 4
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


def test_runs_are_grouped_by_what_differs_and_unfinished_ones_are_flagged(tmp_path, here, browser):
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
    seen = on_a_phone(browser, page, tmp_path / "browser")
    assert "1 of these runs are unfinished" in seen["text"]
    assert seen["text"].count(HOSTILE) == 6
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
    early = reverie.train(
        TASKS / "slider.toml", out=tmp_path / "b", iterations=1, settings=settings
    )
    page = (early.path / "report.html").read_text()
    assert re.search("The agent is untrained.*begins at iteration [2-9]", page)


def cart_pole(folder, **budget):
    """Too short to reach the threshold, with only the closing evaluation."""
    settings = {"search.population": 4, "search.episodes": 1, "eval.episodes": 2}
    settings |= {"env.max_steps": 20, "report.episodes": 2, "report.video": False}
    return reverie.train("es", env="CartPole-v1", out=folder, settings=settings | budget)


def test_a_comparison_names_what_was_run_draws_training_and_links_to_each_report(
    tmp_path, here, browser
):
    names = "a #1?", "javascript:b%20"
    runs = [cart_pole(tmp_path / name, iterations=4, seed=at) for at, name in enumerate(names)]
    data = run_data.gather([tmp_path])
    assert [len(run.evaluations) for run in data] == [1, 1]
    random = np.mean([run.final_eval["random"]["mean"] for run in data])
    (tmp_path / "pages").mkdir()
    page = report([run.path for run in runs], tmp_path / "pages/cmp.html")

    drawn = base64.b64decode(re.search('svg\\+xml;base64,([^"]+)', page.read_text())[1]).decode()
    assert all(
        f">{text}<" in drawn for text in ("Training score", "es", "random play", "threshold")
    )
    axes = Figure().add_subplot()
    figures.draw_task({"es": data}, {"es": {"color": "C0"}}, "steps", axes)
    assert list(axes.lines[0].get_ydata()) == [row["score"] for row in runs[0].metrics]
    with browser.new_page(**browsers.PHONE) as tab:
        for name in names:
            tab.goto(page.as_uri())
            assert tab.inner_text("h1") == "2 runs of es on CartPole-v1"
            assert f"Random play scores {random:.4g}." in tab.inner_text("body")
            assert "counts as solved is 475." in tab.inner_text("body")
            with tab.expect_navigation():
                tab.get_by_role("link", name=name).first.tap()
            assert tab.inner_text("h1") == name


@pytest.mark.parametrize("budget", [{"iterations": 2}, {"steps": 400}, {"target": 1}], ids=str)
def test_the_command_that_a_report_advises_continues_the_run(budget, tmp_path, here, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = cart_pole("it's $HOME & <b>", **budget)
    page = (run.path / "report.html").read_text()
    assert "short of the threshold" in page
    program, *words = shlex.split(html.unescape(re.search("<pre>(reverie .*?)<", page)[1]))
    monkeypatch.chdir(TASKS)
    assert CliRunner().invoke(reverie.cli.app, words).exit_code == 0
    assert program == "reverie"
    assert len(run.metrics) > run.iteration


@pytest.mark.parametrize(
    ("curve", "rising"),
    [
        (np.linspace(-900, -300, 40), True),
        (np.linspace(0, 1, 40) ** 8, True),
        (np.linspace(0, 600, 40).clip(max=300), False),
        (np.zeros(40), False),
        (np.linspace(600, 0, 40), False),
    ],
)
def test_a_score_that_still_rises_is_told_from_one_that_has_settled(curve, rising):
    noisy = curve + np.random.default_rng(0).normal(0, 0.05 * (np.ptp(curve) or 1), len(curve))
    rows = [{"stage": "learning", "score": score} for score in noisy]
    assert advice.is_rising(SimpleNamespace(rows=rows, evaluations=[])) == rising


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
