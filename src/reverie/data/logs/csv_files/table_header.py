"""Finding a CSV file's delimiter and header."""

import contextlib
import csv
import io
import itertools
from pathlib import Path
from typing import NamedTuple

from reverie.core.errors import InputError
from reverie.data.logs import roles
from reverie.data.logs.settings import ColumnSettings
from reverie.storage import files

_DELIMITERS = ",;\t|"
_MOST_TITLE_ROWS, _MOST_CHARACTERS = 100, 2**22


class Header(NamedTuple):
    delimiter: str
    row: int  # counted from 1, as in a spreadsheet
    lines: int  # of the text, up to its end
    names: list[str]


def find(text: str, settings: ColumnSettings) -> Header:
    """The first row that names both an observation and an action. Those above it are a title."""
    rows = []
    for delimiter in _DELIMITERS:
        reader = csv.reader(io.StringIO(text[:_MOST_CHARACTERS]), delimiter=delimiter)
        with contextlib.suppress(csv.Error):
            for row, cells in enumerate(itertools.islice(reader, _MOST_TITLE_ROWS), 1):
                names = [cell.strip() for cell in cells]
                names[:1] = [name.lstrip("# ") for name in names[:1]]  # as numpy.savetxt writes it
                rows.append(Header(delimiter, row, reader.line_num, names))
    rows.sort(key=lambda header: (header.row, -len(header.names)))
    for header in rows:
        if len(header.names) > 1 and roles.is_header(header.names, settings):
            return header
    widest = max(rows, key=lambda header: (sum(map(bool, header.names)), -header.row), default=None)
    shown = f"Row {widest.row} has: {', '.join(widest.names)[:300]}. " if widest else ""
    raise InputError(
        f"no row names {roles.wanted(settings)}. {shown}Name them with columns.observations and "
        "columns.actions."
    )


def has_header(path: Path, settings: ColumnSettings) -> bool:
    try:
        find(files.read_text(path), settings)
    except InputError:
        return False
    return True
