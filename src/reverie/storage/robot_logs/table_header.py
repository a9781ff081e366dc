"""Finding a table's header, and the columns that a log needs in it."""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from reverie.errors import InputError
from reverie.storage import files
from reverie.storage.robot_logs.settings import ColumnSettings

_DELIMITERS = ",;\t|"
_MOST_TITLE_ROWS, _MOST_CHARACTERS = 100, 2**22
_USUAL = {"observations": "obs*", "actions": "action*"}
_OPTIONAL = "reward", "terminated", "episode"
_DOUBTFUL = re.compile(r"(?<![a-z])(next|prev|previous|low|high|mask)(?![a-z])")


class _NoHeader(InputError):
    """No row has the columns of a log."""


class Header(NamedTuple):
    delimiter: str
    row: int  # counted from 1, as in a spreadsheet
    lines: int  # of the text, up to its end
    names: list[str]
    columns: dict[str, list[int]]  # by the keys of `ColumnSettings`

    def keys(self, part: str) -> list[str]:
        return [_key(self.names[at]) for at in self.columns[part]]


def find(text: str, settings: ColumnSettings) -> Header:
    """The first row that names both an observation and an action. Those above it are a title."""
    wanted = {part: getattr(settings, part) or (usual,) for part, usual in _USUAL.items()}
    rows = []
    for delimiter in _DELIMITERS:
        reader = csv.reader(io.StringIO(text[:_MOST_CHARACTERS]), delimiter=delimiter)
        with contextlib.suppress(csv.Error):
            for row, cells in enumerate(itertools.islice(reader, _MOST_TITLE_ROWS), 1):
                names = [cell.strip() for cell in cells]
                rows.append(Header(delimiter, row, reader.line_num, names, {}))
    fitting = [
        own
        for own in rows
        if all(any(_matches(name, own.names) for name in names) for names in wanted.values())
        and len(own.names) > 1
    ]
    if not fitting:
        widest = max(rows, key=lambda own: (sum(map(bool, own.names)), -own.row), default=None)
        raise _NoHeader(
            "no row names both the observation's columns ({}) and the action's ({}). {}Name them "
            "with columns.observations and columns.actions.".format(
                *(", ".join(names) for names in wanted.values()),
                f"Row {widest.row} has: {', '.join(widest.names)[:300]}. " if widest else "",
            )
        )
    header = min(fitting, key=lambda own: (own.row, -len(own.names)))
    try:
        return header._replace(columns=_columns(header.names, settings))
    except InputError as error:
        raise InputError(f"in row {header.row}, {error}") from None


def has_usual_header(path: Path) -> bool:
    try:
        text = files.read_text(path)
    except InputError:
        return False
    try:
        find(text, ColumnSettings())
    except InputError as error:
        return not isinstance(error, _NoHeader)
    return True


def _key(name: str) -> str:
    return re.sub(r"[\s_]+", "_", name.strip().casefold())


def _matches(pattern: str, names: Sequence[str]) -> list[int]:
    """Names that differ only in their numbers come in the order of those."""
    wanted = ".*".join(map(re.escape, _key(pattern).split("*")))
    found = [at for at, name in enumerate(names) if name and re.fullmatch(wanted, _key(name))]
    if len({re.sub(r"\d+", "#", _key(names[at])) for at in found}) == 1:
        found.sort(key=lambda at: [int(number) for number in re.findall(r"\d+", names[at])])
    return found


def _columns(names: list[str], settings: ColumnSettings) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    for part in (*_USUAL, *_OPTIONAL):
        given = getattr(settings, part)
        if given:
            found[part] = []
            for pattern in [given] if isinstance(given, str) else given:
                if not (own := _matches(pattern, names)):
                    raise InputError(f"no column is {pattern!r}, which columns.{part} names.")
                found[part] += own
        elif part in _USUAL:
            found[part] = _matches(_USUAL[part], names)
            for at in found[part]:
                if _DOUBTFUL.search(_key(names[at])):
                    raise InputError(
                        f"it is unclear whether the column {names[at]!r} is one of the {part}. "
                        f"Name those with columns.{part}."
                    )
        else:
            found[part] = _matches(part, names) + _matches(f"{part}s", names)
        if part in _OPTIONAL and len(found[part]) > 1:
            first, second = (f"{names[at]!r} (column {at + 1})" for at in found[part][:2])
            raise InputError(
                f"both {first} and {second} could be the {part}. Remove one, or name it with "
                f"columns.{part}."
            )
    used: dict[str, tuple[str, int]] = {}
    for part, own in found.items():
        for at in own:
            if (key := _key(names[at])) in used:
                earlier, place = used[key]
                raise InputError(
                    f"the column {names[at]!r} is named by columns.{earlier} and columns.{part}."
                    if place == at
                    else f"columns {place + 1} and {at + 1} are both {names[at]!r}. Rename one."
                )
            used[key] = part, at
    return found
