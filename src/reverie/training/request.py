"""From what the user asked for to a checked config and a folder. Nothing is written yet."""

import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from reverie.engines import mpi_ranks
from reverie.envs import user_code
from reverie.envs.recipe import CALLABLE, Factory, name_of
from reverie.errors import InputError
from reverie.methods import registry
from reverie.methods.run_config import RunConfig
from reverie.presets import reading
from reverie.settings import BadSetting, flatten, nest
from reverie.storage.run_folder import RunFolder


class Turn(NamedTuple):
    """What belongs to one process's turn at a run, and not to its config."""

    began: float
    fresh: bool = False
    quiet: bool = False
    pause_after: float = math.inf


def changes_from(
    settings: Mapping[str, Any] | None, env: str | Factory | None, **named: Any
) -> dict[str, Any]:
    """Config keys from `--set`, under those from the options that were given."""
    named["env.id"] = None if env is None else name_of(env)
    given = {key: value for key, value in named.items() if value is not None}
    changes = flatten(settings or {}) | given
    if str(changes.get("engine")).lower() == "mpi":
        mpi_ranks.join()  # before any file is read, and so that only one rank reports an error
    return changes


def resolve(
    source: str | os.PathLike[str], out: str | Path | None, changes: Mapping[str, Any]
) -> tuple[RunConfig, RunFolder]:
    source, name = os.fspath(source), Path(source).stem
    folder = RunFolder(Path(source).expanduser())
    if source not in reading.PRESETS and folder.path.is_dir():
        if not folder.is_run() or not folder.config.is_file():
            raise InputError(
                f"{source} is a folder, but not a run. Name a preset, a TOML file or a run."
            )
        source, out = str(folder.config), out or folder.path
    values = reading.overlay(reading.read(source, Path.cwd()), flatten(changes), Path.cwd())
    try:
        config = registry.parse(nest(values))
    except BadSetting as error:
        file = Path(source).expanduser()
        in_file = (
            source not in reading.PRESETS and file.is_file() and error.key not in flatten(changes)
        )
        if line := in_file and reading.line_of(error.key, file):
            raise InputError(f"In line {line} of {file}: {error}") from None
        raise
    subject = Path(config.logs).stem if config.logs else _short(config.env.required_id)
    if out is None:
        out = Path("runs", f"{_slug(name)}-{_slug(subject)}-seed{config.seed}")
    return config, RunFolder(Path(out).expanduser())


def _short(env_id: str) -> str:
    parts = user_code.split(env_id)
    return f"{parts[0].stem}-{parts[1]}" if parts else env_id.removeprefix(CALLABLE)


def _slug(text: str) -> str:
    return re.sub(r"\W+", "-", text).strip("-")
