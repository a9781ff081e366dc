"""Numba's disk cache, made safe for a folder that is shared, full or read-only."""

import contextlib
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding


@functools.cache
def _tag(package: Path) -> str:
    sources = [path.read_bytes() for path in sorted(package.glob("*.py"))]
    machine = binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    return hashlib.sha256(repr([sources, machine, numba.__version__]).encode()).hexdigest()[:12]


def cached(function: Callable[..., Any]) -> Any:
    """Compile on first use, and keep the result on disk where that is possible.

    Numba numbers a function's cache files in order of arrival, so two kinds of machine that
    compile at once can be handed each other's code. It also misses edits to the files that the
    function calls into. Naming the files after the CPU and all of the package's source cures both.
    """
    function.__qualname__ += "_" + _tag(Path(function.__code__.co_filename).parent)
    try:
        compiled = numba.njit(cache=True)(function)
    except RuntimeError:  # no folder can be written to
        return numba.njit(function)
    cache = compiled._cache
    cache.load_overload = _if_possible(cache.load_overload, on_damage=cache.flush)
    cache.save_overload = _if_possible(cache.save_overload)
    return compiled


def _if_possible(
    access: Callable[..., Any], on_damage: Callable[[], object] = lambda: None
) -> Callable[..., Any]:
    def attempt(*arguments: Any) -> Any:
        with contextlib.suppress(OSError):
            try:
                return access(*arguments)
            except OSError:
                raise
            except Exception:  # unpickling a damaged file can raise anything
                on_damage()
        return None

    return attempt
