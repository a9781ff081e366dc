"""Atomic writes, and trees of arrays as versioned safetensors files."""

import hashlib
import io
import itertools
import json
import os
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import numpy as np
import safetensors
import safetensors.numpy

from reverie.core.arrays import Array, Tree
from reverie.core.errors import InputError
from reverie.storage.formats import Format, Unreadable

T = TypeVar("T")

PARTIAL = ".partial"  # the suffix of anything still being written
_ARRAY = "$array"
_DEEPEST, _LEAST_ROOM = 40, 2**27

MALFORMED = ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError
"""What parsing and unpacking raise on content that is not as it should be."""


def read_text(path: Path) -> str:
    """Read UTF-8 or UTF-16, with or without a byte order mark, and with any line ends."""
    content = path.read_bytes()
    try:
        return io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content)).read()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"Line {line} of {path} is not UTF-8 text. Save it as UTF-8.") from None


def read_json(path: Path, parse: Callable[[Tree], T]) -> T | None:
    """Parse a JSON file's content, or return None if the file is missing or damaged."""
    try:
        return parse(json.loads(path.read_bytes()))
    except Unreadable:
        raise
    except (OSError, *MALFORMED):
        return None


def write_durably(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to. If the block succeeds, it takes `path`'s place in one step."""
    partial = path.with_name(path.name + PARTIAL)
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def reserved(path: Path) -> Iterator[Path]:
    """Like `replacing`, for a path that the user chose. It fails at once if that is unwritable."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path.absolute()) as partial:
            partial.touch()
            yield partial
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        write_durably(partial, content)


def move_aside(path: Path) -> Path:
    """Rename to NAME.old-1, or to the first such name that is free."""
    names = (path.with_name(f"{path.name}.old-{number}") for number in itertools.count(1))
    return path.rename(next(name for name in names if not name.exists()))


def pack(kind: Format, tree: Tree) -> bytes:
    """Arrays become tensors named by their path, and the rest becomes JSON in the header."""
    tensors: dict[str, Array] = {}
    names: dict[object, str] = {}  # equal arrays are stored once, under the first one's path

    def outline(node: Tree, path: str) -> Tree:
        if isinstance(node, np.ndarray):
            array = np.asarray(node, order="C")
            content = array.shape, array.dtype.str, hashlib.sha256(array.tobytes()).digest()
            name = names.setdefault(content, path)
            tensors[name] = array
            return {_ARRAY: name}
        if isinstance(node, dict):
            items = sorted(node.items())
            return {key: outline(child, f"{path}/{key}".lstrip("/")) for key, child in items}
        if isinstance(node, list | tuple):
            return [outline(child, f"{path}/{index}") for index, child in enumerate(node)]
        return node

    header = {**kind.stamp(), "tree": outline(tree, "")}
    header["checksum"] = _checksum(header["tree"], map(tensors.__getitem__, sorted(tensors)))
    return safetensors.numpy.save(tensors, {"reverie": json.dumps(header, sort_keys=True)})


def digest(tree: Tree) -> str:
    """A hash of a tree's names and values. Checkpoints store it, so its format never changes."""
    return hashlib.sha256(pack(Format("agent", 1), tree)).hexdigest()


def _checksum(outline: Tree, arrays: Iterable[Array]) -> int:
    total = zlib.crc32(json.dumps(outline, sort_keys=True).encode())
    for array in arrays:
        total = zlib.crc32(f"{array.dtype.str}{array.shape}".encode(), total)
        total = zlib.crc32(array.reshape(-1).view(np.uint8).data, total)
    return total


def unpack(
    kind: Format, path: Path, keys: Collection[str] | None = None, *, verify: bool = False
) -> Tree:
    """Read a packed tree in its format's present version, or at least these top-level entries.

    With `verify`, the whole file is first compared with its checksum.
    """
    room = 0.0

    def fill(node: Tree, depth: int = 0) -> Tree:
        nonlocal room
        if depth > _DEEPEST:
            raise ValueError("it is nested too deeply")
        if isinstance(node, list):
            return [fill(child, depth + 1) for child in node]
        if not isinstance(node, dict):
            return node
        if _ARRAY not in node:
            return {key: fill(child, depth + 1) for key, child in node.items()}
        array = file.get_tensor(node[_ARRAY])
        if (room := room - array.nbytes) < 0:
            raise ValueError("it names the same arrays too often")
        return array

    try:
        room = _LEAST_ROOM + kind.expansion * path.stat().st_size
        with safetensors.safe_open(path, "numpy") as file:
            if len(text := (file.metadata() or {}).get("reverie", "{}")) > kind.longest_header:
                raise ValueError("its header is too long")
            header = json.loads(text)
            version = kind.check(header, path)
            arrays = map(file.get_tensor, sorted(file.keys()))
            if verify and header.get("checksum") != _checksum(header.get("tree"), arrays):
                raise Unreadable(f"{path} is damaged: it does not match its checksum.")
            if keys and version == kind.version:
                return fill({key: header["tree"][key] for key in keys})
            return kind.upgraded(fill(header["tree"]), version, path)
    except Unreadable:
        raise
    except (safetensors.SafetensorError, OSError) as error:
        raise Unreadable(f"{path} cannot be read as a Reverie {kind.name} file: {error}") from None
    except MALFORMED as error:
        reason = f"{type(error).__name__}: {str(error)[:200]}"
        raise Unreadable(f"{path} is a damaged {kind.name} file ({reason}).") from None
