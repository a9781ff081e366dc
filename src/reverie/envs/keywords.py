"""Which keywords may be shared, and may reach an environment unasked from an agent file.

A keyword can be a secret, or name a program to run or a file to write, as ViZDoom's `vizdoom_path`
does. So only those known to be harmless pass. Any other is shared by name only, and the user has to
name it again, as they do code.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from reverie.core.settings import flatten
from reverie.envs.factory import Keywords
from reverie.envs.settings import EnvSettings

_LARGEST_COUNT, _LARGEST_DURATION = 10_000, 10_000_000
_DURATION = re.compile("step|frame|cycle|time|life|after|seed")
_OUTSIDE = re.compile(
    "path|file|dir|folder|url|host|port|addr|exe|cmd|command|script|arg|save|record|log|output"
)
_SECRET = re.compile(
    r"(pass(word|wd|code|phrase)?|pwd|token|secrets?|credentials?|auth(orization)?|licen[cs]e"
    r"|(api|access|private)?key|pin|otp|cookie|login|account|bearer)\d*"
)
CREDENTIALS = re.compile(r"(?<=://)\S+(?=@)|(?<=[?&;])[\w.-]+=[^\s&;\"']+")
"""What stands before a URL's host, and its query."""
_CHOICES = {"map_name", "desc", "obs_type", "reward_type", "reward", "observation_type"}
_CHOICES |= {"config.observation.type", "config.action.type"}  # highway-env's


def needs_naming(env: EnvSettings) -> dict[str, object]:
    """The settings that a user has to name again before they are used, by their dotted keys."""
    risky = {
        f"env.kwargs.{key}": value
        for key, value in flatten(env.kwargs).items()
        if not is_harmless(key, value)
    }
    endless = (env.max_steps or 0) > _LARGEST_DURATION
    return risky | ({"env.max_steps": env.max_steps} if endless else {})


def split_keywords(
    keywords: Keywords, keeps: Callable[[str, object], bool], prefix: str = ""
) -> tuple[dict[str, Any], list[str]]:
    """Split keywords into those that `keeps` accepts, and the dotted names of the rest.

    A table goes as a whole unless its keys are plain names, since a key can be a secret too.
    """
    kept, names = {}, list[str]()
    for name, value in keywords.items():
        if isinstance(value, Mapping) and all(map(str.isidentifier, [name, *value])):
            kept[name], inner = split_keywords(value, keeps, f"{prefix}{name}.")
            names += inner
        elif keeps(prefix + name, value):
            kept[name] = value
        else:
            names.append(prefix + name)
    return kept, names


def looks_secret(key: str, value: object) -> bool:
    """Judge by the key's words, and by any address in it. For an int, only the last word counts."""
    if isinstance(value, Mapping):
        return any(looks_secret(f"{key}.{name}", item) for name, item in value.items())
    if isinstance(value, list):
        return any(looks_secret(key, item) for item in value)
    words = re.findall("[A-Z]?[a-z0-9]+|[A-Z0-9]+", key)
    telling = words if isinstance(value, str) else words[-1:] if type(value) is int else []
    named = any(_SECRET.fullmatch(word.lower()) for word in telling)
    return named or bool(re.search("://|@", f"{key}{value}"))


def texts_in(value: object) -> Iterator[str]:
    if isinstance(value, Mapping | list):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from texts_in(part)
    elif isinstance(value, str):
        yield value


def is_harmless(key: str, value: object) -> bool:
    """Accept numbers and flags of moderate size, unless the key suggests a secret or a file."""
    words = re.split("[._]", key.lower())
    if not key.replace(".", "_").isidentifier() or any(
        _OUTSIDE.fullmatch(word.removesuffix("s")) for word in words
    ):
        return False
    if key.lower().endswith(("path", "file", "filename", "dir")) or looks_secret(key, value):
        return False
    if isinstance(value, list):
        return all(is_harmless(key, part) for part in value)
    if isinstance(value, str):
        return key in _CHOICES and bool(re.fullmatch(r"[\w-]{1,100}", value, re.ASCII))
    if isinstance(value, int):
        return abs(value) <= (_LARGEST_DURATION if _DURATION.search(key) else _LARGEST_COUNT)
    return isinstance(value, float)
