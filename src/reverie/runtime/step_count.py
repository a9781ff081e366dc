"""Counting the calls of the environment's `step`, in whichever process makes them.

A tally is a file of integers: one for the run's own process, and one for each worker. Each is
mapped into memory and raised just before the call, so the sum is true after a crash or a kill.
"""

import mmap
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

_BYTES = 8


class Place(NamedTuple):
    """One process's integer in a tally."""

    path: Path
    number: int

    def read(self) -> int:
        return _mapped(self.path)[self.number]

    def add(self, steps: int) -> None:
        _mapped(self.path)[self.number] += steps


@dataclass
class _Counter:
    values: memoryview
    place: Place | None = None
    wasted: int = 0


_UNKEPT = _Counter(memoryview(bytearray(_BYTES)).cast("q"))
_counter = ContextVar("counter", default=_UNKEPT)


def _mapped(path: Path) -> memoryview:
    with path.open("r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), 0)).cast("q")


def add(steps: int = 1) -> None:
    _counter.get().values[0] += steps


def own() -> int:
    """This process's count. Only the difference between two readings means anything."""
    return _counter.get().values[0]


def total() -> int:
    """The count of all processes, in the one that opened a tally. Elsewhere it is `own`."""
    place = _counter.get().place
    return sum(_mapped(place.path)) if place and not place.number else own()


def left_in(path: Path) -> int:
    """The total of a tally that a killed process left behind, or 0."""
    content = path.read_bytes() if path.is_file() else b""
    return 0 if len(content) % _BYTES else sum(memoryview(content).cast("q"))


def claim_wasted() -> int:
    """The steps that failed attempts at this job took. Only the first to ask is charged them."""
    counter = _counter.get()
    wasted, counter.wasted = counter.wasted, 0
    return wasted


def place_for(worker: int) -> Place | None:
    """A worker's place in the tally that this process has opened, if it has opened one."""
    if not (place := _counter.get().place):
        return None
    with place.path.open("ab") as file:
        file.write(bytes(max(_BYTES * (worker + 2) - file.tell(), 0)))
    return Place(place.path, worker + 1)


@contextmanager
def counting_at(place: Place | None, wasted: int = 0) -> Iterator[None]:
    values = _mapped(place.path)[place.number :] if place else _UNKEPT.values
    token = _counter.set(_Counter(values, place, wasted))
    try:
        yield
    finally:
        _counter.reset(token)


def new_tally(path: Path, start: int = 0) -> Place:
    values = memoryview(bytearray(_BYTES)).cast("q")
    values[0] = start
    path.write_bytes(values)
    return Place(path, 0)


@contextmanager
def temporary_tally() -> Iterator[Place]:
    with tempfile.TemporaryDirectory(prefix="reverie-steps-") as folder:
        yield new_tally(Path(folder, "tally"))


@contextmanager
def counting() -> Iterator[None]:
    """Count from 0, for as long as the block lasts."""
    with temporary_tally() as place, counting_at(place):
        yield
