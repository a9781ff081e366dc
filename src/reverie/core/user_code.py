"""The user's own functions, named as `path/to/file.py:function`, and how they reach a worker."""

import ast
import atexit
import hashlib
import importlib.util
import os
import re
import shutil
import site
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reverie.core.errors import InputError, suggestion

OBJECT = "object:"  # begins the name of a controller that was passed from Python

_passed: dict[str, object] = {}
_received: dict[str, "Bundle"] = {}
_folders: dict["Bundle", Path] = {}
_imported_before: dict["Bundle", set[str]] = {}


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


def is_controller(agent: object) -> bool:
    """Whether an AGENT is code, and no file of weights."""
    if not isinstance(agent, str | os.PathLike):
        return True
    name = str(os.fspath(agent))
    in_module = re.fullmatch(r"(?!zoo:)[\w.]+:[\w.]+", name) and not Path(name).exists()
    return bool(split(name) or name.startswith(OBJECT) or in_module)


def name_of(value: object) -> str:
    return OBJECT + getattr(value, "__qualname__", type(value).__qualname__)


def short_name(agent: str) -> str:
    """An AGENT's name, without its folders."""
    if agent.startswith(OBJECT):
        return agent.removeprefix(OBJECT).partition(" (")[0].rpartition(".")[2]
    return Path(agent).name


def register(value: object, key: str) -> str:
    """Return the name under which the config's `key` can hold this object."""
    _passed[name := f"{name_of(value)} ({key})"] = value
    return name


def passed(name: str) -> object:
    if name not in _passed:
        raise InputError(
            f"{name} was passed from Python. Pass it again, or name it as file.py:name."
        )
    return _passed[name]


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
            _folders[self], _imported_before[self] = folder, set(sys.modules)
        return _folders[self]

    def untracked(self) -> list[Path]:
        """Files imported since `install` that are neither these nor an installed package's."""
        homes = [*sysconfig.get_paths().values(), *site.getsitepackages()]
        homes.append(site.getusersitepackages())
        known = {Path(home).resolve() for home in homes} | {Path(__file__).resolve().parents[1]}
        known |= {(self.install() / path).resolve() for path, _ in self.files}
        new = (sys.modules[name] for name in sys.modules.keys() - _imported_before[self])
        origins = (getattr(module, "__dict__", {}).get("__file__") for module in new)
        named = (Path(origin) for origin in origins if isinstance(origin, str))
        paths = {path.resolve() for path in named if "site-packages" not in path.parts}
        return sorted(
            path for path in paths if path.is_file() and known.isdisjoint([path, *path.parents])
        )

    def advice(self) -> str:
        """What to add to the message if this code fails."""
        if _folders.get(self, self.root) == self.root:
            return ""
        return (
            f"\nThis worker's machine has only a copy of the Python files in {self.root}. Put any "
            "data files and packages that they need on every node."
        )

    def load(self, name: str = "", objects: bool = False) -> Callable[..., Any]:
        """The function that the reference names, or another one in its file.

        With `objects`, it may also be anything with a method `act`.
        """
        (relative, source), (_, named) = self.files[0], split(self.reference) or (None, "")
        name = name or named
        path, shown = self.install() / relative, self.root / relative
        module_name = f"_reverie_user_{hashlib.sha256(bytes(path) + source).hexdigest()[:16]}"
        module_name = ".".join([*relative.parent.parts, module_name])  # for relative imports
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
        members = vars(sys.modules[module_name])
        offered = {
            key: value
            for key, value in members.items()
            if callable(value) or (objects and key == name and hasattr(value, "act"))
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
        root, waiting = _root_of(parts[0]), [parts[0]]
        if root != parts[0].parent:
            waiting += _module_files(root, parts[0].relative_to(root).parts[0])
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
    """Let these stand for the files that they came from, in a worker that has a whole run."""
    _received.update({code.reference: code for code in bundles})


def _content(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None


def _root_of(file: Path) -> Path:
    """The file's folder, or the one that holds its package if it has relative imports."""
    statements = _parsed(_content(file) or b"").body
    level = max((node.level for node in statements if isinstance(node, ast.ImportFrom)), default=0)
    root = file.parents[min(level, len(file.parents) - 1)]
    while level and (root / "__init__.py").exists() and root != root.parent:
        root = root.parent
    return root


def _parsed(source: bytes) -> ast.Module:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError):  # importing it will say so
        return ast.Module([], [])


def _module_files(root: Path, module: str) -> list[Path]:
    """All of the module's top-level package, or its one file, if that lies in `root`."""
    name = module.partition(".")[0]
    if not name.isidentifier():
        return []
    return [*root.glob(f"{name}.py"), *sorted((root / name).rglob("*.py"))]


def _imports(source: bytes) -> Iterator[str]:
    for node in ast.walk(_parsed(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module
