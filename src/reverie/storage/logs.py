"""The files that grow as a run goes on. A checkpoint notes their lengths, and resume cuts back."""

import csv
import io
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from reverie.errors import InputError

Row = Mapping[str, Any]
Lengths = dict[str, int]  # in bytes, by the file's name

_METRICS = "metrics.jsonl"
_TABLES = ("candidates", "generations", "lineage", "tests")


class Logs:
    def __init__(self, folder: Path) -> None:
        self._folder, self.metrics = folder, folder / _METRICS

    def append(self, metrics: Row, tables: Mapping[str, Sequence[Row]]) -> Lengths:
        """Add an iteration's rows. Returns the new lengths of the files that grew."""
        with self.metrics.open("ab") as file:
            file.write(json.dumps(metrics, allow_nan=False).encode() + b"\n")
            lengths = {_METRICS: file.tell()}
        for name in filter(tables.get, _TABLES):
            with (self._folder / f"{name}.csv").open("ab") as file:
                writer = csv.writer(text := io.StringIO(), lineterminator="\n")
                if not file.tell():
                    writer.writerow(["iteration", *tables[name][0]])
                writer.writerows([metrics["iteration"], *row.values()] for row in tables[name])
                file.write(text.getvalue().encode())
                lengths[f"{name}.csv"] = file.tell()
        return lengths

    def read_metrics(self) -> list[dict[str, Any]]:
        """Every complete row, so that this is safe during a run."""
        return [json.loads(line) for line in self.metrics.read_bytes().split(b"\n")[:-1]]

    def cut(self, lengths: Lengths) -> None:
        """Drop whatever follows these lengths, and make the rest durable."""
        for name, length in lengths.items():
            path = self._folder / name
            if not path.is_file() or path.stat().st_size < length:
                raise InputError(
                    f"{path} is shorter than the checkpoint says. Restore it, or add --fresh to "
                    "move this run aside and start again."
                )
        for name in {f"{table}.csv" for table in _TABLES} - lengths.keys():
            (self._folder / name).unlink(missing_ok=True)
        for name, length in ({_METRICS: 0} | lengths).items():
            with (self._folder / name).open("ab") as file:
                file.truncate(length)
                os.fsync(file.fileno())
