"""Disks that are full or read-only, and files that have been damaged on them."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from helpers import EVERY_ITERATION, HERE, outcome

import reverie
from reverie.agents import agent_file


def test_a_full_disk_loses_nothing_and_a_read_only_run_still_plays(tmp_path):
    (tmp_path / "disk").mkdir()
    command = ["unshare", "-rm" if os.geteuid() else "-m", sys.executable, HERE / "disks.py"]
    done = subprocess.run([*command, tmp_path / "disk", tmp_path / "roomy"], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    found = json.loads(done.stdout)
    refusals = [text for text in found["full"] if text != "none"]
    assert len(refusals) >= 5
    assert all("No space left on device" in text for text in refusals)
    assert found["exact"]
    for text in found["read-only"]:
        assert text.startswith("InputError: Cannot write")
        assert "Read-only file system" in text
    assert found["plays"] == 2


def flipped(content, at=-1):
    content = bytearray(content)
    content[at] ^= 1
    return content


def halved(content):
    return content[: len(content) // 2]


@pytest.mark.parametrize(
    ("name", "damage"),
    [("state.safetensors", flipped), ("agent.safetensors", halved), ("manifest.json", halved)],
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(name, damage, finished, inline, caplog):
    reverie.train(finished, iterations=43, settings=EVERY_ITERATION)
    expected, path = outcome(finished), finished / "checkpoints/000043" / name
    path.write_bytes(damage(path.read_bytes()))
    reverie.train(finished)
    assert "Checkpoint 43 is damaged" in caplog.text
    assert outcome(finished) == expected


def test_damaged_episodes_are_named_and_never_trained_on(finished, inline, caplog):
    path = max(finished.glob("episodes/played-*"))
    path.write_bytes(flipped(path.read_bytes()))
    assert reverie.train(finished, iterations=42).iteration == 42
    assert f"missing or damaged, such as {path}" in caplog.text
    assert path.stem not in (finished / "checkpoints/000042/manifest.json").read_text()


def test_no_flipped_bit_changes_an_agent_unnoticed(tmp_path):
    content, path = (HERE / "stored/0.1.0/es/agent.safetensors").read_bytes(), tmp_path / "agent"
    for at in np.random.default_rng(0).choice(len(content), 300, replace=False):
        path.write_bytes(flipped(content, at))
        try:
            survivor = agent_file.pack(agent_file.read(path))
        except reverie.InputError:
            continue
        path.write_bytes(content)
        assert survivor == agent_file.pack(agent_file.read(path))
