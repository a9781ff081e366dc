"""The user's own functions, named as `path/to/file.py:function`."""

import hashlib
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from reverie.errors import InputError, suggestion


def split(reference: str) -> tuple[Path, str] | None:
    """The file and the function's name, or None if `reference` does not name a Python file."""
    if reference.endswith(".py"):
        return Path(reference), ""
    path, _, name = reference.rpartition(":")
    return (Path(path), name) if path.endswith(".py") else None


def anchored(reference: str, base: Path) -> str:
    """Make a file reference absolute, so that it means the same from any folder."""
    parts = split(reference)
    return f"{(base / parts[0].expanduser()).resolve()}:{parts[1]}" if parts else reference


def fingerprint(reference: str) -> str:
    """What a reference stands for. For a file that is its content, wherever it lies."""
    parts = split(reference)
    if parts is None:
        return reference
    return f"{parts[1]} in a file with SHA-256 {hashlib.sha256(_source(parts[0])).hexdigest()[:16]}"


def _source(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def load(path: Path, name: str) -> Callable[..., Any]:
    source = _source(path)
    module_name = f"_reverie_user_{hashlib.sha256(bytes(path) + source).hexdigest()[:16]}"
    if module_name not in sys.modules:
        spec = importlib.util.spec_from_file_location(module_name, path)
        assert spec is not None
        module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))  # so that the file can import its neighbours
        try:
            exec(compile(source, path, "exec"), vars(module))
        except Exception as error:
            del sys.modules[module_name]
            raise InputError(f"Importing {path} failed: {type(error).__name__}: {error}") from None
    offered = {
        key: value for key, value in vars(sys.modules[module_name]).items() if callable(value)
    }
    if name not in offered:
        problem = f"{path} has no function {name}." if name else f"Write {path}:FUNCTION."
        raise InputError(f"{problem} {suggestion(name, offered)}" if offered else problem)
    return offered[name]
