"""Continuing a run after defaults have changed: what the user does not name stays as it began."""

import json

from reverie.core.errors import InputError
from reverie.core.settings import Values, flatten, nest
from reverie.methods.common.config import RunConfig, parse_config
from reverie.presets import catalogue
from reverie.presets.reading import Source
from reverie.storage.checkpoints import Manifest

_MOST_SHOWN = 4


def preset_of(stored: Manifest) -> str | None:
    """Checkpoints of format 1 do not say, but a preset's notes pass to its runs."""
    return stored["preset"] or catalogue.with_notes(stored["config"].get("notes", ""))


def is_same_start(stored: Manifest, asked: Source) -> bool:
    """Another method or preset is a change that the user has named, in all that it sets."""
    config, preset = stored["config"], preset_of(stored)
    same_preset = preset is None or asked.preset is None or preset == asked.preset
    return same_preset and str(asked.values.get("method")).lower() == config.get("method")


def under(stored: Manifest, asked: Source) -> Values:
    """The stored settings, under those that the user named and those that may change freely."""
    kept = {key: value for key, value in flatten(stored["config"]).items() if _is_kept(key, asked)}
    return kept | {key: value for key, value in asked.values.items() if not _is_kept(key, asked)}


def note(config: RunConfig, asked: Source) -> str:
    """A line that lists the stored values which a new run would not have, if there are any."""
    values = flatten(config.model_dump(mode="json"))
    try:
        fresh: Values = flatten(parse_config(nest(asked.values)).model_dump(mode="json"))
    except InputError:  # today's defaults need not go with what the user named
        fresh = values | asked.values
    parts = [
        f"{key} = {_shown(values.get(key))} (a new run: {_shown(fresh.get(key))})"
        for key in sorted(values.keys() | fresh.keys())
        if values.get(key) != fresh.get(key) and _is_kept(key, asked)
    ]
    if not parts:
        return ""
    more = f", and {len(parts) - _MOST_SHOWN} more" if len(parts) > _MOST_SHOWN else ""
    shown = ", ".join(parts[:_MOST_SHOWN])
    return f"Keys that you did not name keep the run's stored values: {shown}{more}."


def _is_kept(key: str, asked: Source) -> bool:
    named = any(
        f"{key}.".startswith(f"{name}.") or name.startswith(f"{key}.") for name in asked.named
    )
    return not named and key.partition(".")[0] not in RunConfig.FREE_ON_RESUME


def _shown(value: object) -> str:
    return "unset" if value is None else json.dumps(value, default=str)
