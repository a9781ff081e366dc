"""The user's own functions, named as `path/to/file.py:function`, and how they reach a worker."""

import ast
import atexit
import hashlib
import importlib.util
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reverie.errors import InputError, suggestion

_received: dict[str, "Bundle"] = {}
_folders: dict["Bundle", Path] = {}


def split(reference: str) -> tuple[Path, str] | None:
    """The file and the function's name, or None if `reference` does not name a Python file."""
    if reference.endswith(".py"):
        return Path(reference), ""
    path, _, name = reference.rpartition(":")
    return (Path(path), name) if path.endswith(".py") else None


def anchored(reference: str, base: Path) -> str:
    """Make a file reference absolute, so that it means the same from any folder."""
    parts = split(reference)
    if not parts:
        return reference
    return f"{(base / parts[0].expanduser()).resolve()}:{parts[1]}".removesuffix(":")


def fingerprint(reference: str) -> str:
    """What a reference stands for. For a file that is its content and its neighbours'."""
    if not (code := bundle(reference)):
        return reference
    digest = hashlib.sha256(b"".join(content for _, content in code.files)).hexdigest()
    name = "the code" if reference.endswith(".py") else reference.rpartition(":")[2]
    return f"{name} in a file with SHA-256 {digest[:16]}"


@dataclass(frozen=True)
class Bundle:
    """A Python file, and the modules beside it that it imports. It needs no shared disk."""

    reference: str
    root: Path
    files: tuple[tuple[Path, bytes], ...]  # relative to the root, the named one first

    def install(self) -> Path:
        """Make the files importable: where they are, if this machine has them, else in a copy."""
        if self not in _folders:
            folder = self.root
            if not all(_content(folder / path) == content for path, content in self.files):
                folder = Path(tempfile.mkdtemp(prefix="reverie-code-"))
                atexit.register(shutil.rmtree, folder, ignore_errors=True)
                for path, content in self.files:
                    (folder / path).parent.mkdir(parents=True, exist_ok=True)
                    (folder / path).write_bytes(content)
            if str(folder) not in sys.path:
                sys.path.append(str(folder))
            _folders[self] = folder
        return _folders[self]

    def advice(self) -> str:
        """What to add to the message if this code fails."""
        if _folders.get(self, self.root) == self.root:
            return ""
        return (
            f"\nThis worker's machine has only a copy of the Python files in {self.root}. Put any "
            "data files and packages that they need on every node."
        )

    def load(self, name: str = "") -> Callable[..., Any]:
        """The function that the reference names, or another one in its file."""
        (relative, source), (_, named) = self.files[0], split(self.reference) or (None, "")
        name = name or named
        path, shown = self.install() / relative, self.root / relative
        module_name = f"_reverie_user_{hashlib.sha256(bytes(path) + source).hexdigest()[:16]}"
        if module_name not in sys.modules:
            spec = importlib.util.spec_from_file_location(module_name, path)
            assert spec is not None
            module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
            try:
                exec(compile(source, path, "exec"), vars(module))
            except Exception as error:
                del sys.modules[module_name]
                raise InputError(
                    f"Importing {shown} failed: {type(error).__name__}: {error}{self.advice()}"
                ) from None
        offered = {
            key: value for key, value in vars(sys.modules[module_name]).items() if callable(value)
        }
        if name not in offered:
            problem = f"{shown} has no function {name}." if name else f"Write {shown}:FUNCTION."
            raise InputError(f"{problem} {suggestion(name, offered)}" if offered else problem)
        return offered[name]


def bundle(reference: str) -> Bundle | None:
    """The code of `file.py:function`, or of `module:Id` if the module is in the current folder."""
    if reference in _received:
        return _received[reference]
    if parts := split(reference):
        root, waiting = parts[0].parent, [parts[0]]
    else:
        root = Path.cwd()
        waiting = _module_files(root, reference.partition(":")[0]) if ":" in reference else []
    files: dict[Path, bytes] = {}
    for path in waiting:  # which grows
        if (relative := path.relative_to(root)) not in files:
            try:
                files[relative] = path.read_bytes()
            except OSError as error:
                raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
            for module in _imports(files[relative]):
                waiting += _module_files(root, module)
    return Bundle(reference, root, tuple(files.items())) if files else None


def receive(bundles: Iterable[Bundle]) -> None:
    """In a worker that runs a whole run: let these stand for the files that they came from."""
    _received.update({code.reference: code for code in bundles})


def _content(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None


def _module_files(root: Path, module: str) -> list[Path]:
    """All of the module's top-level package, or its one file, if that lies in `root`."""
    name = module.partition(".")[0]
    if not name.isidentifier():
        return []
    return [*root.glob(f"{name}.py"), *sorted((root / name).rglob("*.py"))]


def _imports(source: bytes) -> Iterator[str]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # importing it will say so
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module
