"""The sum, mean, maximum and last value of each number in an episode's `info`."""

from collections.abc import Hashable, Mapping

InfoSummary = dict[str, dict[str, float]]
"""The `sum`, `mean`, `max` and `last` of each number. For a flag, the last two are bools."""


class InfoTotals:
    """A number counts in the steps that report it. A flag is false in those that do not.

    In a team, all the agents' steps count, and `last` is the mean of their last numbers, or whether
    any of them raised the flag.
    """

    def __init__(self, steps: int = 0) -> None:
        """`steps` is the number of earlier steps, which reported nothing."""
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
            totals = self._values.get(name) or self._values.setdefault(name, [0.0, 0, value])
            totals[0] += value
            totals[1] += 1
            if value > totals[2]:
                totals[2] = value

    def summary(self) -> InfoSummary:
        found = {}
        for name, (total, count, highest) in self._values.items():
            lasts = [seen[name] for seen in self._last_seen.values() if name in seen]
            last = sum(lasts) / len(lasts)
            if isinstance(highest, bool):
                count, last = self._steps, any(seen.get(name) for seen in self.newest.values())
            found[name] = {"sum": total, "mean": total / count, "max": highest, "last": last}
        return found
