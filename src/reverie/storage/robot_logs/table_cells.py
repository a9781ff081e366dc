"""A table's cells as numbers. Anything else is refused, by its row and column."""

import io
import re
from typing import Any

import numpy as np
import pandas as pd

from reverie.arrays import Array
from reverie.errors import InputError
from reverie.storage.robot_logs.table_header import Header

_SAMPLE = 2000  # rows that show the decimal mark
_TRUTHS = {"true": 1, "false": 0, "yes": 1, "no": 0, "t": 1, "f": 0, "y": 1, "n": 0}
_NOTHING = "", "nan"
_SUMMARIES = {"total", "totals", "grand total", "sum", "mean", "average"}


class Cells:
    def __init__(self, text: str, header: Header, decimal: str | None) -> None:
        self._header = header
        body = text.split("\n", header.lines)[header.lines :]
        content = "".join(body).encode()
        self._decimal = decimal or self._mark(self._parsed(content, nrows=_SAMPLE, dtype=str))
        labels = dict.fromkeys(header.columns["episode"], str)
        frame = self._parsed(content, decimal=self._decimal, dtype=labels)
        self._frame = frame[frame.notna().any(axis=1)]
        self.row_numbers: Array = self._frame.index.to_numpy() + header.row + 1
        if len(bad := np.flatnonzero(self._frame[len(header.names)].notna())):
            raise self._too_long(self.row_numbers[bad[0]])

    def require_no_summary(self, observations: Array) -> None:
        """Of a last row that a spreadsheet has added."""
        if len(observations) < 4:
            return
        labels = {str(own).strip(" :").lower() for own in self._frame.iloc[-1]}
        last, sums = observations[-1], observations[:-1].sum(axis=0)
        is_sum = np.allclose(last, sums, rtol=1e-5, atol=0) and (last % 1).any()
        if is_sum or labels & _SUMMARIES:
            raise InputError(f"row {self.row_numbers[-1]} sums up the others. Remove it.")

    def _too_long(self, row: int) -> InputError:
        return InputError(
            f"row {row} has more cells than the header's {len(self._header.names)}. If "
            f"{self._header.delimiter!r} also occurs inside cells, quote those."
        )

    def _parsed(self, content: bytes, **options: Any) -> pd.DataFrame:
        """With one column more than the header, for cells beyond it."""
        header = self._header
        try:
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
            raise InputError(f"below row {header.row}, it is not a table: {error}") from None
        if not isinstance(frame.index, pd.RangeIndex):  # pandas made an index of the first cells
            raise self._too_long(header.row + 1)
        return frame

    def _mark(self, sample: pd.DataFrame) -> str:
        columns = self._header.columns
        used = sample[columns["observations"] + columns["actions"] + columns["reward"]]
        cells = used.stack().dropna().str.strip()
        points, commas = (cells[cells.str.fullmatch(rf"[-+]?\d*[{own}]\d+\S*")] for own in ".,")
        mark, marked = (",", commas) if len(commas) > len(points) else (".", points)
        grouped = marked.str.fullmatch(rf"[-+]?[1-9]\d?\d?[{mark}]\d\d\d")
        if len(marked) and grouped.all() and (mark == "," or self._header.delimiter == ";"):
            row, column = marked.index[0]
            raise InputError(
                f"row {row + self._header.row + 1}, column {self._header.names[column]!r} has "
                f"{marked.iloc[0]!r}, in which {mark!r} could mark decimals or thousands. If it "
                f'marks decimals, set columns.decimal = "{mark}". If not, save the numbers '
                "without it."
            )
        return mark

    def refuse(self, row: int, column: int, what: str) -> InputError:
        name = self._header.names[column]
        return InputError(f"row {self.row_numbers[row]}, column {name!r} {what}")

    def labels(self, column: int) -> Array:
        """A number for each different text."""
        codes = pd.factorize(self._frame[column].str.strip())[0]
        if len(bad := np.flatnonzero(codes < 0)):
            raise self.refuse(bad[0], column, "is empty.")
        return codes

    def numbers(self, columns: list[int], truths: bool = False) -> Array:
        """In doubles, with NaN for an empty cell. With `truths`, true is 1 and false is 0."""
        found = np.empty((len(self._frame), len(columns)))
        for place, column in enumerate(columns):
            cells = self._frame[column]
            numeric = cells.dtype.kind in "biuf"
            found[:, place] = cells if numeric else self._converted(cells, column, truths)
        if len(bad := np.argwhere(np.abs(found) > np.finfo(np.float32).max)):
            row, place = bad[0]
            raise self.refuse(row, columns[place], f"is {found[row, place]}, which is too large.")
        return found

    def _converted(self, cells: pd.Series, column: int, truths: bool) -> Array:
        """A column in which pandas met something other than a number."""
        written = cells.map(lambda own: isinstance(own, str)).to_numpy(bool)
        texts = cells[written].astype(str).str.strip().str.lower().str.replace("\u2212", "-")
        if self._decimal == ",":
            texts = texts.str.translate(str.maketrans(".,", ",."))
        words = {word: own for word, own in _TRUTHS.items() if truths or len(word) > 3}
        values = pd.to_numeric(texts, errors="coerce").fillna(texts.map(words))
        if len(bad := np.flatnonzero(values.isna() & ~texts.isin(_NOTHING))):
            row = np.flatnonzero(written)[bad[0]]
            mark = f" The decimal mark here is {self._decimal!r}." * ("," in texts.iloc[bad[0]])
            text = cells.iloc[row][:40]
            raise self.refuse(row, column, f"has {text!r}, which is not a number.{mark}")
        found = np.empty(len(cells))
        found[written], found[~written] = values, cells[~written].to_numpy(float, na_value=np.nan)
        return found
