"""Where logs are, and how to read those that are tables."""

import re
from typing import Literal, NamedTuple

from reverie.settings import Number, Series, Settings


class ColumnSettings(Settings):
    """The columns of CSV logs. Names match in any letter case, and * stands for any text."""

    observations: Series[str] = ()
    """Those of the observation, in order. Empty: obs*."""
    actions: Series[str] = ()
    """Those of the action, in order. Empty: action*."""
    reward: str | None = None
    """That of the reward. Unset: reward, if there is one."""
    terminated: str | None = None
    """That which says whether the row's action ended the episode. Unset: terminated, if any."""
    episode: str | None = None
    """That which changes when a new episode begins. Unset: episode, if there is one."""
    action_low: Series[Number] = ()
    """The lowest action: one value, or one for each column. Empty: the lowest in the logs."""
    action_high: Series[Number] = ()
    """The highest action. Empty: the highest in the logs."""
    discrete: bool = False
    """The actions are choices, from the lowest to the highest."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. Unset: as the first rows show."""


class LogSource(NamedTuple):
    place: str
    columns: ColumnSettings = ColumnSettings()


def is_minari_id(text: str) -> bool:
    return bool(re.fullmatch(r"([-\w]+/)*[-\w]+-v\d+", text))
