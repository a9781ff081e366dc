"""Importing large modules quickly, and optional ones with advice on what to install."""

import contextlib
import gc
import importlib
import sys
from collections.abc import Iterator
from types import ModuleType

from reverie.core.errors import InputError


def require(module: str, install: str, user: str = "This environment") -> ModuleType:
    """Import a module, or say what to `install`: a package, or an extra as `.[name]`."""
    try:
        return importlib.import_module(module)
    except ImportError:
        where = ", in Reverie's folder" if install.startswith(".") else ""
        raise InputError(f'{user} needs {module}. Run{where}: pip install "{install}"') from None


def load(*modules: str) -> None:
    with without_collecting():
        for module in modules:
            importlib.import_module(module)


@contextlib.contextmanager
def hiding(module: str) -> Iterator[None]:
    """Inside this block the module seems not to be installed, unless it has been imported."""
    if module in sys.modules:
        yield
        return
    sys.modules[module] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[module]


@contextlib.contextmanager
def without_collecting() -> Iterator[None]:
    """Pause the garbage collector, as imports make many objects and next to no garbage."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # else thawing would undo the program's own freeze
            gc.freeze()
            gc.unfreeze()  # which puts the new objects in the oldest generation, unexamined
        if was_enabled:
            gc.enable()
