"""The manual's examples run, its links lead somewhere, and its generated parts are current."""

import re
import runpy
import shlex
import shutil

import numpy as np
import pytest
from helpers import HERE, rig
from typer.testing import CliRunner

from reverie.cli import app
from reverie.training import request

ROOT = HERE.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BRIEF = ["--set=env.max_steps=3", "--set=eval.episodes=1", "--set=eval.every=9", "--iterations=0"]
# What makes each command quick. A later option overrides an earlier one.
SHORTENED = {
    "train": [*BRIEF, "--engine=local"],
    "sweep": [*BRIEF, "--seeds=0", "--index=0", "--set=report.page=false"],
    "eval": ["--episodes=1", "--set=env.max_steps=3"],
    "play": ["--help"],
    "watch": ["--set=env.max_steps=3"],
}
ROBOT = """
import gymnasium
make = lambda: gymnasium.make("Pendulum-v1")
"""
SIMULATOR = "from gymnasium.envs.classic_control import CartPoleEnv\nclass MySim(CartPoleEnv): pass"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        if "reverie" in (words := shlex.split(line, comments=True)):
            yield words[words.index("reverie") + 1 :]


@pytest.fixture
def files(tmp_path, monkeypatch, inline):
    """The files that the examples speak of."""
    monkeypatch.chdir(tmp_path)
    for name in ("examples", "benchmarks"):
        shutil.copytree(ROOT / name, name)
    shutil.copytree(HERE / "stored/0.1.0/dream", "runs/x")
    for method in ("es", "dip"):
        shutil.copytree(HERE / "stored/0.1.0" / method, f"runs/sweep-es/{method}")
    (tmp_path / "robot.py").write_text(ROBOT + "".join(blocks(ROOT / "docs/planning.md", "python")))
    (tmp_path / "my_sim.py").write_text(SIMULATOR)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "logs").mkdir()
    rows, bounds = np.linspace(-1, 1, 20)[:, None], {"action_low": -1, "action_high": 1}
    steps = {"observations": rows, "actions": rows, "rewards": rows[:, 0]}
    np.savez("logs/a", **steps, episode_starts=rows[:, 0] == -1, **bounds)


WHOLE = "tutorial", "hardware", "starting"  # which have tests of their own
RUNNABLE = [page for page in PAGES if "```" in page.read_text() and page.stem not in WHOLE]


@pytest.mark.xdist_group("aquarium")
@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.stem)
def test_its_examples_run(page, files, tmp_path):
    for words in commands(page):
        more = SHORTENED.get(words[0], [])
        if "data=logs/" in words and "--env" not in words:
            more = [word for word in more if not word.startswith(("--set=env.", "--set=eval."))]
        more = [] if "--data" in words else more
        done = CliRunner().invoke(app, words + more, catch_exceptions=False)
        assert done.exit_code == 0, (words, done.output)
    for code in blocks(page, "python"):
        exec(code, {})
    for text in blocks(page, "toml"):
        (tmp_path / "example.toml").write_text(text)
        assert request.resolve("example.toml", None, {})[0].env.id


def test_the_tutorial_ends_with_an_exported_agent_that_parks(here, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    environment, deployment = blocks(page := ROOT / "docs/tutorial.md", "python")
    (tmp_path / "parking.py").write_text(environment)
    monkeypatch.syspath_prepend(tmp_path)
    for words in commands(page):
        done = CliRunner().invoke(app, words, catch_exceptions=False)
        assert done.exit_code == 0, (words, done.output)
    exec(deployment, names := {})
    assert abs(names["observation"][0]) < 0.1


def with_small_sac(words):
    sizes = [
        "--set=critic.hidden=[64, 64]",
        "--set=critic.quantiles=4",
        "--set=actor.hidden=[64, 64]",
    ]
    sizes += ["--set=demonstrations.fade=3000"] if "--from" in words else []
    return ["train", "sac", *words[2:], *sizes] if words[:2] == ["train", "auto"] else words


def test_the_battery_tutorial_ends_with_an_agent_that_beats_the_rule(files, tmp_path):
    said = ""
    for words in commands(page := ROOT / "docs/starting.md"):
        more = {"train": ["--set=steps=13000"], "eval": ["--episodes=30"]}.get(words[0], [])
        done = CliRunner().invoke(app, with_small_sac(words) + more, catch_exceptions=False)
        assert done.exit_code == 0, (words, done.output)
        said += done.stdout
    exec(*blocks(page, "python"), {})
    assert "The agent beats the baseline" in said
    assert (tmp_path / "battery.onnx").exists()


def test_the_hardware_tutorial_ends_with_an_exported_agent(files, tmp_path):
    page, wrapper = ROOT / "docs/hardware.md", tmp_path / "examples/rig_env.py"
    with rig("--hertz=0") as (port, _):
        wrapper.write_text(wrapper.read_text().replace("5890", str(port)))
        for words in commands(page):
            more = ["--set=steps=600"] if words[0] == "train" else []
            done = CliRunner().invoke(app, with_small_sac(words) + more, catch_exceptions=False)
            assert done.exit_code == 0, (words, done.output)
        exec(*blocks(page, "python"), {})
    assert (tmp_path / "rig.onnx").exists()


def test_every_link_leads_to_a_file_and_a_heading():
    for page in PAGES:
        for name, place in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page, name)
            if place:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
                assert place in slugs, (page, name, place)


def test_the_page_of_keys_is_current():
    script = runpy.run_path(f"{ROOT}/docs/keys.py")
    assert script["PAGE"].read_text() == script["page"](), "Run: python docs/keys.py"


def test_the_tables_of_results_are_those_of_the_scoreboards_data(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    for page, text in runpy.run_path(f"{ROOT}/benchmarks/papers_page.py")["pages"]().items():
        assert page.read_text() == text, "Run: python benchmarks/papers_page.py"


def test_the_source_files_that_the_manual_names_exist():
    for page in PAGES:
        for name in re.findall(
            r"\b(?:tests|benchmarks|examples|src)/[\w/-]+\.\w+", page.read_text()
        ):
            assert (ROOT / name).exists(), (page, name)
