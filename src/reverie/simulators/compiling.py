"""Compiling with Numba, and keeping the result in Reverie's cache."""

import functools
import hashlib
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, compiler, serialize

from reverie.runtime import compile_cache


@functools.cache
def _store(package: Path) -> compile_cache.CodeStore:
    """All of the package's source counts, as a function holds the code of those that it calls."""
    source = b"".join(path.read_bytes() for path in sorted(package.glob("*.py")))
    scope = hashlib.sha256(source).hexdigest(), numba.__version__, sys.version
    chosen = numba.config.CACHE_DIR
    folder = Path(chosen, "reverie").absolute() if chosen else compile_cache.default_folder()
    return compile_cache.CodeStore(folder, scope)


class _Overloads(caching.NullCache):  # type: ignore[misc]
    """Numba's own cache has no limit, and can mix up the code of two CPUs that compile at once."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = function.__module__, function.__qualname__
        self._store = _store(Path(function.__code__.co_filename).parent)

    def _key(self, signature: Any, codegen: Any) -> str:
        return repr((self._name, str(signature), codegen.magic_tuple()))  # the last names the CPU

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        stored = self._store.get(self._key(signature, context.codegen()))
        return stored and compiler.CompileResult._rebuild(context, *pickle.loads(stored))

    def save_overload(self, signature: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:  # addresses that hold only in this process
            self._store.put(self._key(signature, result.codegen), serialize.dumps(result._reduce()))


def cached(function: Callable[..., Any]) -> Any:
    """Compile a function of a module on first use, and keep the result for later runs."""
    compiled = numba.njit(function)
    compiled._cache = _Overloads(function)
    return compiled
