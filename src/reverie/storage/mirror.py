"""Carrying a run folder to a machine that cannot see it, and its changes back."""

from pathlib import Path
from typing import NamedTuple

from reverie.storage import files
from reverie.storage.run_folder import RunFolder

Contents = dict[Path, bytes]  # by the path within the folder


class Changes(NamedTuple):
    written: Contents
    removed: list[Path]


def read(folder: RunFolder) -> Contents:
    paths = (path.relative_to(folder.path) for path in folder.path.rglob("*") if path.is_file())
    return {
        path: (folder.path / path).read_bytes()
        for path in paths
        if not path.name.startswith(".")
        and path.parts[0] != "videos"
        and files.PARTIAL not in str(path)
    }


def changes(before: Contents, after: Contents) -> Changes:
    written = {path: content for path, content in after.items() if before.get(path) != content}
    return Changes(written, [path for path in before if path not in after])


def apply(folder: RunFolder, change: Changes) -> None:
    """Apply changes in such an order that a kill at any moment leaves a run that can continue."""
    store = folder.checkpoints

    def in_checkpoint(path: Path) -> bool:
        return (folder.path / path).is_relative_to(store.folder)

    arriving: dict[int, dict[str, bytes]] = {}
    for path, content in change.written.items():
        if in_checkpoint(path) and not (folder.path / path).parent.exists():
            arriving.setdefault(int(path.parent.name), {})[path.name] = content
        else:
            (folder.path / path).parent.mkdir(parents=True, exist_ok=True)
            files.write_atomically(folder.path / path, content)
    for iteration, contents in sorted(arriving.items()):  # after the logs and shards that they name
        store.place(iteration, contents)
    gone = {int(path.parent.name) for path in change.removed if in_checkpoint(path)}
    store.keep_only([iteration for iteration in store.iterations() if iteration not in gone])
    for path in change.removed:
        (folder.path / path).unlink(missing_ok=True)
