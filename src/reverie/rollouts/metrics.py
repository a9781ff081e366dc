"""Summing up what an environment reported about its episodes."""

import re
from collections.abc import Sequence
from typing import TypeVar

from reverie.envs.vector.info_totals import InfoSummary
from reverie.rollouts.spec import RolloutResult

V = TypeVar("V")


def averaged(reports: list[dict[str, float]]) -> dict[str, float]:
    """A flag that an episode did not raise counts as false. A missing number is left out."""
    averages = {}
    for name in sorted({name for report in reports for name in report}):
        values = [report[name] for report in reports if name in report]
        is_flag = all(isinstance(value, bool) for value in values)
        averages[name] = sum(values) / len(reports if is_flag else values)
    return averages


def averaged_info(episodes: Sequence[InfoSummary]) -> InfoSummary:
    """An episode that never reported a name counts as 0 in its sum, and in all of a flag's."""
    found: InfoSummary = {}
    for name in sorted({name for info in episodes for name in info}):
        reports = [info[name] for info in episodes if name in info]
        is_flag = all(isinstance(report["max"], bool) for report in reports)
        found[name] = {
            key: sum(report[key] for report in reports)
            / len(episodes if is_flag or key == "sum" else reports)
            for key in reports[0]
        }
    return found


def info_metrics(purpose: str, *played: RolloutResult) -> dict[str, float]:
    """Entries for a row of metrics.jsonl, under names such as train/cost/sum."""
    plain, _ = with_bars(averaged_info([info for result in played for info in result.info]))
    return {
        f"{purpose}/{name}/{key}": value for name in plain for key, value in plain[name].items()
    }


def with_bars(metrics: dict[str, V]) -> tuple[dict[str, V], dict[str, dict[int, V]]]:
    """The plain metrics, and the histograms whose bars are named NAME/0, NAME/1 and so on."""
    plain, bars = {}, dict[str, dict[int, V]]()
    for name, value in metrics.items():
        if bar := re.fullmatch(r"(.+)/([0-9]{1,4})", name):
            bars.setdefault(bar[1], {})[int(bar[2])] = value
        else:
            plain[name] = value
    return plain, bars
