"""The sum, mean, maximum and last value of each number in an episode's `info`."""

from collections.abc import Hashable, Mapping

Info = dict[str, dict[str, float]]
"""For each number: its `sum`, `mean`, `max` and `last`. Those two are bools for a flag."""


class InfoTotals:
    """A number counts in the steps that report it. A flag is false in those that do not.

    In a team, all the agents' steps count, and `last` is the mean of their last numbers, or whether
    any of them raised the flag.
    """

    def __init__(self, steps: int = 0) -> None:
        """After this many steps that reported nothing."""
        self._steps = steps
        self._values: dict[str, list[float]] = {}  # sum, count and maximum
        self._last_seen: dict[Hashable, dict[str, float]] = {}
        self.newest: dict[Hashable, Mapping[str, float]] = {}

    def add(self, numbers: Mapping[str, float], agent: Hashable = None) -> None:
        self._steps += 1
        self.newest[agent] = numbers
        if numbers:
            self._last_seen.setdefault(agent, {}).update(numbers)
        for name, value in numbers.items():
            own = self._values.get(name) or self._values.setdefault(name, [0.0, 0, value])
            own[0] += value
            own[1] += 1
            if value > own[2]:
                own[2] = value

    def summary(self) -> Info:
        found = {}
        for name, (total, count, highest) in self._values.items():
            lasts = [own[name] for own in self._last_seen.values() if name in own]
            last = sum(lasts) / len(lasts)
            if isinstance(highest, bool):
                count, last = self._steps, any(own.get(name) for own in self.newest.values())
            found[name] = {"sum": total, "mean": total / count, "max": highest, "last": last}
        return found
