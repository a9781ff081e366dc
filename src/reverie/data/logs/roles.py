"""What each column of a log holds, by its name."""

import re
from collections.abc import Sequence

from reverie.core.errors import InputError
from reverie.data.logs.settings import ColumnSettings

Roles = dict[str, list[int]]
"""The places of the columns, by the keys of `ColumnSettings`, and under "first"."""

VECTORS = "observations", "actions", "next_observations"
_NUMBER = "(_?(ids?|idx|index|number|num|no|nr))"
_UNIT = "(_?(in_)?([mun]?s|µs|secs?|(milli|micro|nano)?seconds|millis|micros|nanos|utc|iso))?"
_STEMS = {"observations": ("obs|observations?", "states?"), "actions": ("actions?", "acts?")}
_PREFIXES = {"observations": "obs", "actions": "action"}
# For each role, its usual names. A later pattern counts only if no column fits an earlier one.
_USUAL = {
    "reward": ("(next_|step_)?(rewards?|rews?)",),
    "terminated": ("(next_|is_)?(terminateds?|terminals?|terminations?|term)",),
    "truncated": ("(next_|is_|time_?limit_)?(truncateds?|truncations?|trunc|timed?_?outs?)",),
    "done": ("(next_|is_|episode_)?dones?|is_last|episode_ends?|end_of_episode",),
    "first": ("episode_starts?|is_first|new_episode",),
    "episode": (
        f"(episode|ep|trial|attempt|rollout|traj|trajectory|run|session)s?{_NUMBER}?|env{_NUMBER}",
    ),
    "time": (
        f"sim(ulation)?_?time{_UNIT}",
        f"(times?|elapsed(_time)?){_UNIT}|sec(ond)?s|millis|micros",
        f"((time_?)?stamps?|date_?time|unix_?time|ts){_UNIT}",
        f"t{_UNIT}",
        "date",
    ),
    "step": (
        f"(episode_|ep_)(step|timestep){_NUMBER}?",
        f"(step|time_?step|frame|tick)s?{_NUMBER}?",
    ),
}
_ROW_INDEX = "|index|unnamed_0"
_NEVER = "next|prev|previous|low|high|mask"
_NOT_ALONE = f"(time|time_?stamp|stamp|ts|date|count|step|seq|name|label|type){_UNIT}|{_NUMBER}"
_NOT_AN_ACTION = (
    "time|(time)?stamp|ms|at|source|probs?|logp|logprob|logits?|std|delay|latency|repeat|noise"
)


def key(name: str) -> str:
    return re.sub(r"[\s_]+", "_", name.strip().casefold())


def _plain(name: str) -> str:
    """The name's words in lower case, joined by underscores."""
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()).strip("_")


def array_of(name: str) -> str:
    """Strip the index from the name of an array's column, such as q[0]."""
    return re.sub(r"\[\d+\]$", "", name)


def _without_numbers(name: str) -> str:
    return re.sub(r"\d+", "#", key(name))


def _in_order(found: list[int], names: Sequence[str]) -> list[int]:
    """Sort names that differ only in their numbers by those numbers."""
    if len({_without_numbers(names[at]) for at in found}) > 1:
        return found
    return sorted(found, key=lambda at: [int(number) for number in re.findall(r"\d+", names[at])])


def _matches(pattern: str, names: Sequence[str]) -> list[int]:
    wanted = re.compile(".*".join(map(re.escape, key(pattern).split("*"))))
    found = [
        at
        for at, name in enumerate(names)
        if name and (wanted.fullmatch(key(name)) or wanted.fullmatch(key(array_of(name))))
    ]
    return _in_order(found, names)


def _first_matching(patterns: Sequence[str], plain: dict[int, str]) -> list[int]:
    each = (
        [at for at, name in plain.items() if re.fullmatch(pattern, name)] for pattern in patterns
    )
    return next(filter(None, each), [])


def _vector_patterns(role: str) -> list[str]:
    return [rf"{_PREFIXES[role]}.*", rf"({_STEMS[role][1]})([_\d].*)?"]


def is_header(names: Sequence[str], settings: ColumnSettings) -> bool:
    """Whether the names include an observation and an action."""
    plain = dict(enumerate(map(_plain, names)))
    return all(
        any(_matches(pattern, names) for pattern in getattr(settings, role))
        if getattr(settings, role)
        else _first_matching(_vector_patterns(role), plain)
        for role in _STEMS
    )


def wanted(settings: ColumnSettings) -> str:
    seen, acted = (", ".join(getattr(settings, role)) or f"{_PREFIXES[role]}*" for role in _STEMS)
    return f"both the observation's columns ({seen}) and the action's ({acted})"


def assign(names: Sequence[str], settings: ColumnSettings) -> Roles:
    found = _named(names, settings)

    def free() -> dict[int, str]:
        taken = {at for places in found.values() for at in places}
        return {at: _plain(name) for at, name in enumerate(names) if at not in taken}

    if "observations" not in found:
        seen = _first_matching(_vector_patterns("observations"), free())
        plain = {_without_next(names[at]) for at in seen if not _is_next(names[at])}
        seen = [
            at for at in seen if not (_is_next(names[at]) and _without_next(names[at]) in plain)
        ]
        found["observations"] = _unambiguous("observations", seen, names)
    if "actions" not in found:
        acted = _first_matching(_vector_patterns("actions"), free())
        found["actions"] = _unambiguous("actions", acted, names)
    if "next_observations" not in found:
        found["next_observations"] = _next_columns(found["observations"], free(), names, settings)
    if len(found["next_observations"]) not in (0, count := len(found["observations"])):
        raise InputError(f"columns.next_observations must name {count}, like the observation's.")
    for role, patterns in _USUAL.items():
        if role not in found:
            found[role] = _first_matching(patterns, free())
    if not (found["time"] or found["step"] or settings.step is not None):
        found["step"] = [0] if re.fullmatch(_ROW_INDEX, free().get(0, "taken")) else []
    _require_distinct(found, names)
    return found


def _named(names: Sequence[str], settings: ColumnSettings) -> Roles:
    found: Roles = {}
    for role in (*VECTORS, *_USUAL):
        given = getattr(settings, role, None)
        if given is None or given == ():
            continue
        found[role] = []
        for pattern in filter(None, [given] if isinstance(given, str) else given):
            if not (places := _matches(pattern, names)):
                raise InputError(f"no column is {pattern!r}, which columns.{role} names.")
            found[role] += places
    return found


def _is_next(name: str) -> bool:
    return bool(re.search(r"(?<![a-z])(next|new)(?![a-z])", _plain(name)))


def _without_next(name: str) -> str:
    name = re.sub(r"(?<![a-z])(next|new)(?![a-z])", "", _plain(name)).replace("_", "")
    return re.sub("^observations?", "obs", name)


def _unambiguous(role: str, found: list[int], names: Sequence[str]) -> list[int]:
    """Put a role's candidate columns in order. Refuse any that looks like something else."""
    if not found:
        raise InputError(f"no column is left for the {role}. Name them with columns.{role}.")
    stem = re.compile(rf"({'|'.join(_STEMS[role])})(?![a-z])_?(.*)")
    rests = {at: match[2] for at in found if (match := stem.fullmatch(_plain(names[at])))}
    words = f"{_NEVER}|{_NOT_AN_ACTION}" if role == "actions" else _NEVER
    unnamed = any(not rest or rest.isdecimal() for rest in rests.values())
    for at in found:
        rest = rests.get(at)
        if (
            rest is None
            or re.search(rf"(?<![a-z])({words})(?![a-z])", rest)
            or (len(found) > 1 and re.fullmatch(_NOT_ALONE, rest))
            or (unnamed and rest and not rest.replace("_", "").isdecimal())
        ):
            raise InputError(
                f"it is unclear whether the column {names[at]!r} is one of the {role}. Name those "
                f"with columns.{role}."
            )
    return _in_order(found, names)


def _next_columns(
    seen: list[int], free: dict[int, str], names: Sequence[str], settings: ColumnSettings
) -> list[int]:
    """Find for each column of the observation the one whose name has "next" as well."""
    offered = {_without_next(names[at]): at for at in free if _is_next(names[at])}
    found = [offered.get(_without_next(names[at])) for at in seen]
    if None not in found:
        return [at for at in found if at is not None]
    stray = [at for name, at in offered.items() if at in found or re.match("obs|state", name)]
    if stray and not settings.observations:
        raise InputError(
            f"{names[stray[0]]!r} looks like a next observation, but no column follows "
            f"{names[seen[found.index(None)]]!r}. Name them all with columns.next_observations, or "
            "leave them out by naming columns.observations."
        )
    return []


def _require_distinct(found: Roles, names: Sequence[str]) -> None:
    used: dict[str, tuple[str, int]] = {}
    for role, places in found.items():
        if role not in (*VECTORS, "episode") and len(places) > 1:
            first, second = (f"{names[at]!r} (column {at + 1})" for at in places[:2])
            remedy = "" if role == "first" else f", or name it with columns.{role}"
            raise InputError(f"both {first} and {second} could be the {role}. Remove one{remedy}.")
        for at in places:
            if (name := key(names[at])) in used:
                earlier, place = used[name]
                raise InputError(
                    f"the column {names[at]!r} is named by columns.{earlier} and columns.{role}."
                    if place == at
                    else f"columns {place + 1} and {at + 1} are both {names[at]!r}. Rename one."
                )
            used[name] = role, at


def unit_of(name: str) -> str | None:
    """The unit of time with which a column's name ends, if any."""
    units = {"ms": "ms|milli.*", "us": "[uµ]s|micro.*", "ns": "ns|nano.*", "s": "s|sec.*"}
    last = re.sub("^time(stamp)?(?=..)", "", _plain(name).rpartition("_")[2])
    return next((unit for unit, pattern in units.items() if re.fullmatch(pattern, last)), None)
