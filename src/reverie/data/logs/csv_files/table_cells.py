"""A CSV file's cells as numbers and dates. Anything else is refused, by its row and column."""

import csv
import io
import logging
import re
import statistics
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from reverie.core.arrays import Array
from reverie.core.errors import InputError
from reverie.data.logs import recorded_csv, roles
from reverie.data.logs.csv_files import table_header
from reverie.data.logs.log import require_room
from reverie.data.logs.settings import ColumnSettings
from reverie.data.logs.table import Table
from reverie.storage import files

_SAMPLE = 2000  # rows that show the decimal mark, and how numbers are written
_TRUTHS = {"true": 1, "false": 0, "yes": 1, "no": 0, "t": 1, "f": 0, "y": 1, "n": 0}
_NOTHING = "", "nan", "none"
_SUMMARIES = {"total", "totals", "grand total", "sum", "mean", "average"}
_COPIES = 4  # of the text, while it is parsed
_PRECISE = 8  # characters of a number, after which no cut matters

logger = logging.getLogger(__name__)


class CSVTable(Table):
    def __init__(self, path: Path, settings: ColumnSettings) -> None:
        require_room(0, 0, _COPIES * path.stat().st_size)
        text = files.read_text(path)
        self._header = header = table_header.find(text, settings)
        body = "".join(text.split("\n", header.lines)[header.lines :])
        self.spaces = None if settings.observations or settings.actions else self._stated(body)
        settings = recorded_csv.naming(settings, self.spaces) if self.spaces else settings
        try:
            self.names, self.roles = header.names, roles.assign(header.names, settings)
        except InputError as error:
            raise InputError(f"in row {header.row}, {error}") from None
        rows = text.count("\n")
        require_room(rows, rows * sum(map(len, self.roles.values())), _COPIES * len(text))
        if self._may_be_cut(body):
            logger.warning("%s: line %d is left out, as it seems to be cut short.", path, rows + 1)
            body = body.rpartition("\n")[0]
        content = body.encode()
        self._decimal = settings.decimal or self._decimal_mark(content)
        labels = dict.fromkeys(self.roles["episode"], str)
        frame = self._parsed(content, decimal=self._decimal, dtype=labels)
        self._frame = frame[frame.notna().any(axis=1)]
        self.row_numbers = self._frame.index.to_numpy() + header.row + 1
        if '"' in body:
            self._require_no_rows_in_cells()
        if len(bad := np.flatnonzero(self._frame[len(header.names)].notna())):
            raise self._too_long(self.row_numbers[bad[0]])
        self._require_no_summary()

    def _stated(self, body: str) -> recorded_csv.Spaces | None:
        try:
            [row] = csv.reader([body.partition("\n")[0]], delimiter=self._header.delimiter)
        except csv.Error:
            return None  # the parser will name the row
        return recorded_csv.stated(self._header.names, row)

    def _may_be_cut(self, body: str) -> bool:
        """Whether the last line lacks its line end, and looks shorter than those before it."""
        *before, last = body.rsplit("\n", _SAMPLE)[-_SAMPLE:]
        if not (before and last.strip()):
            return False
        try:
            *rows, cells = csv.reader([*before, last], delimiter=self._header.delimiter)
        except csv.Error:
            return False  # the parser will name the row
        rows, place = [row for row in rows if row], len(cells) - 1
        if len(cells) < min(map(len, rows), default=0):
            return True
        earlier = [row[place].strip(" -") for row in rows if any(row[place : place + 1])]
        cell = cells[place].strip(" -")
        if not earlier or cell in earlier or all(place not in used for used in self.roles.values()):
            return False
        if not cell:
            return len(earlier) == len(rows)
        if any(all(mark in text for text in earlier) and mark not in cell for mark in ".,"):
            return True
        exponents = any(re.search(r"\d[eE]", text) for text in earlier[-20:])
        usual = statistics.median_low(map(len, earlier))
        return len(cell) < (usual if exponents else min(usual, _PRECISE))

    def _require_no_rows_in_cells(self) -> None:
        delimiter = re.escape(self._header.delimiter)
        for place, cells in self._frame.select_dtypes(exclude=["number", "bool"]).items():
            long = cells[cells.astype(str).str.contains("\n", na=False)].astype(str)
            if len(bad := long.index[long.str.count(delimiter) >= len(self.names) - 1]):
                raise self.refuse(
                    self._frame.index.get_loc(bad[0]),
                    min(place, len(self.names) - 1),
                    'has a quote (") that takes in the rows below. Remove it.',
                )

    def _require_no_summary(self) -> None:
        """Refuse a last row of totals, such as a spreadsheet adds."""
        if len(self._frame) < 4:
            return
        labels = {str(cell).strip(" :").lower() for cell in self._frame.iloc[-1]}
        seen = self.numbers("observations")
        is_sum = np.allclose(seen[-1], seen[:-1].sum(axis=0), rtol=1e-5, atol=0)
        if (is_sum and (seen[-1] % 1).any()) or labels & _SUMMARIES:
            raise InputError(f"row {self.row_numbers[-1]} sums up the others. Remove it.")

    def _too_long(self, row: int) -> InputError:
        return InputError(
            f"row {row} has more cells than the header's {len(self.names)}. If "
            f"{self._header.delimiter!r} also occurs inside cells, quote those."
        )

    def _parsed(self, content: bytes, **options: Any) -> pd.DataFrame:
        """Parse with one column more than the header has, to catch cells beyond it."""
        header = self._header
        try:
            with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
                frame = pd.read_csv(
                    io.BytesIO(content),
                    sep=header.delimiter,
                    names=range(len(header.names) + 1),
                    skip_blank_lines=False,
                    skipinitialspace=True,
                    keep_default_na=False,
                    na_values=["", "nan", "NaN"],
                    **options,
                )
        except pd.errors.ParserError as error:
            if long := re.search(r"fields in line (\d+)", str(error)):
                raise self._too_long(int(long[1]) + header.row) from None
            if quote := re.search(r"inside string starting at row (\d+)", str(error)):
                row = int(quote[1]) + header.row + 1
                raise InputError(f'row {row} has a quote (") that is never closed.') from None
            raise InputError(f"below row {header.row}, it is not a table: {error}") from None
        if not isinstance(frame.index, pd.RangeIndex):  # pandas made an index of the first cells
            raise self._too_long(header.row + 1)
        return frame

    def _decimal_mark(self, content: bytes) -> str:
        sample = self._parsed(content, nrows=_SAMPLE, dtype=str)
        used = sample[self.roles["observations"] + self.roles["actions"] + self.roles["reward"]]
        cells = used.stack().dropna().str.strip()
        points, commas = (cells[cells.str.fullmatch(rf"[-+]?\d*[{mark}]\d+\S*")] for mark in ".,")
        mark, marked = (",", commas) if len(commas) > len(points) else (".", points)
        grouped = marked.str.fullmatch(rf"[-+]?[1-9]\d?\d?[{mark}]\d\d\d")
        if len(marked) and grouped.all() and (mark == "," or self._header.delimiter == ";"):
            row, place = marked.index[0]
            raise InputError(
                f"row {row + self._header.row + 1}, column {self.names[place]!r} has "
                f"{marked.iloc[0]!r}, in which {mark!r} could mark decimals or thousands. If it "
                f'marks decimals, set columns.decimal = "{mark}". If not, save the numbers '
                "without it."
            )
        return mark

    def labels(self, place: int) -> Array:
        codes = pd.factorize(self._frame[place].str.strip())[0]
        if len(bad := np.flatnonzero(codes < 0)):
            raise self.refuse(bad[0], place, "is empty.")
        return codes

    def dates(self, place: int) -> Array | None:
        cells = self._frame[place]
        if cells.dtype.kind in "biuf":
            return None
        texts = cells.dropna().astype(str).str.strip()
        if not re.search(r"\d[-/:]\w|\d\.\d+\.\d|[a-zA-Z]{3} \d", "".join(texts[:1])):
            return None
        if re.fullmatch(r"(\d+ days? )?\d+:\d\d:[\d.,]+", texts.iloc[0]):
            tried = [pd.to_timedelta(texts.str.replace(",", "."), errors="coerce")]
        else:
            ways: list[dict[str, Any]] = [{"format": "ISO8601"}, {}, {"dayfirst": True}]
            with warnings.catch_warnings(action="ignore"):
                tried = [pd.to_datetime(texts, errors="coerce", utc=True, **way) for way in ways]
        # Of the orders of day and month that fit, the right one keeps the rows closest together.
        found = min(tried, key=lambda times: (times.isna().sum(), times.diff().abs().sum()))
        if len(bad := texts.index[found.isna()]):
            what = f"has {texts[bad[0]][:40]!r}, which is not a time. Correct it, or set "
            raise self.refuse(cells.index.get_loc(bad[0]), place, what + 'columns.time = "".')
        return (found - found.min()).dt.total_seconds().reindex(cells.index).to_numpy(float)

    def column(self, place: int, truths: bool = False) -> Array:
        cells = self._frame[place]
        if cells.dtype.kind in "biuf":
            return cells.to_numpy(float)
        written = cells.map(lambda cell: isinstance(cell, str)).to_numpy(bool)
        texts = cells[written].astype(str).str.strip().str.lower().str.replace("\u2212", "-")
        texts = texts.str.replace(r"^\[\s*(\S+?)\s*\]$", r"\1", regex=True)  # an array of one
        if self._decimal == ",":
            texts = texts.str.translate(str.maketrans(".,", ",."))
        words = {word: value for word, value in _TRUTHS.items() if truths or len(word) > 3}
        values = pd.to_numeric(texts, errors="coerce").fillna(texts.map(words))
        if len(bad := np.flatnonzero(values.isna() & ~texts.isin(_NOTHING))):
            row, text = np.flatnonzero(written)[bad[0]], texts.iloc[bad[0]]
            hint = f" The decimal mark here is {self._decimal!r}." if "," in text else ""
            hint = " Give each number a column of its own." if text.startswith("[") else hint
            what = f"has {cells.iloc[row][:40]!r}, which is not a number.{hint}"
            raise self.refuse(row, place, what)
        found = np.empty(len(cells))
        found[written], found[~written] = values, cells[~written].to_numpy(float, na_value=np.nan)
        return found
