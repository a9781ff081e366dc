"""Typed, frozen settings, and plain messages when they are wrong."""

import json
import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from types import NoneType
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, get_args, get_origin

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic_core import ErrorDetails

from reverie.core.errors import InputError, suggestion

Values = Mapping[str, object]
"""Settings that have not been checked yet."""

UNSET = "none"
"""The word that unsets a key, since TOML has no null. A key that holds text is unset by default."""

T = TypeVar("T")
S = TypeVar("S", bound="Settings")

log = logging.getLogger(__name__)


class Settings(BaseModel):
    """A table of config keys. A key's docstring is its help text.

    A config changes some of a table's defaults by giving the table a default of its own, as in
    `eval: EvalSettings = EvalSettings(every=50)`. They hold for the keys that the user leaves out.
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        validate_default=True,  # 1 becomes 1.0, as in a stored config, which may compile otherwise
        defer_build=True,  # most tables are never used by a given command
    )

    def under(self, given: Values) -> Values:
        """Return the values of a table that has this one as its default, and the given keys."""
        return {**self.model_dump(exclude_unset=True), **given}

    @field_validator("*", mode="before")
    @classmethod
    def _as_written(cls, value: object, info: ValidationInfo) -> object:
        field = cls.model_fields[info.field_name or ""]
        if isinstance(field.default, Settings) and isinstance(value, Mapping):
            return field.default.under(value)
        kinds = get_args(field.annotation)
        if isinstance(value, str) and value.lower() == UNSET and NoneType in kinds:
            return value if str in kinds else None
        if not _is_choice(field.annotation):
            return value
        if isinstance(value, list | tuple):
            return [part.lower() if isinstance(part, str) else part for part in value]
        return value.lower() if isinstance(value, str) else value


class BadSetting(InputError):
    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(message)
        self.key = key


class Unused(NamedTuple):
    """A case in which some keys have no effect."""

    keys: str  # separated by spaces. A table stands for all of its keys.
    applies: bool
    reason: str
    but: str = ""  # a key of such a table that does have one
    harmless: bool = False  # they only size what the run does not have, or what the user turned off

    def covers(self, key: str) -> bool:
        listed = f"{key}.".startswith(tuple(f"{name}." for name in self.keys.split()))
        return self.applies and listed and key != self.but


def asks_for_nothing(value: object) -> bool:
    """Whether the value turns something off, which is no mistake even if the run lacks it."""
    return not value or value == "off"


def require_effect(given: Collection[str], cases: Iterable[Unused]) -> None:
    """Refuse the keys that have no effect, or warn if that is harmless. The first case decides."""
    left = sorted(given)
    for case in cases:
        if names := [key for key in left if case.covers(key)]:
            left = [key for key in left if key not in names]
            text = f"{' and '.join(names)} would have no effect, as {case.reason}."
            if not case.harmless:
                raise BadSetting(f"{text} Remove {'them' if names[1:] else 'it'}.", names[0])
            log.warning("%s", text.replace(" would have ", " have " if names[1:] else " has "))


def _is_choice(annotation: object) -> bool:
    return get_origin(annotation) is Literal or any(map(_is_choice, get_args(annotation)))


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


_NUMERIC = BeforeValidator(_not_boolean)
Count = Annotated[int, Field(ge=1), _NUMERIC]
Whole = Annotated[int, Field(ge=0), _NUMERIC]
Number = Annotated[float, _NUMERIC]
Positive = Annotated[float, Field(gt=0), _NUMERIC]
NonNegative = Annotated[float, Field(ge=0), _NUMERIC]
Share = Annotated[float, Field(ge=0, le=1), _NUMERIC]
OptimiserName = Literal["adam", "soap"]
Seed = Annotated[Whole, Field(lt=2**62)]
Workers = Annotated[Count, Field(le=100_000)]
Series = Annotated[tuple[T, ...], BeforeValidator(_as_list)]
"""A list, which may be empty. One value stands for a list of one."""
Schedule = Annotated[Series[T], Field(min_length=1)]
"""One value, or a list of them whose last one holds from then on."""


def at(schedule: Sequence[T], position: int) -> T:
    return schedule[min(position, len(schedule) - 1)]


def validate(kind: type[S], values: Values) -> S:
    """Build settings, or raise an `InputError` about the first thing wrong."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        first, *others = error.errors()
        message = _explain(kind, key := _key_of(first), first)
        for other in others:
            if first["type"] != other["type"] == "literal_error" and _key_of(other) == key:
                message += f" It may also be {other['ctx']['expected']}."
        raise BadSetting(message, key) from None


def _key_of(error: ErrorDetails) -> str:
    names = [part for part in error["loc"] if isinstance(part, str)]
    if error["type"] == "extra_forbidden":
        key = ".".join(names)
        return next(iter(flatten({key: error["input"]})), key)
    # Under a union, pydantic adds the name of the branch, such as literal['auto'].
    return ".".join(name for name in names if "[" not in name)


def keys(kind: type[Settings], prefix: str = "") -> Iterator[str]:
    for name, field in kind.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Settings):
            yield from keys(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name


def flatten(values: Values | None, prefix: str = "") -> dict[str, Any]:
    """Nested tables as one table with dotted keys."""
    flat = {}
    for name, value in (values or {}).items():
        if isinstance(value, Mapping):
            flat.update(flatten(value, f"{prefix}{name}."))
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def text_of(value: object) -> str:
    """A setting's value, as a table or a label shows it."""
    if value is None:
        return "unset"
    return value if isinstance(value, str) else json.dumps(value, default=str)


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def nest(flat: Values) -> dict[str, Any]:
    """The inverse of `flatten`."""
    nested: dict[str, Any] = {}
    for key, value in sorted(flat.items()):
        *tables, name = key.split(".")
        table = nested
        for depth, part in enumerate(tables, 1):
            table = table.setdefault(part, {})
            if not isinstance(table, dict):
                parent = ".".join(tables[:depth])
                raise InputError(f"{parent} is a table, so it cannot be set to a value as well.")
        table[name] = value
    return nested


def _explain(kind: type[Settings], key: str, error: ErrorDetails) -> str:
    if error["type"] == "extra_forbidden":
        return f"There is no setting {key}. {_nearest_key(key, list(keys(kind)))}"
    if error["type"] == "model_type":
        inside = [name for name in keys(kind) if name.startswith(f"{key}.")]
        if not inside:
            return f"{key} must be a list of tables, such as [{{name = value}}]."
        return f"{key} is a table, not a value. Set one of: {', '.join(inside)}."
    reason = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if isinstance(error["input"], Mapping) and error["type"] == "value_error":
        return reason  # a rule between several keys, which names them itself
    reason = reason.replace("valid tuple", "list").replace("Tuple should", "should")
    return f"{key} = {error['input']!r} is not allowed: it {reason}."


def _nearest_key(key: str, valid: list[str]) -> str:
    misplaced = [name for name in valid if name.split(".")[-1] == key.split(".")[-1]]
    if misplaced:
        return f"Did you mean {' or '.join(misplaced)}?"
    hint = suggestion(key, valid)
    return hint if hint.endswith("?") or len(valid) < 10 else "`reverie presets NAME` lists them."
