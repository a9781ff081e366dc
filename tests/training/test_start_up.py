"""The cache of compiled code, and what is imported when."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import pytest
from helpers import HOMING, cli, outcome
from jax._src import compilation_cache

from reverie.engines import EngineOptions
from reverie.engines.local import LocalEngine
from reverie.runtime import compile_cache
from reverie.runtime.compile_cache import CodeStore


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name in "JAX_COMPILATION_CACHE_DIR", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS":
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "cache/reverie"


@pytest.fixture
def store(folder):
    store = CodeStore(compile_cache.default_folder(), "a CPU")
    store.put("key", b"code")
    assert store.get("key") == b"code"
    return store


def inodes(folder):
    """An entry that is written again is a new file."""
    return {path.name: path.stat().st_ino for path in folder.iterdir()}


def test_a_second_run_compiles_nothing_and_damage_changes_no_result(folder, tmp_path):
    def train(name):
        arguments = "--iterations=1", "--workers=1", "--set=report.page=false"
        done = cli("train", HOMING, *arguments, "--set=progress=false", "--out", tmp_path / name)
        assert (done.returncode, done.stderr) == (0, "")
        return outcome(tmp_path / name)

    cold, written = train("cold"), inodes(folder)
    assert written
    assert folder.stat().st_mode & 0o777 == 0o700
    assert (train("warm"), inodes(folder)) == (cold, written)
    for path in folder.iterdir():
        os.truncate(path, path.stat().st_size // 2)
    assert train("damaged") == cold
    assert all(inodes(folder)[name] != inode for name, inode in written.items())


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda data: data[:-1], lambda data: data[:-1] + b"?"]
)
def test_a_damaged_entry_is_a_miss_until_it_is_replaced(damage, store, folder):
    [path] = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert store.get("key") is None
    store.put("key", b"code")
    assert store.get("key") == b"code"


@pytest.mark.parametrize("fault", ["group", "anyone", "owner", "link", "file"])
def test_a_folder_that_is_not_the_users_alone_is_neither_read_nor_written(
    fault, store, folder, monkeypatch
):
    before, real = inodes(folder), folder
    if fault == "owner":
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    elif fault in ("link", "file"):
        real = folder.rename(folder.with_name("elsewhere"))
        folder.symlink_to(real) if fault == "link" else folder.touch()
    else:
        folder.chmod(0o770 if fault == "group" else 0o1707)
    store.put("other", b"code")
    assert (store.get("key"), inodes(real)) == (None, before)


def test_an_entry_that_others_can_write_to_is_not_read(store, folder):
    next(folder.iterdir()).chmod(0o666)
    assert store.get("key") is None


def test_code_for_another_processor_is_not_loaded(store, folder):
    assert CodeStore(folder, "another CPU").get("key") is None


def test_the_entries_that_were_used_last_stay_within_the_limit(store, folder, monkeypatch):
    monkeypatch.setattr(compile_cache, "MOST_BYTES", 200_000)
    store = CodeStore(folder, "a CPU")
    for number in range(50):
        for path in folder.iterdir():  # as the clock of files is coarse
            os.utime(path, (0, path.stat().st_mtime - 1))
        assert store.get("key")
        store.put(str(number), bytes(10_000))
        assert sum(path.stat().st_size for path in folder.iterdir()) <= 200_000
    assert (store.get("0"), store.get("49")) == (None, bytes(10_000))


def test_a_full_disk_leaves_nothing_behind(store, folder):
    code = """
import resource
from reverie.runtime.compile_cache import CodeStore, default_folder
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
CodeStore(default_folder(), "").put("large", bytes(5000))
"""
    before = inodes(folder)
    assert subprocess.check_output([sys.executable, "-Bc", code], stderr=subprocess.STDOUT) == b""
    assert inodes(folder) == before


def test_writers_at_once_never_show_a_part_of_an_entry(store, folder):
    def write_and_read(number):
        CodeStore(folder, "a CPU").put("key", bytes([number]) * 100_000)
        return len(store.get("key"))

    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(write_and_read, range(40))) == {100_000}
    assert len(inodes(folder)) == 1


@pytest.mark.parametrize("has_cache", [False, True])
def test_a_programs_jax_is_left_as_it_was(has_cache, folder, tmp_path, monkeypatch, request):
    usual = jax.config.jax_compilation_cache_dir
    request.addfinalizer(lambda: jax.config.update("jax_compilation_cache_dir", usual))
    jax.config.update("jax_compilation_cache_dir", str(tmp_path / "jax") if has_cache else None)
    monkeypatch.setattr(compilation_cache, "_cache", None)
    monkeypatch.setattr(compilation_cache, "_cache_initialized", False)
    before = dict(jax.config.values)
    with compile_cache.for_jax():
        jax.jit(lambda number: number + 1)(1)
    assert jax.config.values == before
    assert (folder.exists(), (tmp_path / "jax").exists()) == (not has_cache, has_cache)
    assert not isinstance(compilation_cache._cache, CodeStore)


def test_numbas_code_is_kept_there_too(folder, tmp_path):
    (tmp_path / "one.py").write_text(
        "from reverie.simulators.compiling import cached\n"
        "print((add := cached(lambda x: x + 1))(1), len(add.stats.cache_hits))\n"
    )
    answers = [subprocess.check_output([sys.executable, tmp_path / "one.py"]) for _ in range(2)]
    assert (answers, len(inodes(folder))) == ([b"2 0\n", b"2 1\n"], 1)


def test_a_request_is_checked_without_jax():
    code = "import sys, reverie.training.run; print('jax' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"False\n"


def test_logging_does_not_import_pytorch_and_a_report_needs_no_cache(tmp_path):
    (tmp_path / "torch.py").write_text("print('imported')")
    code = """
import reverie.reporting.report
from reverie.storage import events
events.record({"iteration": 1}, {}, first=True)
print("logged")
import torch
"""
    variables = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "torch.py")}
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=variables, capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("logged\nimported\n", "")


def test_every_worker_imports_ahead_but_not_before_its_job():
    def job(module, _):
        return module in sys.modules

    with LocalEngine(EngineOptions(2)) as engine:
        engine.import_ahead(["colorsys"])
        assert engine.map(job, "colorsys", [0]) == [False]
        assert engine.map(job, "colorsys", range(2), sticky=2) == [True, True]
