import json
import os
import pty
import shlex
import subprocess
import sys

import imageio_ffmpeg
import numpy as np
import pytest
from helpers import COMMAND, HOMING, TOYS, cli
from PIL import Image


def test_help_and_presets_do_not_import_jax_or_numba():
    for arguments in (["--help"], ["train", "--help"], ["presets"]):
        command = [sys.executable, "-X", "importtime", "-m", "reverie", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
        assert "reverie.cli" in imported
        assert not imported & {"jax", "numba"}
    assert "carracing" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train caracing", "Did you mean carracing?"),
        ("train world-model", "Add --env"),
        ("train world-model --env CartPol-v1", "CartPole"),
        ("train world-model --env CarRacing-v0", "CarRacing-v3"),
        ("train world-model --env missing.py:make", "Cannot read"),
        (f"train world-model --env {TOYS}:beakon", "Did you mean beacon?"),
        ("train carracing --set env.kwargs.colour=1", "colour"),
        ("train carracing --set env.kwargs.continuous=false", "initial_bias"),
        ("train carracing --workers 0", "workers = 0"),
        ("train carracing --seed x", "--seed"),
        ("train .", "not a run"),
        ("eval nowhere", "no agent at nowhere"),
        ("eval zoo:car-racing", "Did you mean zoo:carracing?"),
        ("eval zoo:carracing --episodes 0", "episodes = 0"),
        ("eval zoo:carracing --set vision.latents=3", "cannot be set here"),
        ("watch zoo:carracing --out film.avi", ".gif or .mp4"),
        ("presets nothing", "Choose from"),
    ],
)
def test_wrong_input_exits_2_with_a_short_message_and_writes_nothing(arguments, message, tmp_path):
    done = cli(*arguments.split(), cwd=tmp_path)
    assert done.returncode == 2
    assert message in done.stderr
    assert len(done.stderr.splitlines()) <= 5
    assert not done.stdout
    assert not list(tmp_path.iterdir())


def test_eval_offers_a_command_that_works_also_in_an_ascii_locale(unbroken, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    refused = cli("eval", unbroken.path, "--episodes", 3)
    assert refused.returncode == 2
    done = cli(*shlex.split(refused.stderr.splitlines()[-1])[1:])
    assert "over 3 episodes (seeds 1000000 to 1000002)" in done.stdout
    assert "repeated" not in done.stdout


def test_json_is_alone_on_stdout_and_progress_is_plain_lines(tmp_path):
    env = ["--env", f"{TOYS}:Faulty", "--workers=1"]
    keywords = ["--set", "env.kwargs.fault=x", "--set", f"env.kwargs.switch={tmp_path}/off"]
    folder = tmp_path / "[red]é run"
    trained = cli("train", "es", *env, *keywords, "--out", folder, "--iterations", 5)
    assert not trained.stdout
    assert "\x1b" not in trained.stderr
    assert str(folder) in trained.stderr
    assert "1/5 | cma | score" in trained.stderr
    done = cli("eval", folder, *env, "--episodes", 4, "--json")
    result = json.loads(done.stdout)
    assert result.keys() >= {"env", "episodes", "mean", "std", "ci95", "returns", "metrics"}
    assert result["mean"] == np.mean(result["returns"])
    assert "chatter" in done.stderr


def test_a_terminal_gets_a_live_line(tmp_path):
    ours, theirs = pty.openpty()
    command = [*COMMAND, "train", HOMING, "--out", tmp_path / "run", "--workers=1"]
    environment = {"PATH": os.environ["PATH"], "TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(command, stderr=theirs, env=environment):
        os.close(theirs)
        shown = b""
        while b"For a fair score" not in shown:
            shown += os.read(ours, 4096)
    os.close(ours)
    assert b"\x1b[2K" in shown  # a line being redrawn
    assert b" left" in shown


def test_watch_records_a_gif_and_an_mp4(finished, tmp_path):
    env = ["--env", f"{TOYS}:beacon"]
    path = cli("watch", finished, *env, "--seed", 3).stdout.strip()
    assert path == str(finished / "videos/seed3.gif")
    with Image.open(path) as gif:
        assert np.asarray(gif.convert("RGB")).std() > 30
        assert gif.n_frames == 11
    cli("watch", finished, *env, "--out=-a:b.mp4", cwd=tmp_path)
    assert imageio_ffmpeg.count_frames_and_secs(tmp_path / "-a:b.mp4")[0] == 11
