"""The optional parts of the install."""

import importlib
from types import ModuleType

from reverie.errors import InputError


def require(module: str, extra: str, user: str = "This environment") -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(
            f'{user} needs the {extra} extra. Run: pip install "reverie[{extra}]"'
        ) from None
