"""Finding the logs that `data` names, and reading them all."""

import hashlib
import logging
import zipfile
from pathlib import Path

import numpy as np

from reverie.core.errors import InputError
from reverie.data.logs import jumps, minari_sets, npz, pooling, recorded, recorded_csv, timing
from reverie.data.logs.csv_files import table_header
from reverie.data.logs.log import Log, require_room
from reverie.data.logs.rows import TOO_SHORT, read_rows
from reverie.data.logs.settings import ColumnSettings, LogSource, is_minari_id
from reverie.storage.run_folder import RunFolder

_TABLES, _SPREADSHEETS = (".csv", ".tsv"), (".xlsx", ".xls", ".ods")
_OF_MINARI = {"action_low", "action_high", "discrete", "clip_actions", "max_episodes", "period"}

logger = logging.getLogger(__name__)


def paths_in(place: str) -> dict[str, Path]:
    """The paths of the logs in a place, by the names of their situations."""
    path = Path(place)
    if is_minari_id(place):
        path = minari_sets.folder_of(place)
    if (run := RunFolder(path)).is_run():
        path = run.device_logs
    if path.is_file() or minari_sets.is_data_set(path):
        return {path.stem: path}
    suffixes = ".npz", *_TABLES
    found = [
        entry
        for entry in _listed(path)
        if entry.suffix.lower() in suffixes or minari_sets.is_data_set(entry)
    ]
    if not found:
        raise InputError(
            "data must be a CSV or .npz file, a folder of them, a run on hardware, or a Minari "
            f"data set, and {place} is none of these."
        )
    if arrays := {entry.stem for entry in found if _is_npz(entry)}:
        found = [entry for entry in found if not _is_not_a_log(entry, arrays)]
    named: dict[str, Path] = {}
    for entry in found:
        if (other := named.setdefault(entry.stem, entry)) != entry:
            raise InputError(f"{other.name} and {entry.name} in {place} have one name. Rename one.")
    return named


def _listed(folder: Path) -> list[Path]:
    """List a folder, without hidden files and the lock files of open spreadsheets."""
    return sorted(path for path in folder.glob("*") if not path.name.startswith((".", "~$")))


def _is_npz(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


def _is_not_a_log(path: Path, arrays: set[str]) -> bool:
    """Beside .npz logs, a table may be what one of them was made from, or no log at all."""
    return path.suffix.lower() in _TABLES and (
        path.stem in arrays or not table_header.has_header(path, ColumnSettings())
    )


def fingerprint(place: str) -> str:
    contents = []
    for path in paths_in(place).values():
        for file in [path] if path.is_file() else filter(Path.is_file, sorted(path.rglob("*"))):
            with file.open("rb") as opened:
                contents.append((file.name, hashlib.file_digest(opened, "sha256").digest()))
    return f"logs with SHA-256 {hashlib.sha256(repr(contents).encode()).hexdigest()[:16]}"


def read_all(source: LogSource) -> dict[str, Log]:
    """Read logs of one robot, by the names of their situations, and bring them to one period."""
    paths, settings, logs = paths_in(source.place), source.columns, dict[str, Log]()
    rows, numbers, folders = 0, 0, {path.parent for path in paths.values()}
    for name, path in paths.items():
        logs[name] = log = read(path, settings)
        if log.observation_space is None:
            rows += len(log.actions)
            numbers += log.observations.size + log.actions.size
            require_room(rows, numbers, remedy=f"Use fewer of the logs in {source.place}.")
    for path in _listed(Path(source.place)):
        if path.suffix.lower() in _TABLES and path.parent in folders and path not in paths.values():
            logger.warning("%s is not read: the folder's logs are its .npz files.", path)
    _require_effect(settings, paths, logs)
    # A command that was stopped at once leaves a log of one step, which is too short to use.
    logs = {
        name: log for name, log in logs.items() if log.acted.sum() > 1 or not log.origin.every_step
    } or logs
    logs = timing.unify_periods(pooling.harmonise(logs, settings), settings)
    for log in logs.values():
        if log.acted.sum() < 2:
            period = timing.duration(log.period or 0)
            raise InputError(f"{log.source}: at the logs' period of {period}, {TOO_SHORT}")
    return {name: jumps.handle_jumps(log) for name, log in logs.items()}


def read(path: Path, settings: ColumnSettings) -> Log:
    """Read one log as it is written."""
    if path.suffix.lower() in _SPREADSHEETS:
        raise InputError(f"{path} is a spreadsheet. Save it as CSV.")
    log = minari_sets.read(path, settings) if path.is_dir() else _read_file(path, settings)
    starts = np.flatnonzero(log.episode_starts)
    if settings.max_episodes and settings.max_episodes < len(starts):
        log = log.rows(slice(starts[settings.max_episodes]))
        starts = starts[: settings.max_episodes]
    rewards = np.zeros(len(log.actions)) if log.rewards is None else log.rewards
    return log.with_origin(returns=tuple(np.add.reduceat(rewards, starts).tolist()))


def _read_file(path: Path, settings: ColumnSettings) -> Log:
    try:
        if recorded.is_recorded(path):
            return recorded.read(path, settings)
        if not (_is_npz(path) or zipfile.is_zipfile(path)):
            from reverie.data.logs.csv_files import table_cells  # late, as it imports pandas

            log = read_rows(table := table_cells.CSVTable(path, settings), path.name, settings)
            return recorded_csv.with_spaces(log, *table.spaces) if table.spaces else log
        log = read_rows(arrays := npz.NPZTable(path, settings), path.name, settings)
        if (stated := arrays.action_space(pooling.extremes(log))) is not None:
            return log._replace(action_space=stated).with_origin(states_bounds=True)
        return log
    except InputError as error:
        raise InputError(str(error) if str(path) in str(error) else f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def _require_effect(settings: ColumnSettings, paths: dict[str, Path], logs: dict[str, Log]) -> None:
    given = {key for key, value in settings if value != ColumnSettings.model_fields[key].default}
    idle = {}
    if all(path.is_dir() for path in paths.values()):
        idle = dict.fromkeys(given - _OF_MINARI, "a Minari data set")
    elif all(map(recorded.is_recorded, paths.values())):
        idle = dict.fromkeys(given - _OF_MINARI, "logs that Reverie has recorded")
    elif all(log.times is None for log in logs.values()):
        idle = dict.fromkeys(given & {"time_unit", "resampled_reward"}, "logs without times")
    for key, where in sorted(idle.items()):
        raise InputError(f"columns.{key} has no effect on {where}. Remove it.")
