"""A config as fully resolved TOML, with each key's help text above it."""

import tomlkit
from tomlkit.items import InlineTable, Table

from reverie.core.settings import UNSET, Settings


def to_toml(config: Settings) -> str:
    document = tomlkit.document()
    _fill(document, config, type(config).model_construct())
    return tomlkit.dumps(document)


def _inline(values: dict[str, object]) -> InlineTable:
    inline = tomlkit.inline_table()
    inline.update(values)
    return inline


def _fill(table: tomlkit.TOMLDocument | Table, settings: Settings, defaults: Settings) -> None:
    values, sections = settings.model_dump(mode="json"), {}
    for name, field in type(settings).model_fields.items():
        value = values[name]
        if isinstance(section := getattr(settings, name), Settings):
            sections[name] = section
            continue
        table.add(tomlkit.comment(field.description or ""))
        if value is None and getattr(defaults, name) is not None:
            table.add(name, UNSET)
        elif value is None:
            table.add(tomlkit.comment(f"{name} is unset"))
        elif isinstance(value, dict):
            table.add(name, _inline(value))
        elif value and isinstance(value, list) and isinstance(value[0], dict):
            rows = tomlkit.array().multiline(True)
            for row in getattr(settings, name):
                rows.append(_inline(row.model_dump(mode="json", exclude_defaults=True)))
            table.add(name, rows)
        else:
            table.add(name, value)
    for name, section in sections.items():
        inner = tomlkit.table()
        inner.comment(type(section).__doc__ or "")
        _fill(inner, section, getattr(defaults, name))
        table.add(name, inner)
