"""Which part of a Dict observation each column of a log holds, by the column's name."""

import re
from collections.abc import Sequence

from gymnasium import spaces

from reverie.core.arrays import AnySpace
from reverie.core.errors import InputError
from reverie.spaces.observations import ObservationCodec
from reverie.spaces.parts import KeyPath, parts_of

_STEMS = "obs", "observation", "observations", "state", "states"


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def of_vector(codec: ObservationCodec) -> list[str]:
    """A name for each of the environment's numbers in an encoded vector."""
    return [
        "_".join(map(str, ("obs", *path, at)))
        for path, (column, place, _) in codec.places.items()
        if column == "vector"
        for at in range(place.stop - place.start)
    ]


def are_numbered(names: Sequence[str]) -> bool:
    """Whether the names differ only in their numbers, and so give nothing but an order."""
    return len({re.sub(r"\d+", "#", name.casefold()) for name in names}) <= 1


def columns_of_parts(names: Sequence[str], space: AnySpace) -> dict[KeyPath, list[int]]:
    """The indices of each part's columns, or an empty dict if no column is named after a part.

    For example, `obs_clock_1` is the second number of the part `clock`.
    """
    if not isinstance(space, spaces.Dict):
        return {}
    keys = {path: _words(" ".join(map(str, path))) for path, _ in parts_of(space)}
    found: dict[KeyPath, list[tuple[list[int], int]]] = {}
    unknown = []
    for at, name in enumerate(names):
        whole = _words(name)
        fitting = [
            (start + len(key), path)
            for start in ((0, 1) if whole and whole[0] in _STEMS else (0,))
            for path, key in keys.items()
            if whole[start : start + len(key)] == key
        ]
        if not fitting:
            unknown.append(name)
            continue
        end, path = max(fitting, key=lambda match: match[0])
        numbers = [int(word) for word in whole[end:]] if "".join(whole[end:]).isdecimal() else []
        found.setdefault(path, []).append((numbers, at))
    if are_numbered(names) and (unknown or len(found) < len(keys)):
        return {}
    if found and unknown:
        raise InputError(
            f"The column {unknown[0]!r} is named after none of the observation's parts, which are "
            f"{', '.join('_'.join(map(str, path)) for path in keys)}. Rename it."
        )
    return {path: [at for _, at in sorted(columns)] for path, columns in found.items()}


def in_order_of(names: Sequence[str], space: AnySpace) -> AnySpace:
    """The space with its parts in the order of the columns that are named after them."""
    if not isinstance(space, spaces.Dict) or not (found := columns_of_parts(names, space)):
        return space
    places = {path[0]: columns[0] for path, columns in found.items()}
    ordered = spaces.Dict(sorted(space.items(), key=lambda item: places.get(item[0], len(names))))
    if [at for path, _ in parts_of(ordered) for at in found.get(path, [])] != [*range(len(names))]:
        raise InputError(
            f"The agent observes the columns {', '.join(names)}, in an order that mixes the parts "
            f"of {space}. Train it with that environment as --env."
        )
    return ordered
