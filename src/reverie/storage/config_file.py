"""A run's `config.toml`. A comment on its first line gives the version of its format."""

import re
import tomllib
from pathlib import Path
from typing import Any

from reverie.storage import files, versions
from reverie.storage.formats import Unreadable

_STAMP = "# {format} {version}\n"


def write(path: Path, text: str) -> None:
    files.write_atomically(path, (_STAMP.format(**versions.CONFIG.stamp()) + text).encode())


def parse(text: str, path: Path) -> dict[str, Any]:
    """Return the tables in the text of the file at `path`, upgraded to the present format."""
    tables, stamp = tomllib.loads(text), re.match(r"# reverie-config ([0-9]{1,9})\n", text)
    header = versions.CONFIG.stamp() | {"version": int(stamp[1]) if stamp else 1}
    version = versions.CONFIG.check(header, path)
    try:
        return dict(versions.CONFIG.upgraded(tables, version, path))
    except files.MALFORMED as error:
        raise Unreadable(f"{path} is damaged ({type(error).__name__}: {error}).") from None
