"""The caller's own function, which sees each new row of the metrics and may end the run."""

from collections.abc import Callable

import numpy as np

from reverie.runtime import step_count
from reverie.storage.logs import Row

Callback = Callable[[Row], object]


class CallbackError(Exception):
    """The callback's error, wrapped so that no code takes it for one of the run's own."""

    def __init__(self, error: Exception) -> None:
        self.error = error


def asks_to_stop(callback: Callback | None, row: Row) -> bool:
    """Whether it returns True. A lambda around `file.write` returns a number by accident."""
    try:
        with step_count.counting_at(None):  # what it plays is no part of the run
            answer = callback(dict(row)) if callback else None
    except Exception as error:
        raise CallbackError(error) from None
    return isinstance(answer, bool | np.bool_) and bool(answer)
