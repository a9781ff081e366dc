"""Environments that come with an optional part of the install."""

import importlib
from types import ModuleType

from reverie.errors import InputError

# The start of an id, the module that registers such ids, and the extra that installs it.
_FAMILIES = (("ALE/", "ale_py", "atari"), ("Vizdoom", "vizdoom.gymnasium_wrapper", "doom"))


def require(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(
            f"This environment needs the {extra} extra. In Reverie's folder, run: "
            f'pip install ".[{extra}]"'
        ) from None


def register_family(env_id: str) -> None:
    for prefix, module, extra in _FAMILIES:
        if env_id.startswith(prefix):
            require(module, extra)
