"""Compiled code, kept between runs in a folder that only this user can write to.

JAX's own file cache is not used. It writes in place and has no checksum, never replaces a damaged
entry, warns at every failure, and with a size limit takes a lock for every read and lists the
folder for every write.
"""

import contextlib
import functools
import hashlib
import os
import secrets
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import platformdirs

MOST_BYTES = 2**29
_SLACK = 1 / 16  # the share of the limit that a process writes before it measures the folder again
_BLOCK, _CHECKSUM = 4096, 32  # bytes


def default_folder() -> Path:
    try:
        return platformdirs.user_cache_path("reverie")
    except RuntimeError:  # this user has no home folder, and a store refuses a relative one
        return Path()


def _require_private(descriptor: int) -> None:
    status = os.fstat(descriptor)
    if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError("Someone else can write to it.")


def _open_in(folder: int, name: str, flags: int) -> int:
    return os.open(name, flags | os.O_NOFOLLOW, 0o600, dir_fd=folder)


class CodeStore:
    """Bytes by key, apart for each `scope`. Whatever goes wrong is a miss, and is not reported."""

    def __init__(self, path: Path, scope: object) -> None:
        self._path, self._scope = path, scope  # JAX reads `_path`
        self._room = 0.0

    def get(self, key: str) -> bytes | None:
        name = self._name(key)
        with contextlib.suppress(OSError), self._opened() as folder:
            with open(name, "rb", opener=functools.partial(_open_in, folder)) as file:
                _require_private(file.fileno())
                checksum, value = file.read(_CHECKSUM), file.read()
                with contextlib.suppress(OSError):  # a read-only cache is still of use
                    os.utime(file.fileno())
            if checksum == _checksum(name, value):
                return value
        return None

    def put(self, key: str, value: bytes) -> None:
        name, partial = self._name(key), f"{secrets.token_hex(8)}.partial"
        if len(value) > MOST_BYTES / 2:
            return
        with contextlib.suppress(OSError), self._opened() as folder:
            self._room -= len(value) + _BLOCK
            if self._room < 0:
                self._room = _SLACK * MOST_BYTES
                _trim(folder, MOST_BYTES - self._room - len(value) - _BLOCK)
            try:
                with open(partial, "xb", opener=functools.partial(_open_in, folder)) as file:
                    file.write(_checksum(name, value) + value)
                os.replace(partial, name, src_dir_fd=folder, dst_dir_fd=folder)
            except OSError:
                os.unlink(partial, dir_fd=folder)

    def _name(self, key: str) -> str:
        return hashlib.sha256(repr((self._scope, key)).encode()).hexdigest()

    @contextlib.contextmanager
    def _opened(self) -> Iterator[int]:
        """The folder's descriptor. It stays the checked folder, whoever may rename those above."""
        if not self._path.is_absolute():
            raise FileNotFoundError("This user has no home folder.")
        self._path.mkdir(0o700, parents=True, exist_ok=True)
        folder = os.open(self._path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            _require_private(folder)
            yield folder
        finally:
            os.close(folder)


def _checksum(name: str, value: bytes) -> bytes:
    return hashlib.sha256(name.encode() + value).digest()


def _trim(folder: int, most_bytes: float) -> None:
    """Remove the files that have gone unused for longest. Another process may be doing the same."""
    files = []
    for name in os.listdir(folder):
        with contextlib.suppress(OSError):
            status = os.lstat(name, dir_fd=folder)
            files.append((status.st_mtime_ns, status.st_size + _BLOCK, name))
    for _, size, name in sorted(files, reverse=True):
        most_bytes -= size
        if most_bytes < 0:
            with contextlib.suppress(OSError):
                os.unlink(name, dir_fd=folder)


@functools.cache
def processor() -> tuple[str, str]:
    """This machine's CPU and its features, as LLVM names them."""
    from llvmlite import binding

    return binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()


def _xla_threads() -> str:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return os.environ.get("PJRT_NPROC") or os.environ.get("NPROC") or str(cores)


@contextlib.contextmanager
def for_jax() -> Iterator[None]:
    """Inside this block JAX uses the cache, unless the user has given it another."""
    import jax
    from jax._src import compilation_cache  # there is no public way to give it a store
    from jaxlib import utils

    config: Any = jax.config  # whose stub lists no options
    if config.jax_compilation_cache_dir is not None or compilation_cache._cache is not None:
        yield
        return
    # JAX's key leaves out the number of threads, for which XLA splits its loops.
    store = CodeStore(default_folder(), (processor(), _xla_threads()))
    shortest = "jax_persistent_cache_min_compile_time_secs"
    seconds, log_level = getattr(config, shortest), os.environ.get("TF_CPP_MIN_LOG_LEVEL")
    with contextlib.ExitStack() as undo:
        compilation_cache._cache = store  # type: ignore[assignment]
        undo.callback(setattr, compilation_cache, "_cache", None)
        config.update(shortest, float(os.environ.get(shortest.upper(), 0)))
        undo.callback(config.update, shortest, seconds)
        if log_level == "1" and config.jax_logging_level == "NOTSET":  # the defaults
            # On many Intel CPUs, XLA takes a tuning hint for a missing feature at every load, and
            # logs that as an error. Real errors arrive as exceptions.
            utils.absl_set_min_log_level(3)
            undo.callback(utils.absl_set_min_log_level, 1)
        yield
