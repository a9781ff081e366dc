"""Summing up what an environment reported about its episodes."""

import re


def averaged(reports: list[dict[str, float]]) -> dict[str, float]:
    """A flag that an episode did not raise counts as false. A missing number is left out."""
    averages = {}
    for name in sorted({name for report in reports for name in report}):
        values = [report[name] for report in reports if name in report]
        is_flag = all(isinstance(value, bool) for value in values)
        averages[name] = sum(values) / len(reports if is_flag else values)
    return averages


def with_bars(metrics: dict[str, float]) -> tuple[dict[str, float], dict[str, dict[int, float]]]:
    """The plain metrics, and the histograms whose bars are named NAME/0, NAME/1 and so on."""
    plain, bars = {}, dict[str, dict[int, float]]()
    for name, value in metrics.items():
        if bar := re.fullmatch(r"(.+)/([0-9]{1,4})", name):
            bars.setdefault(bar[1], {})[int(bar[2])] = value
        else:
            plain[name] = value
    return plain, bars
