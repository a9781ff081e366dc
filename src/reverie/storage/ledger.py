"""The real steps that a run has taken, and what it need not spend any on again.

Checkpoints cannot hold these: a run that goes back to one does not get its steps back.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel, JsonValue, NonNegativeInt, PositiveFloat

from reverie.runtime import step_count
from reverie.storage import files, versions


class LedgerEntries(BaseModel):
    real_steps: NonNegativeInt = 0
    first_look: JsonValue = None
    period: PositiveFloat | None = None  # of its hardware, as measured
    closed_at: tuple[int, int | None] | None = None  # the iteration and `steps` of the last finish


class Ledger:
    def __init__(self, folder: Path) -> None:
        self._path, self._tally = folder / "steps.json", folder / ".reverie-tally"

    def read(self) -> LedgerEntries:
        """A missing or damaged ledger reads as blank."""
        entries = files.read_json(self._path, self._parse) or LedgerEntries()
        entries.real_steps = max(entries.real_steps, step_count.left_in(self._tally))
        return entries

    def _parse(self, content: object) -> LedgerEntries:
        return LedgerEntries.model_validate(versions.LEDGER.read(content, self._path))

    def note(self, **changes: object) -> None:
        content = self.read().model_dump() | changes | versions.LEDGER.stamp()
        files.write_atomically(self._path, json.dumps(content, indent=1, sort_keys=True).encode())

    @contextmanager
    def counting(self, start: int) -> Iterator[None]:
        """Count steps for this run: inside the block, `step_count.total` is the run's total."""
        self.note(real_steps=start)
        try:
            with step_count.counting_at(step_count.new_tally(self._tally, start)):
                yield
        finally:
            self.note()
            self._tally.unlink(missing_ok=True)
