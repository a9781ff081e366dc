"""Checkpoints: folders that appear whole or not at all, each with a manifest of its contents."""

import hashlib
import json
import logging
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, NonNegativeInt
from typing_extensions import TypedDict  # pydantic takes no other before Python 3.12

from reverie.storage import files, logs, versions

STATE, AGENT, BEST = "state.safetensors", "agent.safetensors", "best.safetensors"
_MANIFEST = "manifest.json"

Manifest = dict[str, Any]

log = logging.getLogger(__name__)


class Latest(TypedDict):
    """A summary of the training episodes of the newest iteration in which any ended."""

    score: float
    std: float
    episodes: int
    mean_steps: float
    longest: int
    whole: bool  # false as long as none has: then they are those that were cut, or still go on


class _ManifestSchema(BaseModel, allow_inf_nan=False):
    """The manifest's valid form. A checksum is no proof, and resuming cuts the files it names."""

    iteration: int
    files: dict[str, str]
    log_bytes: dict[str, NonNegativeInt]
    shards: list[Annotated[str, Field(pattern=r"^[\w-][\w.-]{0,99}$")]]
    config: dict[str, object]
    preset: str | None
    readings: list[dict[str, object]] | None
    code: dict[str, str]
    platform: dict[str, str]
    best_score: float | None
    best_rating: float | None = None
    evaluated: str
    best_iteration: NonNegativeInt
    evaluations: NonNegativeInt
    env_steps: NonNegativeInt
    real_steps: NonNegativeInt = 0
    taken_until: NonNegativeInt = 0
    latest: Latest | None = None
    seconds: float
    iteration_seconds: float
    eval_seconds: float


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _checksum(manifest: Mapping[str, object]) -> str:
    return _digest(json.dumps({**manifest, "checksum": None}, sort_keys=True).encode())


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, iteration: int) -> Path:
        return self.folder / f"{iteration:06d}"

    def iterations(self) -> list[int]:
        return sorted(int(path.name) for path in self.folder.glob("*") if path.name.isdecimal())

    def write(
        self, iteration: int, facts: Mapping[str, object], contents: Mapping[str, bytes]
    ) -> None:
        """`facts` go into the manifest, beside a hash of each file in `contents`."""
        hashes = {name: _digest(content) for name, content in contents.items()}
        manifest = {**facts, **versions.CHECKPOINT.stamp(), "iteration": iteration, "files": hashes}
        manifest["checksum"] = _checksum(manifest)
        self.place(iteration, {**contents, _MANIFEST: json.dumps(manifest, indent=1).encode()})

    def place(self, iteration: int, contents: Mapping[str, bytes]) -> None:
        partial = self._clear_partial(iteration)
        partial.mkdir(parents=True)
        try:
            for name, content in contents.items():
                files.write_durably(partial / name, content)
            partial.rename(self.path(iteration))
        finally:
            self._clear_partial(iteration)  # on a full disk, it would hold the last of the room

    def manifest(self, iteration: int) -> Manifest | None:
        """A checkpoint's manifest, or None if that is damaged."""
        path = self.path(iteration) / _MANIFEST

        def parse(manifest: Manifest) -> Manifest | None:
            if manifest["checksum"] != _checksum(manifest):
                return None
            manifest = versions.CHECKPOINT.read(manifest, path)
            form = _ManifestSchema.model_validate(manifest, strict=True)
            has_files = form.files.keys() | {BEST} == {STATE, AGENT, BEST}
            has_logs = form.log_bytes.keys() <= logs.NAMES
            return manifest if has_files and has_logs and form.iteration == iteration else None

        return files.read_json(path, parse)

    def newest_manifest(self) -> Manifest | None:
        """The newest undamaged manifest, whatever the state of the files that it lists."""
        return next(filter(None, map(self.manifest, reversed(self.iterations()))), None)

    def newest_intact(self) -> Manifest | None:
        """The manifest to resume from, whatever the state of the episodes that it names."""
        for iteration in reversed(self.iterations()):
            manifest, folder = self.manifest(iteration), self.path(iteration)
            if manifest and all(
                (folder / name).is_file() and _digest((folder / name).read_bytes()) == digest
                for name, digest in manifest["files"].items()
            ):
                return manifest
            log.warning("Checkpoint %d is damaged. Trying the one before it.", iteration)
        return None

    def set_aside_after(self, iteration: int) -> None:
        """Move later checkpoints to `damaged`, as they may still hold weights."""
        for later in self.iterations():
            if later > iteration:
                aside = self.folder.with_name("damaged") / self.path(later).name
                aside.parent.mkdir(exist_ok=True)
                if aside.exists():
                    files.move_aside(aside)
                self.path(later).rename(aside)

    def keep_only(self, kept: list[int]) -> None:
        for iteration in set(self.iterations()) - set(kept):
            # Renamed first, so that a kill in between cannot leave half a checkpoint.
            self.path(iteration).rename(self._clear_partial(iteration))
        for partial in self.folder.glob(f"*{files.PARTIAL}"):
            shutil.rmtree(partial)

    def _clear_partial(self, iteration: int) -> Path:
        partial = self.path(iteration).with_suffix(files.PARTIAL)
        shutil.rmtree(partial, ignore_errors=True)
        return partial
