"""Making several logs agree: on the order of their columns, their actions and their endings."""

import numpy as np
from gymnasium.spaces import Box

from reverie.core.arrays import AnySpace, Array
from reverie.core.errors import InputError
from reverie.data.logs import roles
from reverie.data.logs.log import Log, space_between
from reverie.data.logs.settings import ColumnSettings


def harmonise(logs: dict[str, Log], settings: ColumnSettings) -> dict[str, Log]:
    first = next(iter(logs.values()))
    for log in logs.values():
        if _spaces_of(log) != _spaces_of(first):
            odd = set(_keys(log, "observations")) ^ set(_keys(first, "observations"))
            shown = odd and _is_named(log, first)
            more = f" Only one has the column {min(odd)!r}." if shown else ""
            raise InputError(
                f"{log.source} has {_spaces_of(log)}, "
                f"but {first.source} has {_spaces_of(first)}.{more}"
            )
    named = next((log for log in logs.values() if _is_named(log)), first)
    logs = {name: _in_order_of(log, named) for name, log in logs.items()}
    space = _action_space([*logs.values()], settings)
    return _with_time_limit({name: log._replace(action_space=space) for name, log in logs.items()})


def extremes(log: Log) -> Array:
    """The log's lowest and highest actions, as (2, actions)."""
    taken = log.actions[log.acted]
    return np.array([taken.min(axis=0), taken.max(axis=0)], float)


def _spaces_of(log: Log) -> str:
    shape = log.observed.shape
    flat = shape and len(shape) == 1
    seen = f"{shape[0]} observed numbers" if shape and flat else f"observations in {log.observed}"
    return f"{seen} and {log.actions.shape[1]} for an action"


def _keys(log: Log, role: str) -> list[str]:
    return [roles.key(name) for name in log.origin.columns[role]]


def _is_named(*logs: Log) -> bool:
    """Whether their columns have names, unlike those of the arrays `observations` and `actions`."""
    return all(
        {roles.array_of(name) for name in _keys(log, "observations")} != {"observations"}
        for log in logs
    )


def _in_order_of(log: Log, first: Log) -> Log:
    if log is first or not _is_named(log, first):
        return log
    for role in "observations", "actions":
        ours, theirs = _keys(log, role), _keys(first, role)
        if odd := sorted({*ours} ^ {*theirs}):
            raise InputError(
                f"{log.source}: only one of it and {first.source} has the column {odd[0]!r}."
            )
        if ours != theirs:
            log = log._replace(**{role: getattr(log, role)[:, [*map(ours.index, theirs)]]})
            log = log.with_origin(columns={**log.origin.columns, role: first.origin.columns[role]})
    return log


def _action_space(logs: list[Log], settings: ColumnSettings) -> AnySpace:
    """The space that the settings give, or else that logs state, or else that the actions span."""
    stating = [log for log in logs if log.origin.states_bounds]
    for log in stating:
        if log.action_space != stating[0].action_space:
            raise InputError(
                f"{log.source} has actions in {log.action_space}, but {stating[0].source} has "
                f"them in {stating[0].action_space}."
            )
    stated = stating[0].action_space if stating else None
    overridden = settings.action_low or settings.action_high or settings.discrete
    if stated is not None and not overridden:
        return stated
    seen = np.array([extremes(log) for log in logs])
    low, high = seen[:, 0].min(axis=0), seen[:, 1].max(axis=0)
    if isinstance(stated, Box) and stated.is_bounded():
        low, high = stated.low.ravel(), stated.high.ravel()
    if not {len(settings.action_low), len(settings.action_high)} <= {0, 1, len(low)}:
        raise InputError(f"columns.action_low and columns.action_high need 1 or {len(low)} values.")
    low = np.broadcast_to(settings.action_low or low, len(low)).astype(float)
    high = np.broadcast_to(settings.action_high or high, len(high)).astype(float)
    if (low > high).any():
        raise InputError(
            f"The lowest action, {low.tolist()}, is above the highest, {high.tolist()}."
        )
    return space_between(low, high, settings.discrete or not isinstance(stated, Box | None))


def _with_time_limit(logs: dict[str, Log]) -> dict[str, Log]:
    """Where `done` is the only flag, take the greatest length for a time limit if it recurs."""
    lengths = {
        name: np.repeat(log.lengths, log.lengths) * log.terminated
        for name, log in logs.items()
        if log.terminated is not None and not {"terminated", "truncated"} & {*log.origin.columns}
    }
    if not lengths:
        return logs
    limit = max(int(logs[name].lengths.max()) for name in lengths)
    if sum((length == limit).sum() for length in lengths.values()) < 2:
        return logs
    note = f"an episode that is done after {limit - 1:,} steps is taken to have met a time limit"
    return logs | {
        name: logs[name]._replace(terminated=(length > 0) & (length < limit)).with_note(note)
        for name, length in lengths.items()
    }
