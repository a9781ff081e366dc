"""The columns of a file, whatever its format."""

from abc import ABC, abstractmethod

import numpy as np

from reverie.core.arrays import Array
from reverie.core.errors import InputError
from reverie.data.logs.roles import Roles


class Table(ABC):
    names: list[str]
    roles: Roles
    row_numbers: Array  # as its user sees them

    @abstractmethod
    def column(self, place: int, truths: bool = False) -> Array:
        """A column's numbers, with NaN for an empty cell. With `truths`, yes is 1 and no is 0."""

    @abstractmethod
    def labels(self, place: int) -> Array:
        """A column's values as codes: one number for each different value."""

    @abstractmethod
    def dates(self, place: int) -> Array | None:
        """A column's dates as seconds from the earliest, NaN if empty. None if it has numbers."""

    def numbers(self, role: str) -> Array:
        """The columns of a role, as float64 of (rows, columns)."""
        places = self.roles[role]
        found = np.empty((len(self.row_numbers), len(places)))
        for at, place in enumerate(places):
            found[:, at] = self.column(place)
        if len(bad := np.argwhere(np.abs(found) > np.finfo(np.float32).max)):
            row, at = bad[0]
            raise self.refuse(row, places[at], f"is {found[row, at]}, which is too large.")
        return found

    def flags(self, role: str) -> Array:
        """An empty cell is false, and so is a column that is not there."""
        if not self.roles[role]:
            return np.zeros(len(self.row_numbers), bool)
        [place] = self.roles[role]
        found = np.nan_to_num(self.column(place, truths=True))
        if len(bad := np.flatnonzero(~np.isin(found, (0, 1)))):
            raise self.refuse(bad[0], place, "must be true or false, or 1 or 0.")
        return found == 1

    def refuse(self, row: int, place: int, what: str) -> InputError:
        return InputError(f"row {self.row_numbers[row]}, column {self.names[place]!r} {what}")
