"""A run's folder: whose it is, who may write to it, and where things are in it."""

import errno
import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import TypeAdapter

from reverie.core.errors import InputError, RunError
from reverie.storage import files, versions
from reverie.storage.checkpoints import Checkpoints
from reverie.storage.episodes import ShardStore
from reverie.storage.kept_agents import KeptAgents
from reverie.storage.ledger import Ledger
from reverie.storage.logs import Logs

_MARKER, _LOCK = "run.json", ".reverie-lock"

log = logging.getLogger(__name__)
_BY_TOPIC = TypeAdapter(dict[str, list[str]])


class RunWarnings:
    """A run's warnings, kept for its report."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def read(self) -> list[str]:
        return [text for texts in self._by_topic().values() for text in texts]

    def replace(self, topic: str, texts: Sequence[str]) -> None:
        """Put these warnings in the place of the earlier ones on their topic."""
        before = self._by_topic()
        now = {name: kept for name, kept in (before | {topic: list(texts)}).items() if kept}
        if now != before:
            self._path.parent.mkdir(exist_ok=True)
            files.write_atomically(self._path, json.dumps(now, indent=1, sort_keys=True).encode())

    def _by_topic(self) -> dict[str, list[str]]:
        return files.read_json(self._path, _BY_TOPIC.validate_python) or {}


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.toml"
        self.agent = path / "agent.safetensors"
        self.eval_logs = path / "eval-logs"
        self.device_logs = path / "logs"  # of hardware
        self.seen = path / "seen.png"
        self.report = path / "report.html"
        self.report_files = path / "report"  # what that page is built from, besides the logs
        self.warnings = RunWarnings(self.report_files / "warnings.json")
        self.logs = Logs(path)
        self.checkpoints = Checkpoints(path / "checkpoints")
        self.episodes = ShardStore(path / "episodes")
        self.kept_agents = KeptAgents(path / "agents")
        self.ledger = Ledger(path)

    def is_run(self) -> bool:
        marker = files.read_json(self.path / _MARKER, lambda content: content)
        if not isinstance(marker, dict) or marker.get("format") != versions.RUN.stamp()["format"]:
            return False
        versions.RUN.check(marker, self.path)
        return True

    def real_steps(self) -> int:
        """All the run's real steps. If its ledger is lost, the newest checkpoint has a count."""
        manifest = self.checkpoints.newest_manifest() or {}
        counts = (manifest.get(name, 0) for name in ("real_steps", "env_steps"))
        return max(self.ledger.read().real_steps, *counts)

    @contextmanager
    def claim(self, fresh: bool = False) -> Iterator[None]:
        """Become the folder's only writer. The system frees the lock when this process dies."""
        if fresh and self.is_run():
            with self._locked():
                self._move_aside()
        if self.path.exists() and not self.is_run() and not self._is_empty():
            raise InputError(
                f"{self.path} already exists and is not a Reverie run, so it is left alone. "
                "Choose another --out."
            )
        with self._locked():
            if not self.is_run():
                stamp = json.dumps(versions.RUN.stamp())
                files.write_atomically(self.path / _MARKER, stamp.encode())
            yield

    def _is_empty(self) -> bool:
        ours = {_LOCK, _MARKER + files.PARTIAL}
        return self.path.is_dir() and all(entry.name in ours for entry in self.path.iterdir())

    @contextmanager
    def _locked(self) -> Iterator[None]:
        lock = FileLock(self.path / _LOCK)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=False)
        except Timeout:
            raise InputError(
                f"Another process is training in {self.path}. Stop it, or choose another --out."
            ) from None
        except OSError as error:
            if error.errno not in (errno.ENOLCK, errno.EOPNOTSUPP):
                raise InputError(
                    f"Cannot write to {self.path}: {error.strerror}. Choose another --out."
                ) from None
            log.warning(
                "The disk of %s has no locks. See that only one process trains there.", self.path
            )
        try:
            yield
        except OSError as error:
            raise RunError(
                f"Cannot save to {self.path}: {error}. Its checkpoints are unharmed, and the same "
                "command continues."
            ) from None
        finally:
            lock.release()

    def _move_aside(self) -> None:
        here = self.path.resolve()
        if Path.cwd().is_relative_to(here):
            raise InputError(f"--fresh cannot move {here} aside from inside it. Leave it first.")
        aside = files.move_aside(here)
        here.mkdir()
        log.warning("The old run is now in %s.", aside)
