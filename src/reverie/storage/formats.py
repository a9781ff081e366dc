"""A stored format: its name, its version, and the upgrades from the versions before."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from reverie.core.arrays import Tree
from reverie.core.errors import InputError

Upgrade = Callable[[Tree, Path], Tree]
"""Takes the content of one version and the path of its file, and returns that of the next."""


class Unreadable(InputError):
    """A file is of another kind, of a newer format, or damaged. The message names it."""


class Format(NamedTuple):
    name: str
    version: int
    upgrades: Mapping[int, Upgrade] = MappingProxyType({})  # by the version that each one takes
    longest_header: float = math.inf  # in characters
    expansion: float = math.inf  # the most that its arrays may unpack to, in sizes of the file

    def stamp(self) -> dict[str, str | int]:
        return {"format": f"reverie-{self.name}", "version": self.version}

    def check(self, header: object, path: Path) -> int:
        """The file's version, if this Reverie can read it."""
        stamp = header if isinstance(header, dict) else {}
        version = stamp.get("version")
        if stamp.get("format") != self.stamp()["format"] or type(version) is not int or version < 1:
            raise Unreadable(f"{path} is not a Reverie {self.name} file.")
        if version > self.version:
            raise Unreadable(
                f"{path} has {self.name} format {version}, and this Reverie reads up to "
                f"{self.version}. Upgrade Reverie to open it."
            )
        return version

    def read(self, content: Tree, path: Path) -> Tree:
        """Check a parsed JSON file's stamp, and upgrade it to the present version."""
        return self.upgraded(content, self.check(content, path), path)

    def upgraded(self, content: Tree, version: int, path: Path) -> Tree:
        for older in range(version, self.version):
            content = self.upgrades[older](content, path)
        return content
