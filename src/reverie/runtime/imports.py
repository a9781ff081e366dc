"""Importing large modules quickly."""

import contextlib
import gc
import importlib
import sys
from collections.abc import Iterator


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
