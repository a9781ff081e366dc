"""Reads a preset or a TOML file as flat settings with dotted keys."""

import contextlib
import re
import tomllib
import unicodedata
from pathlib import Path
from typing import NamedTuple

from reverie.core import user_code
from reverie.core.errors import InputError, suggestion
from reverie.core.settings import UNSET, Settings, Values, flatten
from reverie.data.logs.settings import is_minari_id
from reverie.envs.factory import without_digest
from reverie.storage import config_file, files
from reverie.storage.run_folder import RunFolder

_HERE = Path(__file__).parent
_FILES = *_HERE.glob("*.toml"), *_HERE.parent.glob("methods/*/presets/*.toml")
PRESETS = {path.stem: path for path in sorted(_FILES, key=lambda path: path.name)}

AUTO = "auto"  # the preset that stands for a choice among the others

_FUNCTION_KEYS = "collect.policy", "reward.function", "constraint.function"
CODE_KEYS = "network.file", "env.id", "env.train_id", *_FUNCTION_KEYS
_PATH_KEYS = ("data", "collect.policy", "start.model", "start.controller")
AGENT_KEYS = "start.agent", "report.baseline"  # any AGENT. A run does not need them unchanged.
_BUDGET = ("iterations", "minutes", "steps")


class Source(NamedTuple):
    values: dict[str, object]  # with dotted keys
    named: frozenset[str] = frozenset()  # the keys that the user set, and not a shipped preset
    preset: str | None = None  # the last shipped one that it extends
    given: frozenset[str] = frozenset()  # those of `named` that are not from a run's stored config

    def under(self, above: Values, base: Path) -> "Source":
        """Lay the user's settings over these. Files that they name are relative to `base`."""
        named, given = self.named.union(above), self.given.union(above)
        return Source(_overlay(self, above, base), named, self.preset, given)


def read(source: str, base: Path, seen: tuple[Path, ...] = ()) -> Source:
    """The settings of a preset, or of a file relative to `base`, with all that it extends."""
    path = PRESETS.get(source) or (base / Path(source).expanduser()).resolve()
    path = path if path.is_file() else PRESETS.get(source.lower(), path)
    if not path.is_file():
        raise InputError(
            f"{source} is not a preset, a TOML file or a run folder. {suggestion(source, PRESETS)}"
        )
    if path in seen:
        raise InputError(f"{path} extends itself. Remove one of the `extends` lines.")
    is_stored = path == (run := RunFolder(path.parent)).config and run.is_run()
    try:
        text = files.read_text(path)
        values = flatten(config_file.parse(text, path) if is_stored else tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.{_lookalike(text, error)}") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    parent = values.pop("extends", None)
    if parent is not None and not isinstance(parent, str):
        raise InputError(f"In {path}, extends must be the name of one preset or file.")
    below = read(parent, path.parent, (*seen, path)) if parent else Source({})
    whole = below.under(values, path.parent)
    if is_stored:
        return whole._replace(given=frozenset())
    return Source(whole.values, preset=path.stem) if path in PRESETS.values() else whole


def _lookalike(text: str, error: tomllib.TOMLDecodeError) -> str:
    """Name a character of the faulty line that may have been pasted in place of a plain one."""
    if place := re.search(r"at line (\d+), column (\d+)", str(error)):
        number, column = map(int, place.groups())
    else:  # at the end of the document
        number, column = text.rstrip("\n").count("\n") + 1, 1
    line = text.split("\n")[number - 1]
    for character in line[column - 1 :].partition("#")[0] + line[: column - 1]:
        if plain := _plain(character):
            name = unicodedata.name(character, "control character").lower()
            return f" Line {number} has a {name} (U+{ord(character):04X}). {plain}"
    return ""


def _plain(character: str) -> str:
    """Advice on what to type in place of a lookalike character. It is empty for any other."""
    kind, name = unicodedata.category(character), unicodedata.name(character, "")
    if character.isascii() and (character.isprintable() or character == "\t"):
        return ""
    if "QUOTATION MARK" in name or "PRIME" in name:
        return 'Type a straight quote, ", in its place.'
    if kind == "Pd" or "MINUS" in name:
        return "Type a plain - in its place."
    if kind[0] == "Z":
        return "Type a plain space in its place."
    if kind[0] == "C":
        return "It is invisible: type the line again."
    plain = unicodedata.normalize("NFKC", character)
    return f"Type {plain} in its place." if plain.isascii() else ""


def line_of(key: str, path: Path) -> int | None:
    """The line of a TOML file on which a key is set: the first that a parser needs to see it."""
    lines = files.read_text(path).split("\n")
    for count in range(1, len(lines) + 1):
        with contextlib.suppress(tomllib.TOMLDecodeError):
            so_far = flatten(tomllib.loads("\n".join(lines[:count])))
            if any(key == name or key.startswith(f"{name}.") for name in so_far):
                return count
    return None


def _overlay(source: Source, above: Values, base: Path) -> dict[str, object]:
    below = source.values
    above = {key: _anchored(key, value, base) for key, value in above.items()}
    dropped: tuple[str, ...] = ()
    if any(key in above for key in _BUDGET):  # else the old budget could stop the run first
        dropped += _BUDGET
    if "eval.episodes" in above:  # else fewer could be played than were asked for
        dropped += ("eval.steps",)
    before, after = (str(values.get("env.id", "")) for values in (below, below | above))
    if "env.train_id" in below and before not in ("", after, without_digest(after)):
        dropped += ("env.train_id", "env.train_kwargs")  # they were for another environment
    if below.get("env.train_id") and above.get("env.train_id", "kept") is None:
        dropped += tuple(key for key in below.keys() - source.given if "env.train_kwargs" in key)
    return {key: value for key, value in below.items() if not key.startswith(dropped)} | above


def code_in(config: Settings) -> dict[str, str]:
    """The settings that may name the user's code."""
    values = flatten(config.model_dump())
    return {key: values[key] for key in CODE_KEYS if values.get(key)}


def _anchored(key: str, value: object, base: Path) -> object:
    if not isinstance(value, str):
        return value
    if key in CODE_KEYS and user_code.split(value):
        return user_code.anchored(value, base)
    if key in AGENT_KEYS and user_code.is_controller(value):
        return user_code.anchored(value, base)
    if key == "data" and is_minari_id(value) and not (base / value).exists():
        return value
    if key in (*_PATH_KEYS, *AGENT_KEYS) and not value.startswith("zoo:"):
        return str((base / Path(value).expanduser()).resolve())
    return value


def parse_assignments(assignments: list[str]) -> dict[str, object]:
    """`KEY=VALUE` pairs from the command line. A value is TOML, `none`, or else plain text."""
    values: dict[str, object] = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals or not key:
            raise InputError(f"--set {assignment} should have the form KEY=VALUE.")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            if text and "quote" in _plain(text[0]) and "quote" in _plain(text[-1]):
                raise InputError(
                    f"--set {assignment} has curly quotes. Type straight ones."
                ) from None
            value = {UNSET: None, "true": True, "false": False}.get(text.lower(), text)
        values[key] = value if isinstance(value, int | float | list | dict | str | None) else text
    return values
