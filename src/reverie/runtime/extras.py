"""The optional parts of the install."""

import importlib
from types import ModuleType

from reverie.core.errors import InputError


def require(module: str, install: str, user: str = "This environment") -> ModuleType:
    """Import a module, or say what to `install`: a package, or an extra as `.[name]`."""
    try:
        return importlib.import_module(module)
    except ImportError:
        where = ", in Reverie's folder" if install.startswith(".") else ""
        raise InputError(f'{user} needs {module}. Run{where}: pip install "{install}"') from None
