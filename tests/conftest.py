import compileall
import contextlib
import gc
import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import jax
import pytest
from filelock import FileLock
from helpers import BEACON, HERE, HOMING, TOYS, cli, outcome

import reverie
from reverie.engines.inline import InlineEngine
from reverie.methods.planning.config import EnsembleSettings
from reverie.runtime import compile_cache

# With XLA's defaults, compiling takes two fifths of the suite's time.
QUICK_TO_COMPILE = ["--xla_backend_optimization_level=0"]
if jax.__version_info__ < (0, 11):  # 0.12 no longer has this flag
    QUICK_TO_COMPILE.append("--xla_cpu_use_fusion_emitters=false")


def pytest_configure(config):
    """Keep compiled code from one run of the tests to the next, apart from the user's own."""
    gc.set_threshold(50_000)  # tracing makes many objects, and few cycles
    if "PYTEST_XDIST_WORKER" not in os.environ:
        compileall.compile_dir(HERE.parent / "src", quiet=1)  # despite PYTHONDONTWRITEBYTECODE
    os.environ["XDG_CACHE_HOME"] = str(HERE.parent / ".pytest_cache/compiled")
    cache = contextlib.ExitStack()
    cache.enter_context(compile_cache.for_jax())
    config.add_cleanup(cache.close)


os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # tests talk only to loopback
os.environ.setdefault("XLA_FLAGS", " ".join(QUICK_TO_COMPILE))
# One thread, as on a worker, so that `inline` runs give the same bits. Workers must not inherit it.
with mock.patch.dict(os.environ, PJRT_NPROC="1"):
    jax.devices()


@pytest.fixture
def inline(here, monkeypatch):
    """That, and no report."""
    monkeypatch.setattr("reverie.training.session._report", lambda *_: None)


@pytest.fixture
def here(monkeypatch):
    """Train and score in this process. Starting workers is most of the time of a small run."""

    def engine(*_):
        return contextlib.nullcontext(InlineEngine())

    monkeypatch.setattr("reverie.training.run.open_engine", engine)
    users = "evaluation.playing", "evaluation.from_logs", "training.check", "training.auto.choice"
    for module in users:
        monkeypatch.setattr(f"reverie.{module}.LocalEngine", engine)
    small = EnsembleSettings(hidden=(32, 32), reward_hidden=(32,))  # for an estimate from logs
    monkeypatch.setattr("reverie.methods.offline.simulator._MODEL", small)
    monkeypatch.setattr("reverie.methods.offline.simulator._STEPS", (600, 600))


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory):
    """A finished run on two workers. Tests only read it."""
    home = tmp_path_factory.getbasetemp()
    home = home.parent if "PYTEST_XDIST_WORKER" in os.environ else home  # all processes share it
    with FileLock(home / "unbroken.lock"):
        if not (home / "unbroken.json").exists():
            run = reverie.train(BEACON, out=home / "unbroken", workers=2)
            (home / "unbroken.json").write_text(json.dumps([run.iteration, run.stage, run.score]))
    return reverie.Run(home / "unbroken", *json.loads((home / "unbroken.json").read_text()))


@pytest.fixture(scope="session")
def gated(tmp_path_factory):
    """A local run's outcome, and the arguments with which any other engine must repeat it.

    Both its environment and its network are the user's own files.
    """
    home = tmp_path_factory.mktemp("gated")
    code = home / "code"
    code.mkdir()
    shutil.copy(TOYS, code / "neighbour.py")
    shutil.copy(HERE.parent / "examples/network.py", code)
    (code / "game.py").write_text("from neighbour import Gated\n")
    arguments = [HOMING, "--env", f"{code}/game.py:Gated", f"--set=env.kwargs.gate={home}/gate"]
    arguments += [f"--set=network.file={code}/network.py", "--set=network.kwargs.width=3"]
    assert cli("train", *arguments, "--out", home / "run").returncode == 0
    return SimpleNamespace(
        arguments=arguments, outcome=outcome(home / "run"), gate=home / "gate", code=code
    )


@pytest.fixture
def finished(unbroken, tmp_path):
    """A copy of that run, for a test to change."""
    return shutil.copytree(unbroken.path, tmp_path / "run")


@pytest.fixture(autouse=True)
def _room_to_compile():
    """Each compiled function holds memory maps, and XLA crashes when Linux's 65,530 are used up."""
    if Path("/proc/self/maps").read_bytes().count(b"\n") > 40_000:
        jax.clear_caches()
        gc.collect()
