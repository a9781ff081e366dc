"""Other people's environments, by their own ids, and the packages that a run imports."""

import numpy as np
import pytest
from helpers import HERE, cli
from PIL import Image

import reverie
from reverie.evaluation.video.watch import watch

FEW = {"ppo": {"envs": 2, "n_steps": 8, "batch_size": 8}, "env.max_steps": 4, "eval.episodes": 2}


@pytest.mark.usefixtures("inline")
def test_minigrid_trains_on_its_codes_and_is_filmed(tmp_path, capsys):
    reverie.train("ppo", env="MiniGrid-DoorKey-5x5-v0", out=tmp_path, iterations=1, settings=FEW)
    assert "grid of codes" in capsys.readouterr().err
    with Image.open(watch(str(tmp_path), 0, None, {}, None, False, False).path) as video:
        assert np.asarray(video.convert("L")).std() > 10


def test_a_point_maze_passes_the_check():
    printed = cli("check", "--env=PointMaze_UMaze-v3").stdout
    assert "seen as 8 numbers" in printed
    assert "Findings: none" in printed


def test_fetch_is_stepped_and_the_example_picks_up_its_block():
    controller = f"{HERE.parent}/examples/pick_and_place.py:act"
    printed = cli("eval", controller, "--env=FetchPickAndPlace-v4", "--episodes=3").stdout
    assert printed.startswith("FetchPickAndPlace-v4: 100% success")


def test_highways_grey_frames_show_the_road(tmp_path):
    quick = ["--set=env.kwargs.config.vehicles_count=1", "--set=env.max_steps=2", "--iterations=0"]
    quick += ["--set=eval.episodes=1", "--set=report.page=false", "--workers=1"]
    done = cli("train", HERE.parent / "examples/highway-frames.toml", "--out", tmp_path, *quick)
    assert "4 x 128 x 64 image" in done.stderr
    assert "never changes" not in done.stderr
    with Image.open(tmp_path / "seen.png") as seen:
        assert np.asarray(seen.convert("L"))[20:].std() > 20


def test_a_run_that_makes_no_video_needs_no_video_library(tmp_path, monkeypatch):
    (tmp_path / "imageio_ffmpeg.py").write_text("raise ImportError('no video library')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    quick = ["--iterations=0", "--workers=1", "--set=report.video=false", "--set=eval.episodes=1"]
    done = cli("train", "es", "--env=CartPole-v1", "--out", tmp_path / "run", *quick)
    assert done.returncode == 0, done.stderr
    assert "incomplete" not in done.stderr
    assert (tmp_path / "run/report.html").exists()
