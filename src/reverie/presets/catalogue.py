"""The shipped presets, as `reverie presets` shows them."""

from pathlib import Path

from reverie.core.errors import InputError, suggestion
from reverie.core.settings import nest
from reverie.methods.common.config import RunConfig, parse_config
from reverie.presets.reading import AUTO, PRESETS, read
from reverie.presets.writing import to_toml


def _config(name: str) -> RunConfig:
    if name not in PRESETS:
        raise InputError(f"There is no preset {name}. {suggestion(name, PRESETS)}")
    return parse_config(nest(read(name, Path.cwd()).values))


def _notes(name: str) -> object:
    return read(name, Path.cwd()).values.get("notes")


def listing() -> str:
    width = max(map(len, PRESETS))
    return "".join(f"{name:{width}}  {_notes(name)}\n" for name in PRESETS)


def as_toml(name: str) -> str:
    return PRESETS[name].read_text() if name == AUTO else to_toml(_config(name))


def with_notes(notes: str) -> str | None:
    """The preset that has these notes, if any."""
    return next((name for name in PRESETS if _notes(name) == notes), None)
