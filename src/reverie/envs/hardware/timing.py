"""The period at which hardware is stepped, and the steps that come late."""

import array
import time
from typing import NamedTuple

import numpy as np

from reverie.core.arrays import Array

_MEASURED = 10  # steps, after which the period is settled
_LEAST_WAIT = 5e-4  # seconds in a step, without which a device keeps no clock
_QUICK = 0.25  # the most of an interval that acting may take, if that is to show the period
LATE = 1.5  # periods from one step to the next


class Lateness(NamedTuple):
    period: float
    steps: int
    late: int
    worst: float  # seconds beyond the period

    def __str__(self) -> str:
        return (
            f"{self.late:,} of {self.steps:,} steps ({self.late / self.steps:.2%}) were more than "
            f"half a period late. The period is {milliseconds(self.period)}, and the worst step "
            f"was {milliseconds(self.worst)} late."
        )


def milliseconds(seconds: float) -> str:
    return f"{float(f'{1000 * seconds:.3g}'):,g} ms"


def lateness(intervals: Array, period: float | None) -> Lateness | None:
    if not (period and len(intervals)):
        return None
    late = int((intervals > LATE * period).sum())
    return Lateness(period, len(intervals), late, max(float(intervals.max()) - period, 0))


class Timing:
    """The time from each observation to the next, within episodes."""

    def __init__(self, given: float | None, declared: float | None) -> None:
        """A `given` period holds, and 0 stands for none. A `declared` one is only a guess."""
        self._given, self._declared = given, declared
        self.expected: float | None = None  # the period that training measured
        self.intervals = array.array("d")
        self._observed = self._called = self._processor = 0.0
        self._in_steps: list[float] = []
        self._busy = 0.0  # of that time, on a processor

    def begin_call(self) -> None:
        self._called, self._processor = time.perf_counter(), time.thread_time()

    def end_call(self, is_step: bool) -> None:
        now = time.perf_counter()
        if is_step:
            if len(self._in_steps) < _MEASURED:
                self._in_steps.append(now - self._called)
                self._busy += time.thread_time() - self._processor
            self.intervals.append(now - self._observed)
        self._observed = now

    @property
    def is_measured(self) -> bool:
        return len(self.intervals) >= _MEASURED

    @property
    def period(self) -> float | None:
        """Seconds, or None if the device waits for its caller, as a simulator does."""
        if self._given is not None:
            return self._given or None
        if not self.is_measured:
            return self.expected or self._declared
        interval, in_step = np.median([self.intervals[:_MEASURED], self._in_steps], axis=1).tolist()
        waits = in_step > _LEAST_WAIT and self._busy < sum(self._in_steps) / 2
        if waits and interval - in_step < _QUICK * interval:
            return float(f"{interval:.2g}")
        behind = self._declared and (waits or interval > self._declared)
        return self.expected or (self._declared if behind else interval if waits else None)

    def lateness(self) -> Lateness | None:
        return lateness(np.array(self.intervals[:]), self.period)
