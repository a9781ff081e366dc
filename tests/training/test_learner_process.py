"""`size`, threads, the device, and arrays that stay with the learner."""

import gc
import os
import pickle
import tomllib

import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest
from helpers import TOYS, cli, outcome
from tiny import tiny

import reverie
from reverie.engines import EngineOptions, serialization
from reverie.engines.local import LocalEngine
from reverie.nets.soap import new_soap_state, with_new_bases
from reverie.runtime import resident
from reverie.training import request

SLIDER = f"{TOYS}:Slider"
QUIET = {"report.page": False, "progress": False}
SHORT = {"env.max_steps": 10}


def doubled(_, state):
    """The next state, and whether this one was still on the device."""
    placed = resident.placed(state)
    return resident.kept(jnp.asarray(placed) * 2), isinstance(placed, jax.Array), os.getpid()


def test_a_learners_state_stays_on_its_device_and_survives_the_loss_of_its_process():
    state, stayed = np.ones(10_000, np.float32), []
    with LocalEngine(EngineOptions(1)) as engine:
        for job in range(5):
            [(state, was_there, pid)] = engine.map(doubled, None, [state])
            stayed.append(was_there)
            if job == 2:
                psutil.Process(pid).kill()
    assert stayed == [False, True, True, False, True]
    assert (state == 32).all()
    assert not state.flags.writeable


def test_a_returned_array_is_not_sent_back_and_is_forgotten_with_the_senders_copy():
    owner, other, nothing = (
        serialization.SentBlobs(),
        serialization.SentBlobs(),
        serialization.pack(0),
    )
    resident.newly_kept()
    state = owner.opened(serialization.answer(resident.kept(jnp.ones(10_000))))

    def kilobytes(sent, value):
        return len(pickle.dumps(sent.deliver(serialization.pack(value), nothing))) // 1000

    assert [kilobytes(sent, state) for sent in (owner, other, other)] == [0, 40, 0]
    assert kilobytes(owner, state + 1) == 40
    del state
    gc.collect()
    held = len(serialization._arrived)
    serialization.receive(owner.deliver(nothing, nothing))
    assert len(serialization._arrived) == held - 1


def test_the_optimisers_bases_are_the_same_on_a_device(monkeypatch):
    random = np.random.default_rng(0)
    state = new_soap_state({"layer": np.zeros((4, 9), np.float32), "bias": np.zeros(9, np.float32)})
    state["mu"] = jax.tree.map(lambda leaf: np.float32(random.normal(size=leaf.shape)), state["mu"])
    on_host = with_new_bases(state)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    on_device = with_new_bases(jax.device_put(state))
    assert isinstance(on_device["bases"]["layer"], jax.Array)
    for ours, theirs in zip(*map(jax.tree.leaves, (on_device, on_host)), strict=True):
        np.testing.assert_allclose(np.abs(ours), np.abs(theirs), atol=1e-3)


@pytest.mark.parametrize(
    ("method", "key"),
    [
        ("sac", "critic.hidden"),
        ("tdmpc", "model.hidden"),
        ("dreamer", "imagination.hidden"),
        ("ppo", "policy.hidden"),
    ],
)
def test_a_size_scales_what_the_user_does_not_name(method, key):
    def config(**settings):
        return request.resolve(method, None, {"env.id": SLIDER, **settings}).config

    def widths(config):
        table, name = key.split(".")
        return getattr(getattr(config, table), name)

    configs = [config(size=size) for size in ("small", "medium", "large")]
    assert configs[0] == config()
    assert widths(configs[0]) < widths(configs[1]) < widths(configs[2])
    assert [one.threads for one in configs] == [1, 2, 8]
    named = config(size="large", threads=3, **{key: [7]})
    assert (widths(named), named.threads) == ((7,), 3)


def test_a_size_that_would_change_nothing_is_refused():
    named = {"actor.hidden": 8, "critic.hidden": 8, "critic.batch_size": 8, "env.id": SLIDER}
    with pytest.raises(reverie.InputError, match="every key that it scales"):
        request.resolve("sac", None, named | {"size": "medium"})


@pytest.mark.parametrize("method", ["sac", "ppo"])
def test_a_run_with_threads_is_exact_whatever_the_workers_and_the_cores(method, tmp_path):
    settings = {"size": "medium", **QUIET, "eval.episodes": 1, "env.max_steps": 20}
    settings |= {"updates": 24, "collect.warm_up": 200} if method == "sac" else {"ppo.n_steps": 16}
    options = [f"--set={key}={str(value).lower()}" for key, value in settings.items()]
    command = "train", method, "--env", SLIDER, *options, "--out", tmp_path / "broken"
    one_core = "taskset", "--cpu-list", min(os.sched_getaffinity(0))
    assert cli(*command, "--iterations", 2, launcher=one_core).returncode == 0
    reverie.train(tmp_path / "broken", iterations=4, workers=1)
    run = reverie.train(
        method, env=SLIDER, out=tmp_path / "whole", iterations=4, workers=2, settings=settings
    )
    (rows, files), (whole_rows, whole_files) = outcome(tmp_path / "broken"), outcome(run.path)
    state = "checkpoints/000004/state.safetensors"
    assert (rows, files[state]) == (whole_rows, whole_files[state])
    assert tomllib.loads((run.path / "config.toml").read_text())["threads"] == 2
    with pytest.raises(reverie.InputError, match="threads is 2 in the run"):
        reverie.train(run, iterations=5, settings={"threads": 1})


@pytest.mark.parametrize("device", ["auto", "cpu"])
@pytest.mark.usefixtures("inline")
def test_with_a_gpu_the_learner_has_a_process_of_its_own_unless_the_cpu_is_forced(
    device, tmp_path, monkeypatch, capsys
):
    """The CPU stands in for the GPU."""
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    children = []
    settings = tiny("sac") | SHORT | {"device": device}
    before = len(psutil.Process().children())
    run = reverie.train(
        "sac",
        env=SLIDER,
        out=tmp_path,
        settings=settings,
        callback=lambda _: children.append(len(psutil.Process().children())),
    )
    assert run.score > -3
    assert (max(children) > before) == (device == "auto")
    assert f"train on the {'GPU' if device == 'auto' else 'CPU'}" in capsys.readouterr().err


@pytest.mark.usefixtures("inline")
def test_a_gpu_that_is_not_there_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(reverie.InputError, match="JAX finds none"):
        reverie.train("sac", env=SLIDER, out=tmp_path / "run", settings={"device": "gpu"})
    assert not (tmp_path / "run").exists()


@pytest.mark.usefixtures("inline")
def test_ppo_learns_from_one_segment_while_it_collects_the_next(tmp_path):
    settings = tiny("ppo") | SHORT | {"ppo.overlap": True, "iterations": 20}
    run = reverie.train("ppo", env=SLIDER, out=tmp_path, settings=settings)
    assert ["policy_loss" in row for row in run.metrics[:3]] == [False, True, True]
    assert run.score > -2
