"""Turns what the user asked for into a checked config and a folder. Nothing is written yet."""

import contextlib
import logging
import math
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from reverie.core import user_code
from reverie.core.errors import InputError
from reverie.core.settings import BadSetting, Seed, Settings, Values, flatten, nest, validate
from reverie.engines import mpi_ranks
from reverie.envs.factory import CALLABLE, EnvFunction, name_of, without_digest
from reverie.envs.settings import NO_ENVIRONMENT
from reverie.methods.common.config import RunConfig, parse_config
from reverie.presets import reading
from reverie.storage.run_folder import RunFolder
from reverie.training import stored_values, unused_settings
from reverie.training.auto import choice as auto
from reverie.training.callbacks import Callback

log = logging.getLogger(__name__)


class RunRequest(NamedTuple):
    config: RunConfig
    folder: RunFolder
    preset: str | None = None  # the shipped one that its settings start from
    kept: str = ""  # a line about the stored values that it keeps in place of today's defaults
    reason: str = ""  # why `auto` has just chosen this method, or what a copied run starts from
    given: frozenset[str] = frozenset()  # the user's keys, each of which must have an effect
    looked: int = 0  # the real steps that `auto` took for that choice


class SessionOptions(NamedTuple):
    """What belongs to one process's work on a run, and not to its config."""

    began: float
    fresh: bool = False
    quiet: bool = False
    pause_after: float = math.inf
    callback: Callback | None = None


class _Naming(Settings):
    seed: Seed = 0
    subject: str


def changes_from(settings: Values | None, env: str | EnvFunction | None, **named: object) -> Values:
    """Config keys from `--set`, under those from the options that were given."""
    named["env.id"] = None if env is None else name_of(env)
    changes = flatten(settings) | {key: value for key, value in named.items() if value is not None}
    for key in changes.keys() & {*reading.AGENT_KEYS, "data"}:
        if isinstance(value := changes[key], os.PathLike):
            changes[key] = os.fspath(value)
        elif key != "data" and (callable(value) or hasattr(value, "act")):
            changes[key] = user_code.register(value, key)
    if str(changes.get("engine")).lower() == "mpi":
        mpi_ranks.join()  # before any file is read, and so that only one rank reports an error
    return changes


def resolve(
    source: str | os.PathLike[str],
    out: str | Path | None,
    changes: Values,
    fresh: bool = False,
    examiner: auto.Examiner | None = None,
    alone: bool = True,
) -> RunRequest:
    """A run that is not `alone` is a cell of a sweep, where a key may be meant for other cells."""
    name, (asked, home) = Path(source).stem, _read(os.fspath(source), changes)
    path = Path(out).expanduser() if out is not None else home or _default_folder(name, asked)
    folder = RunFolder(path) if path else None
    continues = folder and folder.is_run() and not fresh
    stored = folder.checkpoints.newest_manifest() if folder and continues else None
    reason, looked, original = "", 0, asked
    with _lines_named(os.fspath(source), changes):
        if str(asked.values.get("method")).lower() == reading.AUTO:
            if stored and stored["preset"] == reading.AUTO:
                asked = auto.as_stored(asked, stored)
            else:
                asked, reason, looked = auto.choose(asked, examiner or auto.Examiner())
        preset, kept = asked.preset, ""
        if stored and stored_values.is_same_start(stored, asked):
            config = parse_config(nest(stored_values.under(stored, asked)))
            preset = preset or stored_values.preset_of(stored)
            kept = stored_values.note(config, asked)
        else:
            config = parse_config(nest(asked.values))
    if folder is None or not (config.logs or config.env.id):
        raise InputError(NO_ENVIRONMENT)
    given = unused_settings.given_keys(config, original)
    if stored:  # the others cannot change, and so are the run's own
        given = frozenset(key for key in given if key.split(".")[0] in config.FREE_ON_RESUME)
    if alone:
        with _lines_named(os.fspath(source), changes):
            unused_settings.check(config, given)
        for key in sorted(original.given - original.values.keys()):
            log.warning("%s has no effect, as a setting that you gave later replaces it.", key)
    if home and not stored and home.resolve() != folder.path.resolve():
        reason = _from_nothing(config, home)
    return RunRequest(config, folder, preset, kept, reason, given, looked)


def default_folder(source: str, changes: Values) -> Path:
    """The folder that a run would have, found without a look at the environment."""
    asked, home = _read(source, changes)
    path = home or _default_folder(Path(source).stem, asked)
    return path or resolve(source, None, changes, alone=False).folder.path  # which says why not


def _from_nothing(config: RunConfig, home: Path) -> str:
    """Training one run's settings in another folder is easily taken for fine-tuning."""
    starts = flatten(config.model_dump(include={"start": {"agent", "model", "controller"}}))
    if named := [f"{key} = {value}" for key, value in starts.items() if value]:
        return f"This is a new run with the settings of {home}. It starts from {', '.join(named)}."
    how = f"{config.method} cannot start from another run's agent."
    if starts:
        words = [word for key in starts for word in ("--set", f"{key}={home}")]
        words = ["--from", str(home)] if "start.agent" in starts else words
        how = f"To start from its agent, add {shlex.join(words)} --fresh."
    return (
        f"This is a new run with the settings of {home}, and it starts from random weights, not "
        f"from that run's agent. {how} To train that run further, leave out --out."
    )


def _read(source: str, changes: Values) -> tuple[reading.Source, Path | None]:
    """The settings, and the run's folder if the source is one."""
    folder, home = RunFolder(Path(source).expanduser()), None
    if source not in reading.PRESETS and folder.path.is_dir():
        if not folder.is_run() or not folder.config.is_file():
            raise InputError(
                f"{source} is a folder, but not a run. Name a preset, a TOML file or a run."
            )
        source, home = str(folder.config), folder.path
    asked = reading.read(source, Path.cwd()).under(flatten(changes), Path.cwd())
    return auto.with_inherited(asked), home


@contextlib.contextmanager
def _lines_named(source: str, changes: Values) -> Iterator[None]:
    try:
        yield
    except BadSetting as error:
        file = Path(source).expanduser()
        file = RunFolder(file).config if file.is_dir() else file
        is_file = source not in reading.PRESETS and file.is_file()
        in_file = is_file and error.key not in flatten(changes)
        if line := in_file and reading.line_of(error.key, file):
            raise InputError(f"In line {line} of {file}: {error}") from None
        raise


def _default_folder(name: str, asked: reading.Source) -> Path | None:
    """Return None if the settings that name it are wrong. Parsing them all will explain why."""
    logs, seed = asked.values.get("data"), asked.values.get("seed", 0)
    try:
        naming = validate(_Naming, {"seed": seed, "subject": logs or asked.values.get("env.id")})
    except InputError:
        return None
    subject = Path(naming.subject).stem if logs else _short(naming.subject)
    return Path("runs", f"{_slug(name)}-{_slug(subject)}-seed{naming.seed}")


def _short(env_id: str) -> str:
    parts = user_code.split(env_id)
    return f"{parts[0].stem}-{parts[1]}" if parts else without_digest(env_id).removeprefix(CALLABLE)


def _slug(text: str) -> str:
    return re.sub(r"\W+", "-", text).strip("-")
