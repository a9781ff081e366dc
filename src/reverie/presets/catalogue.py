"""The shipped presets, as `reverie presets` shows them."""

from pathlib import Path

from reverie.errors import InputError, suggestion
from reverie.methods import registry
from reverie.methods.run_config import RunConfig
from reverie.presets.reading import PRESETS, read
from reverie.presets.writing import to_toml
from reverie.settings import nest


def _config(name: str) -> RunConfig:
    if name not in PRESETS:
        raise InputError(f"There is no preset {name}. {suggestion(name, PRESETS)}")
    return registry.parse(nest(read(name, Path.cwd())))


def listing() -> str:
    width = max(map(len, PRESETS))
    return "".join(f"{name:{width}}  {_config(name).notes}\n" for name in PRESETS)


def as_toml(name: str) -> str:
    return to_toml(_config(name))
