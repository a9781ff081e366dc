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

`python docs/keys.py` writes this page from the types. A preset may change these defaults:
`reverie presets NAME` shows its values. `ga` has the keys of `dip`.
"""


def rows(settings: Settings, prefix: str = "") -> Iterator[str]:
    values = settings.model_dump(mode="json")
    for name, field in type(settings).model_fields.items():
        if isinstance(table := getattr(settings, name), Settings):
            yield from rows(table, f"{prefix}{name}.")
            continue
        value = values[name]
        text = "{}" if value == {} else "" if value is None else tomlkit.item(value).as_string()
        default = f"`{text}`" if text and name != "method" else ""
        yield f"| `{prefix}{name}` | {default} | {field.description.replace('|', '&#124;')} |"


def page() -> str:
    users, sections = defaultdict(list), defaultdict(list)
    for method in METHODS:
        for row in rows(parse_config({"method": method})):
            users[row].append(f"`{method}`")
    for row, methods in users.items():
        title = "Every method" if len(methods) == len(METHODS) else ", ".join(methods)
        sections[title].append(row)
    return OPENING + "".join(
        f"\n## {title}\n\n| Key | Default | Meaning |\n|---|---|---|\n" + "\n".join(own) + "\n"
        for title, own in sections.items()
    )


if __name__ == "__main__":
    PAGE.write_text(page())
