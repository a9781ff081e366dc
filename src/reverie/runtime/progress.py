"""Progress on standard error: one live line in a terminal, and plain lines anywhere else."""

import time
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column

_SECONDS_BETWEEN_LINES = 10


class ProgressBar:
    def __init__(self, enabled: bool) -> None:
        self._console = Console(
            stderr=True, quiet=not enabled, markup=False, highlight=False, emoji=False
        )
        self._live = enabled and self._console.is_interactive
        self._bar = Progress(
            BarColumn(10),
            TextColumn("{task.description}", markup=False, table_column=Column(ratio=1)),
            console=self._console,
            transient=True,
            expand=True,
            redirect_stdout=False,
            refresh_per_second=2,
        )
        self._task = self._bar.add_task("starting", total=None)
        self._printed_at = time.monotonic()

    def __enter__(self) -> Self:
        if self._live:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._bar.stop()

    def show(self, text: str, share_done: float | None, milestone: bool = False) -> None:
        """Without a terminal, this prints only at milestones and every few seconds."""
        if self._live:
            total = None if share_done is None else 1
            self._bar.update(self._task, description=text, completed=share_done or 0, total=total)
        elif milestone or time.monotonic() - self._printed_at >= _SECONDS_BETWEEN_LINES:
            self.say(text)

    def say(self, text: str) -> None:
        """Print a line that stays."""
        self._console.print(text, soft_wrap=True)
        self._printed_at = time.monotonic()


def clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"
