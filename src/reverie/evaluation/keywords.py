"""Which of an agent file's keywords may reach an environment unasked.

A keyword can name a program to run or a file to write, as ViZDoom's `vizdoom_path` does. So only
those known to be harmless pass, and the user has to name any other again, as they do code.
"""

import re

from reverie.envs.settings import EnvSettings
from reverie.settings import flatten

_LARGEST_COUNT, _LARGEST_DURATION = 10_000, 10_000_000
_DURATION = re.compile("step|frame|cycle|time|life|after|seed")
_OUTSIDE = re.compile(
    "path|file|dir|folder|url|host|port|addr|exe|cmd|command|script|arg|save|record|log|output"
)
_CHOICES = {"map_name", "desc", "obs_type", "reward_type", "reward", "observation_type"}
_CHOICES |= {"config.observation.type", "config.action.type"}  # highway-env's


def needs_naming(env: EnvSettings) -> dict[str, object]:
    """By their dotted keys."""
    keywords = flatten(env.kwargs)
    risky = {
        f"env.kwargs.{key}": own for key, own in keywords.items() if not _is_harmless(key, own)
    }
    endless = (env.max_steps or 0) > _LARGEST_DURATION
    return risky | ({"env.max_steps": env.max_steps} if endless else {})


def _is_harmless(key: str, value: object) -> bool:
    """Numbers and flags of a moderate size, unless the name speaks of something outside."""
    words = re.split("[._]", key.lower())
    if not key.replace(".", "_").isidentifier() or any(
        _OUTSIDE.fullmatch(word.removesuffix("s")) for word in words
    ):
        return False
    if key.lower().endswith(("path", "file", "filename", "dir")):
        return False
    if isinstance(value, list):
        return all(_is_harmless(key, part) for part in value)
    if isinstance(value, str):
        return key in _CHOICES and bool(re.fullmatch(r"[\w-]{1,100}", value, re.ASCII))
    if isinstance(value, int):
        return abs(value) <= (_LARGEST_DURATION if _DURATION.search(key) else _LARGEST_COUNT)
    return isinstance(value, float)
