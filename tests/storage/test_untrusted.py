"""Agent files, checkpoints and logs are data, whoever made them."""

import functools
import json
import shlex
from dataclasses import replace

import pytest
import safetensors
import safetensors.numpy
from helpers import BEACON, cli, outcome, snapshot
from hypothesis import given, settings
from hypothesis import strategies as st

import reverie
from reverie.agents import agent_file
from reverie.envs.settings import EnvSettings
from reverie.evaluation import eval_env
from reverie.presets.reading import parse_assignments
from reverie.storage import checkpoints, files

AGENTS = ["carracing", "doom-dreamer", "arm-famle", "aquarium-coop", "greedy-shark"]
ODD_VALUES = [
    None,
    True,
    0,
    -1,
    7,
    2 * 10**9,
    10**400,
    0.5,
    float("inf"),
    float("nan"),
    "",
    "x",
    [],
    {},
    [[]],
    [10**6] * 2,
    {"$array": "x"},
]


@functools.cache
def opened(name):
    with safetensors.safe_open(agent_file.locate(name), "numpy") as file:
        return file.metadata()["reverie"], {
            key: file.get_tensor(key) for key in sorted(file.keys())
        }


def places(node, path=()):
    children = (
        node.items()
        if isinstance(node, dict)
        else enumerate(node)
        if isinstance(node, list)
        else ()
    )
    for key, child in children:
        yield (*path, key)
        yield from places(child, (*path, key))


def forged(name, target, place, value):
    """A copy with one value changed, and a checksum that matches."""
    text, tensors = opened(name)
    header = json.loads(text)
    functools.reduce(lambda node, key: node[key], place[:-1], header["tree"])[place[-1]] = value
    header["checksum"] = files._checksum(header["tree"], tensors.values())
    target.write_bytes(safetensors.numpy.save(tensors, {"reverie": json.dumps(header)}))
    return target


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(AGENTS), st.sampled_from(ODD_VALUES), st.data())
def test_a_changed_header_is_refused_or_gives_an_agent_that_acts(
    tmp_path_factory, name, value, data
):
    place = data.draw(st.sampled_from([*places(json.loads(opened(f"zoo:{name}")[0])["tree"])]))
    path = forged(f"zoo:{name}", tmp_path_factory.getbasetemp() / "forged", place, value)
    try:
        agent = reverie.load(path)
    except reverie.InputError as error:
        assert str(path) in str(error)  # noqa: PT017
    else:
        assert agent.action_space.contains(agent.action_space.sample())


@pytest.mark.parametrize(
    ("name", "place", "value"),
    [
        ("carracing", ["iteration"], float("inf")),
        ("carracing", ["stage"], json.loads("[" * 700 + "]" * 700)),
        ("carracing", ["preprocessor", "action_repeat"], 0),
        ("carracing", ["preprocessor", "observation_space", "shape"], [10**6, 10**6]),
        ("carracing", ["preprocessor", "observation_space", "shape"], [20000, 8, 8]),
        ("arm-famle", ["policy", "settings", "adapt", "steps"], 2 * 10**9),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_absurd_file_is_called_damaged(name, place, value, tmp_path):
    with pytest.raises(reverie.InputError, match="damaged"):
        reverie.load(forged(f"zoo:{name}", tmp_path / "forged", place, value))


def test_a_file_cannot_name_a_program_for_the_environment_to_run(tmp_path):
    script, mark = tmp_path / "engine.sh", tmp_path / "ran"
    script.write_text(f"#!/bin/sh\ntouch {mark}\n")
    script.chmod(0o755)
    env = EnvSettings(id="VizdoomTakeCover-v1", kwargs={"vizdoom_path": str(script)})
    saved = replace(agent_file.read(agent_file.locate("zoo:doom-dream")), env=env)
    (path := tmp_path / "agent.safetensors").write_bytes(agent_file.pack(saved))
    for command in ["eval"], ["watch"], ["eval", "--env", env.id]:
        done = cli(*command, path, cwd=tmp_path)
        assert done.returncode == 2
        assert "env.kwargs.vizdoom_path=VALUE" in shlex.split(done.stderr.splitlines()[-1])
    assert not mark.exists()


@pytest.mark.parametrize(
    "value", ["hard", "5", "true", "None", " a b", "a\nb\x1b", "é'\"", "2020-01-01", ["a", 1]]
)
def test_the_command_that_is_offered_names_the_very_keyword(value):
    key = "env.kwargs.mode"
    saved = EnvSettings(id="CartPole-v1", kwargs={"mode": value})
    with pytest.raises(reverie.InputError) as refusal:
        eval_env.factory_for(saved, None, {}, [])
    named = parse_assignments(shlex.split(str(refusal.value).splitlines()[-1])[1:])
    assert named == {key: value}
    assert eval_env.factory_for(saved, None, named, []).kwargs == {"mode": value}


@pytest.mark.usefixtures("inline")
def test_a_manifest_cannot_name_a_file_outside_its_run(finished, tmp_path):
    (precious := tmp_path / "precious").write_text("keep\n")
    for path in finished.glob("checkpoints/*/manifest.json"):
        manifest = json.loads(path.read_text())
        manifest["log_bytes"]["../precious"] = 0
        path.write_text(json.dumps(manifest | {"checksum": checkpoints._checksum(manifest)}))
    with pytest.raises(reverie.InputError, match="damaged"):
        reverie.train(finished)
    assert precious.read_text() == "keep\n"


@pytest.mark.usefixtures("inline")
def test_logs_that_were_saved_with_other_line_ends_continue_the_same(finished, unbroken):
    for path in [*finished.glob("*.jsonl"), *finished.glob("*.csv")]:
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert outcome(reverie.train(BEACON, out=finished).path) == outcome(unbroken.path)


@pytest.mark.usefixtures("inline")
def test_a_log_that_was_edited_is_refused_and_left_as_it_is(finished):
    path = finished / "metrics.jsonl"
    path.write_text(path.read_text().replace(": ", ":  "))
    before = snapshot(finished)
    with pytest.raises(reverie.InputError, match=r"metrics\.jsonl has been edited"):
        reverie.train(finished)
    assert snapshot(finished) == before
