"""What was read, in two lines."""

from collections.abc import Iterable, Mapping

import numpy as np
from gymnasium.spaces import Box

from reverie.core.errors import plural
from reverie.data.logs import roles
from reverie.data.logs.log import Log
from reverie.data.logs.timing import duration

_ROLES = *roles.VECTORS, "reward", "terminated", "truncated", "done", "first", "episode", "step"
_MOST_NAMES = 12


def lines(logs: Mapping[str, Log]) -> list[str]:
    return [_columns([*logs.values()]), _steps([*logs.values()])] if logs else []


def _listed(names: Iterable[str]) -> str:
    shown = [
        name if name.isprintable() and name else repr(name)
        for name in dict.fromkeys(map(roles.array_of, names))
    ]
    if len(shown) > _MOST_NAMES:
        shown[_MOST_NAMES - 2 : -1] = [f"{len(shown) - _MOST_NAMES + 1} more"]
    return ", ".join(shown)


def _columns(logs: list[Log]) -> str:
    names = {
        role.replace("_", " "): _listed(
            name for log in logs for name in log.origin.columns.get(role, ())
        )
        for role in (*_ROLES, "time")
    }
    names["left out"] = _listed(name for log in logs for name in log.origin.left_out) or "nothing"
    source = logs[0].source if len(logs) == 1 else plural(len(logs), "log")
    return f"Read {source}. " + " ".join(
        f"{role.capitalize()}: {listed}." for role, listed in names.items() if listed
    )


def _steps(logs: list[Log]) -> str:
    origins, first = [log.origin for log in logs], logs[0]
    episodes = plural(sum(len(origin.returns) for origin in origins), "episode")
    if cuts := sum(origin.cuts for origin in origins):
        episodes += f" (cut at {plural(cuts, 'gap')})"
    ended = sum(int(log.terminated.sum()) for log in logs if log.terminated is not None)
    steps = plural(sum(int(log.acted.sum()) for log in logs), "step")
    period = f"a period of {duration(first.period)}" if first.period else "no period given"
    if shorter := sorted({period for origin in origins for period in origin.resampled_from}):
        period += f" (resampled from {_listed(map(duration, shorter))})"
    returns = [total for log in logs if log.rewards is not None for total in log.origin.returns]
    paid = f"a mean return of {np.mean(returns):.4g}" if returns else "no rewards"
    notes = [*dict.fromkeys(note for origin in origins for note in origin.notes)]
    if isinstance(first.action_space, Box) and not any((log.actions % 1).any() for log in logs):
        notes.append("the actions are whole numbers: without an --env, see columns.discrete")
    return (
        f"The logs have {episodes}, {steps}, {plural(ended, 'termination')}, {period}, and {paid}."
        + "".join(f" {note[0].upper()}{note[1:]}." for note in notes)
    )
