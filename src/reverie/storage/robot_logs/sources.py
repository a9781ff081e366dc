"""Finding the logs that `data` names, and reading them all."""

import hashlib
import logging
import zipfile
from pathlib import Path

from reverie.errors import InputError
from reverie.storage.robot_logs import minari_sets, npz, table_header
from reverie.storage.robot_logs.log import Log
from reverie.storage.robot_logs.settings import LogSource, is_minari_id

_TABLES, _SPREADSHEETS = (".csv", ".tsv"), (".xlsx", ".xls", ".ods")

logger = logging.getLogger(__name__)


def paths_in(place: str) -> dict[str, Path]:
    """By the names of their situations."""
    path = Path(place)
    if is_minari_id(place):
        path = minari_sets.folder_of(place)
    if path.is_file() or minari_sets.is_one(path):
        return {path.stem: path}
    found = [
        own
        for own in _listed(path)
        if own.suffix.lower() in (".npz", *_TABLES) or minari_sets.is_one(own)
    ]
    if not found:
        raise InputError(
            "data must be a CSV or .npz file, a folder of them, or a Minari data set, and "
            f"{place} is none of these."
        )
    if arrays := {own.stem for own in found if _is_npz(own)}:
        found = [own for own in found if not _is_bystander(own, arrays)]
    named: dict[str, Path] = {}
    for own in found:
        if (other := named.setdefault(own.stem, own)) != own:
            raise InputError(f"{other.name} and {own.name} in {place} have one name. Rename one.")
    return named


def _listed(folder: Path) -> list[Path]:
    """Without hidden files, and the lock files of open spreadsheets."""
    return sorted(own for own in folder.glob("*") if not own.name.startswith((".", "~$")))


def _is_npz(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


def _is_bystander(path: Path, arrays: set[str]) -> bool:
    """Beside .npz logs, a table may be what one of them was made from, or no log at all."""
    return path.suffix.lower() in _TABLES and (
        path.stem in arrays or not table_header.has_usual_header(path)
    )


def fingerprint(place: str) -> str:
    contents = []
    for path in paths_in(place).values():
        for file in [path] if path.is_file() else filter(Path.is_file, sorted(path.rglob("*"))):
            with file.open("rb") as opened:
                contents.append((file.name, hashlib.file_digest(opened, "sha256").digest()))
    return f"logs with SHA-256 {hashlib.sha256(repr(contents).encode()).hexdigest()[:16]}"


def read_all(source: LogSource) -> dict[str, Log]:
    """By the names of their situations. They must all be of one robot."""
    paths, logs, tables = paths_in(source.place), dict[str, Log](), dict[str, Path]()
    for name, path in paths.items():
        if path.is_dir():
            logs[name] = minari_sets.read(path)
        elif path.suffix.lower() in _SPREADSHEETS:
            raise InputError(f"{path} is a spreadsheet. Save it as CSV.")
        elif _is_npz(path) or zipfile.is_zipfile(path):
            logs[name] = npz.read(path)
        else:
            tables[name] = path
    if tables:
        from reverie.storage.robot_logs import table_logs  # late, as it imports pandas

        others = next((log.action_space for log in logs.values()), None)
        logs |= table_logs.read_all(tables, source.columns, others)
    for path in _listed(Path(source.place)):
        if path.suffix.lower() in _TABLES and path not in paths.values():
            logger.warning("%s is not read: the folder's logs are its .npz files.", path)
    one, *rest = (logs[name] for name in paths)
    for log in rest:
        if _kind(log) != _kind(one):
            raise InputError(f"{log.source} has {_kind(log)}, but {one.source} has {_kind(one)}.")
        if log.action_space != one.action_space:
            raise InputError(
                f"{log.source} has actions in {log.action_space}, but {one.source} has them in "
                f"{one.action_space}."
            )
    return {name: logs[name] for name in paths}


def _kind(log: Log) -> str:
    shape = log.observed.shape
    flat = shape and len(shape) == 1
    return f"{shape[0]} observed numbers" if shape and flat else f"observations in {log.observed}"
