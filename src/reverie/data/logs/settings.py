"""Where logs are, and how to read them."""

import re
from typing import Literal, NamedTuple

from reverie.core.settings import Count, Number, Positive, Series, Settings


class ColumnSettings(Settings):
    """How logs are read. Names of columns match in any letter case, and * stands for any text."""

    observations: Series[str] = ()
    """The columns of the observation, in order. Empty: obs*, or else state*."""
    actions: Series[str] = ()
    """The columns of the action, in order. Empty: action*."""
    next_observations: Series[str] = ()
    """The columns of the next observation. Empty: the observation's with "next", if any."""
    reward: str | None = None
    """The reward's column. Unset, like the next six: one with a usual name, if any. "": none."""
    terminated: str | None = None
    """The column that says whether the row's action ended the episode, time limits aside."""
    truncated: str | None = None
    """The column that says whether the episode was cut short after the row's action."""
    done: str | None = None
    """The column that says whether the episode was terminated or truncated."""
    episode: str | None = None
    """The column that changes when a new episode begins."""
    step: str | None = None
    """The column that counts the steps."""
    time: str | None = None
    """The column of the time, as a number or a date."""
    time_unit: Literal["days", "s", "ms", "us", "ns"] | None = None
    """The unit of the times. Unset: as the name or the size shows, or else seconds."""
    period: Positive | None = None
    """Seconds between decisions, to which logs with times are resampled. Unset: their longest."""
    resampled_reward: Literal["sum", "mean"] | None = None
    """How the rewards of a period's rows are joined. Unset: so that the logs agree, or else sum."""
    jumps: Literal["refuse", "cut", "keep"] = "refuse"
    """Jumps of the observation, where no column marks the episodes: resets to cut at, or real."""
    action_low: Series[Number] = ()
    """The lowest action: one value, or one for each column. Empty: the lowest in the logs."""
    action_high: Series[Number] = ()
    """The highest action. Empty: the highest in the logs."""
    clip_actions: bool = False
    """Clip actions to their bounds even if more than 40% lie beyond them."""
    discrete: bool = False
    """The actions are choices, from the lowest to the highest."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. Unset: as the first rows show."""
    max_episodes: Count | None = None
    """Use only this many episodes of each log, from the first. Unset: all."""


class LogSource(NamedTuple):
    place: str
    columns: ColumnSettings = ColumnSettings()


def is_minari_id(text: str) -> bool:
    return bool(re.fullmatch(r"([-\w]+/)*[-\w]+-v\d+", text))
