"""Passing any number of rows through a compiled function."""

from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np

from reverie.core.arrays import Array

T = TypeVar("T")


def in_chunks(compute: Callable[[Array], T], count: int, size: int) -> T:
    """`compute` always gets `size` row numbers, so that more data compiles nothing new."""
    parts = [compute(np.arange(at, at + size) % count) for at in range(0, count, size)]
    return jax.tree.map(lambda *rows: np.concatenate(rows)[:count], *parts)


def rows_of(columns: T, rows: Array | slice | int) -> T:
    return jax.tree.map(lambda column: column[rows], columns)
