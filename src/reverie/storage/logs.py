"""The files that grow as a run goes on. A checkpoint notes their lengths, and resume cuts back."""

import codecs
import contextlib
import csv
import io
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from reverie.core.errors import InputError
from reverie.storage import events, files, migrations

Row = dict[str, Any]
Lengths = dict[str, int]  # in bytes, by the file's name

_METRICS = "metrics.jsonl"
_EVENTS = "events.out.tfevents.reverie"
_CSVS = "candidates", "coverage", "generations", "lineage", "tests"
TABLES = {name: f"{name}.csv" for name in _CSVS}
TABLES["episodes"] = "episodes.jsonl"  # its rows differ in their keys
NAMES = frozenset({_METRICS, _EVENTS, *TABLES.values()})
_ITERATION = re.compile(rb'(?:{"iteration": )?([0-9]+),.*\n|iteration,.*\n')  # a row, or a header


class Tested(BaseModel, allow_inf_nan=False):
    """The score in a row of `tests.csv`."""

    mean: float
    std: float
    episodes: int
    rating: float | None = None


class Logs:
    def __init__(self, folder: Path) -> None:
        self._folder, self.metrics = folder, folder / _METRICS

    def append(
        self,
        metrics: Row,
        tables: Mapping[str, Sequence[Row]],
        histograms: Mapping[str, events.Histogram],
    ) -> Lengths:
        """Add an iteration's rows. Returns the new lengths of the files that grew."""
        with self.metrics.open("ab") as file:
            file.write(json.dumps(metrics, allow_nan=False).encode() + b"\n")
            lengths = {_METRICS: file.tell()}
        with (self._folder / _EVENTS).open("ab") as file:
            file.write(events.record(metrics, histograms, first=not file.tell()))
            lengths[_EVENTS] = file.tell()
        return lengths | self.append_tables(metrics["iteration"], tables)

    def append_tables(self, iteration: int, tables: Mapping[str, Sequence[Row]]) -> Lengths:
        lengths = {}
        for table in filter(tables.get, TABLES):
            rows = [{"iteration": iteration, **row} for row in tables[table]]
            with (self._folder / (name := TABLES[table])).open("ab") as file:
                text = io.StringIO()
                if name.endswith(".csv"):
                    writer = csv.DictWriter(text, rows[0], lineterminator="\n")
                    if not file.tell():
                        writer.writeheader()
                    writer.writerows(rows)
                else:
                    text.writelines(json.dumps(row) + "\n" for row in rows)
                file.write(text.getvalue().encode())
                lengths[name] = file.tell()
        return lengths

    def read_metrics(self) -> list[Row]:
        """Read only the complete rows, so that this is safe during a run."""
        lines = self.metrics.read_bytes().split(b"\n")[:-1]
        return [migrations.metrics_row(json.loads(line)) for line in lines if line.strip()]

    def read_tests(self) -> dict[int, Tested]:
        """The newest score of each agent that has one, by its iteration."""
        path, found = self._folder / TABLES["tests"], {}
        text = path.read_text("utf-8-sig", "replace") if path.is_file() else ""
        with contextlib.suppress(csv.Error, KeyError, TypeError, ValueError, ValidationError):
            for row in csv.DictReader(text.split("\n")[:-1]):
                given = {key: value for key, value in row.items() if value}
                found[int(row["iteration"])] = Tested.model_validate(given)
        return found

    def restore(self, lengths: Lengths, iteration: int) -> Lengths:
        """Like `cut`, but keep the rows with which the run closed at that iteration.

        Returns the new lengths. Another program may have saved the files with other line ends.
        """
        rewritten, lengths = {}, dict(lengths)
        for name in sorted({*lengths, *TABLES.values()} - {_EVENTS}):
            if (path := self._folder / name).is_file():
                content = path.read_bytes()
                plain = content.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
                kept = plain[: (length := lengths.get(name, 0))]
                if len(kept) < length:
                    raise self._refusal(name, "is shorter than the checkpoint says")
                if kept[-1:] not in b"\n" or (name == _METRICS and kept.count(b"\n") != iteration):
                    raise self._refusal(name, "has been edited since the checkpoint")
                if name != _METRICS and (end := _end_of_rows(plain, length, iteration)):
                    lengths[name] = end
                if plain != content:
                    rewritten[path] = plain
        for path, plain in rewritten.items():
            files.write_atomically(path, plain)
        self.cut(lengths)
        return lengths

    def _refusal(self, name: str, problem: str) -> InputError:
        return InputError(
            f"{self._folder / name} {problem}. Nothing has been changed, and the run's agent still "
            "loads. Restore that file to continue the run, or choose another --out."
        )

    def cut(self, lengths: Lengths) -> None:
        """Drop whatever follows these lengths, and make the rest durable."""
        short = {
            name
            for name, length in lengths.items()
            if not (self._folder / name).is_file() or (self._folder / name).stat().st_size < length
        }
        if lost := short - {_EVENTS}:  # that one only repeats the others
            raise self._refusal(min(lost), "is shorter than the checkpoint says")
        lengths = {name: length for name, length in lengths.items() if name not in short}
        for name in {*TABLES.values(), _EVENTS} - lengths.keys():
            (self._folder / name).unlink(missing_ok=True)
        for name, length in ({_METRICS: 0} | lengths).items():
            with (self._folder / name).open("ab") as file:
                file.truncate(length)
                os.fsync(file.fileno())


def _end_of_rows(table: bytes, start: int, iteration: int) -> int:
    """The offset past the whole rows from `start` on, of this iteration or an earlier one."""
    end = place = start
    while (row := _ITERATION.match(table, place)) and int(row[1] or 0) <= iteration:
        place = row.end()
        end = place if row[1] else end
    return end
