"""Writes docs/keys.md from the types of the config. Run it after changing a key."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import tomlkit

from reverie.core.registry import METHODS
from reverie.core.settings import Settings
from reverie.methods.common.config import parse_config

PAGE = Path(__file__).with_suffix(".md")
OPENING = """# Config keys

`python docs/keys.py` writes this page from the types. The defaults are the tuned values, and a
blank one is unset. `reverie presets NAME` shows a preset's values. `ga` has the keys of `dip`.
"""


def rows(settings: Settings, prefix: str = "") -> Iterator[tuple[str, str, str]]:
    """Yield each key with its help text and its default."""
    values = settings.model_dump(mode="json")
    for name, field in type(settings).model_fields.items():
        if isinstance(table := getattr(settings, name), Settings):
            yield from rows(table, f"{prefix}{name}.")
            continue
        value = None if name == "method" else values[name]
        text = "{}" if value == {} else "" if value is None else tomlkit.item(value).as_string()
        meaning = " ".join(field.description.split()).replace("|", "&#124;")
        yield prefix + name, meaning, f"`{text}`" if text else ""


def described(defaults: dict[str, list[str]]) -> str:
    """Name the methods that have each default, unless it is the one that most of them share."""
    ranked = sorted(defaults.items(), key=lambda item: -len(item[1]))
    if len(ranked) == 1:
        return ranked[0][0]
    parts = [f"{', '.join(methods)}: {default or 'unset'}" for default, methods in ranked]
    if len(ranked[0][1]) > len(ranked[1][1]):
        parts[0] = ranked[0][0] or "unset"
    return "; ".join(parts)


def page() -> str:
    keys, sections = defaultdict(lambda: defaultdict(list)), defaultdict(list)
    for method in METHODS:
        for key, meaning, default in rows(parse_config({"method": method})):
            keys[key, meaning][default].append(method)
    for (key, meaning), defaults in keys.items():
        users = [
            f"`{name}`" for name in METHODS if any(name in names for names in defaults.values())
        ]
        title = "Every method" if len(users) == len(METHODS) else ", ".join(users)
        sections[title].append(f"| `{key}` | {described(defaults)} | {meaning} |\n")
    return OPENING + "".join(
        f"\n## {title}\n\n| Key | Default | Meaning |\n|---|---|---|\n{''.join(lines)}"
        for title, lines in sections.items()
    )


if __name__ == "__main__":
    PAGE.write_text(page())
