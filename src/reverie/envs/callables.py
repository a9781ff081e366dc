"""Telling apart the Python objects that make environments, such as two lambdas."""

import dis
import hashlib
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

_GENERATORS = "_np_random", "_np_random_seed"  # Gymnasium's, which every reset seeds again
_BOOKKEEPING = "__doc__", "__firstlineno__", "__slotnames__", "_abc_impl", "__annotations__"
_GLOBAL_LOADS = "LOAD_GLOBAL", "LOAD_NAME"


def digest(value: object) -> str:
    """A hash of the code and values that a worker would be sent. It is the same in every process.

    What a worker imports counts by its name alone, except a module's number or text that the code
    reads, as in `config.split`. Where code stands in its file does not count.
    """
    return _digest(value, {}).hex()[:10]


def _digest(value: object, known: dict[int, tuple[object, bytes]]) -> bytes:
    if isinstance(value, str | int | float | complex | None):
        return hashlib.sha256(repr(value).encode()).digest()
    if isinstance(value, bytes | bytearray):
        return hashlib.sha256(value).digest()
    if id(value) not in known:
        known[id(value)] = value, b"a cycle"  # keeping the value keeps its id in use
        parts = [_digest(part, known) for part in _parts(value)]
        parts = sorted(parts) if isinstance(value, set | frozenset) else parts
        known[id(value)] = value, hashlib.sha256(b"".join(parts)).digest()
    return known[id(value)][1]


def _parts(value: Any) -> Iterator[object]:
    if isinstance(value, types.ModuleType):
        yield value.__name__
    elif isinstance(value, type | types.FunctionType) and _is_imported(value):
        yield from (value.__module__, value.__qualname__)
    elif isinstance(value, type):
        yield from (value.__qualname__, value.__bases__)
        yield {name: member for name, member in vars(value).items() if name not in _BOOKKEEPING}
    elif isinstance(value, types.FunctionType):
        yield from (value.__code__, value.__defaults__, value.__kwdefaults__, value.__closure__)
        yield (used := [value.__globals__.get(name) for name in _names_in(value.__code__)])
        for module in (item for item in used if isinstance(item, types.ModuleType)):
            read = map(vars(module).get, value.__code__.co_names)
            yield [item for item in read if isinstance(item, str | int | float)]
    elif isinstance(value, types.CodeType):
        yield from (value.co_code, value.co_consts, value.co_names)
    elif isinstance(value, types.CellType):
        yield value.cell_contents if value != types.CellType() else None
    elif isinstance(value, property | staticmethod | classmethod):
        yield value.fget if isinstance(value, property) else value.__func__
    elif isinstance(value, Mapping):
        yield from (item for item in value.items() if item[0] not in _GENERATORS)
    elif isinstance(value, list | tuple | set | frozenset):
        yield from value
    else:
        yield from (type(value), *_pickled(value))


def _pickled(value: object) -> list[object]:
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:  # sending it to a worker will say so
        return []
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _is_imported(value: type | types.FunctionType) -> bool:
    found: object = None if value.__module__ == "__main__" else sys.modules.get(value.__module__)
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is value or (isinstance(value, type) and value.__module__ == "builtins")


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from (op.argval for op in dis.get_instructions(code) if op.opname in _GLOBAL_LOADS)
    for inner in code.co_consts:
        yield from _names_in(inner) if isinstance(inner, types.CodeType) else ()
