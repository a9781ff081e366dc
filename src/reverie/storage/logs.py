"""The files that grow as a run goes on. A checkpoint notes their lengths, and resume cuts back."""

import codecs
import csv
import io
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from reverie.errors import InputError
from reverie.storage import events, files

Row = dict[str, Any]
Lengths = dict[str, int]  # in bytes, by the file's name

_METRICS = "metrics.jsonl"
_EVENTS = "events.out.tfevents.reverie"
TABLES = {name: f"{name}.csv" for name in ("candidates", "generations", "lineage", "tests")}
TABLES["episodes"] = "episodes.jsonl"  # its rows differ in their keys
NAMES = frozenset({_METRICS, _EVENTS, *TABLES.values()})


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
        """Every complete row, so that this is safe during a run."""
        lines = self.metrics.read_bytes().split(b"\n")[:-1]
        return [json.loads(line) for line in lines if line.strip()]

    def restore(self, lengths: Lengths, iteration: int) -> None:
        """`cut`, for files that another program may have saved since, with its own line ends."""
        rewritten = {}
        for name in sorted(lengths.keys() - {_EVENTS}):
            if (path := self._folder / name).is_file():
                content = path.read_bytes()
                plain = content.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
                kept = plain[: lengths[name]]
                if len(kept) < lengths[name]:
                    raise self._refusal(name, "is shorter than the checkpoint says")
                if kept[-1:] not in b"\n" or (name == _METRICS and kept.count(b"\n") != iteration):
                    raise self._refusal(name, "has been edited since the checkpoint")
                if plain != content:
                    rewritten[path] = plain
        for path, plain in rewritten.items():
            files.write_atomically(path, plain)
        self.cut(lengths)

    def _refusal(self, name: str, problem: str) -> InputError:
        return InputError(
            f"{self._folder / name} {problem}. Restore it, or add --fresh to move this run aside "
            "and start again."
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
