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
    """In such an order that a kill at any moment leaves a run that can continue."""
    store = folder.checkpoints

    def in_checkpoint(path: Path) -> bool:
        return (folder.path / path).is_relative_to(store.folder)

    # A checkpoint counts once it has its manifest, so that comes after all that it names.
    for path in sorted(
        change.written, key=lambda path: (in_checkpoint(path), path.suffix == ".json")
    ):
        (folder.path / path).parent.mkdir(parents=True, exist_ok=True)
        files.write_atomically(folder.path / path, change.written[path])
    gone = {int(path.parent.name) for path in change.removed if in_checkpoint(path)}
    store.keep_only([iteration for iteration in store.iterations() if iteration not in gone])
    for path in change.removed:
        (folder.path / path).unlink(missing_ok=True)
