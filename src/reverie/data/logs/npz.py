"""A log as NumPy's arrays. Nothing is ever unpickled."""

import difflib
import io
import math
import zipfile
from pathlib import Path

import numpy as np
from gymnasium import spaces
from numpy.lib import format as npy

from reverie.core.arrays import AnySpace, Array
from reverie.core.errors import InputError
from reverie.data.logs import roles
from reverie.data.logs.log import Log, require_room, space_between
from reverie.data.logs.settings import ColumnSettings
from reverie.data.logs.table import Table

VERSION = 1
_WRITTEN = "observations", "actions", "episode_starts", "rewards", "terminated"
_ABOUT = "action_low", "action_high", "discrete", "version"  # these have no rows
_MOST_COLUMNS = 2**16


class NPZTable(Table):
    """An array of shape (T, N) is N columns. Only the arrays that have a role are loaded."""

    def __init__(self, path: Path, settings: ColumnSettings) -> None:
        if not zipfile.is_zipfile(path):
            raise InputError(
                "it is not a .npz file, or is cut short. Make one with numpy.savez, from arrays "
                f"such as {', '.join(_WRITTEN)}."
            )
        try:
            with np.load(path, allow_pickle=False) as file:
                self._load(file, settings)
        except InputError:
            raise
        except Exception as error:  # zipfile, each decompressor and NumPy's parser have their own
            raise InputError(f"it is damaged, or not a file of plain arrays: {error}") from None

    def _load(self, file: np.lib.npyio.NpzFile, settings: ColumnSettings) -> None:
        shapes = {name: _shape(file, name) for name in file.files}
        require_room(0, sum(math.prod(shapes.get(name, ())) for name in _ABOUT))
        self._about = {name: _numbers(file, name) for name in _ABOUT if name in shapes}
        if self._about.get("version", VERSION) > VERSION:
            raise InputError(f"it has format {self._about['version']}. Upgrade Reverie to open it.")
        self._places, self.names = list[tuple[str, int]](), []
        for name, shape in shapes.items():
            width = shape[1] if len(shape) == 2 and 1 < shape[1] <= _MOST_COLUMNS else 1
            if name not in _ABOUT:
                self._places += [(name, at) for at in range(width)]
                self.names += [f"{name}[{at}]" for at in range(width)] if width > 1 else [name]
        if not roles.is_header(self.names, settings):
            raise InputError(
                f"it lacks {roles.wanted(settings)}, and has: {', '.join(shapes)[:300]}. Name "
                "them with columns.observations and columns.actions."
            )
        self.roles = roles.assign(self.names, settings)
        used = {self._places[at][0]: role for role, places in self.roles.items() for at in places}
        for name in shapes.keys() - used.keys() - {*_ABOUT}:
            lacking = {*_WRITTEN, *_ABOUT} - shapes.keys()
            if near := difflib.get_close_matches(name, lacking, cutoff=0.85):
                raise InputError(f"it has an array {name}. Did you mean {near[0]}?")
        count = (*shapes[self._places[self.roles["observations"][0]][0]], 0)[0]
        require_room(count, count * sum(map(len, self.roles.values())))
        for name, role in used.items():
            # One episode may have a final observation, and nothing else in that row.
            shape, rows = shapes[name], (count, count - (role != "observations"))
            if len(shape) not in (1, 2) or shape[0] not in rows or not shape[-1] > 0:
                wanted = f"({count}, N)" if role in roles.VECTORS else f"({count},)"
                raise InputError(f"{name} has shape {shape}, and needs {wanted}: a row a step.")
            if math.prod(shape[1:]) > _MOST_COLUMNS:
                raise InputError(f"{name} has more than {_MOST_COLUMNS:,} columns.")
        self._arrays = {}
        for name, role in used.items():
            values = file[name] if role in ("episode", "time") else _numbers(file, name)
            self._arrays[name] = values.reshape(shapes[name][0], -1)
        self.row_numbers = np.arange(count)
        self._require_one_episode_if_short(used)

    def _require_one_episode_if_short(self, used: dict[str, str]) -> None:
        count = len(self.row_numbers)
        for name in (name for name in used if len(self._arrays[name]) < count):
            ends = [self.flags(role)[:-2] for role in ("terminated", "truncated", "done")]
            if np.any(ends) or self.roles["episode"] or self.flags("first")[1:].any():
                shape = self._arrays[name].shape
                raise InputError(f"{name} has shape {shape}, and needs ({count}, N): a row a step.")

    def _values(self, place: int) -> Array:
        name, at = self._places[place]
        return self._arrays[name][:, at]

    def column(self, place: int, truths: bool = False) -> Array:
        if (values := self._values(place)).dtype.kind not in "biuf":
            raise InputError(f"{self.names[place]} must hold numbers, not {values.dtype}.")
        return self._padded(values)

    def _padded(self, values: Array) -> Array:
        return np.append(values.astype(float), [np.nan] * (len(self.row_numbers) - len(values)))

    def labels(self, place: int) -> Array:
        return np.unique(self._values(place), return_inverse=True)[1]

    def dates(self, place: int) -> Array | None:
        if (values := self._values(place)).dtype.kind not in "mM":
            return None
        return self._padded((values - np.nanmin(values)) / np.timedelta64(1, "s"))

    def action_space(self, seen: Array) -> AnySpace | None:
        """The space that the file states, if any. `seen` holds the lowest and highest actions."""
        if not self._about.keys() - {"version"}:
            return None
        try:
            low, high = (
                np.broadcast_to(self._about.get(name, extreme), extreme.shape).astype(float)
                for name, extreme in zip(_ABOUT, seen, strict=False)
            )
        except ValueError:
            count = seen.shape[1]
            raise InputError(f"action_low and action_high need 1 or {count} values.") from None
        if not (np.isfinite([low, high]).all() and (low <= high).all()):
            raise InputError("action_low and action_high must be finite, and in that order.")
        discrete = bool(np.any(self._about.get("discrete", False)))
        if discrete and (np.array([low, high]) % 1).any():
            raise InputError("discrete is true, so the actions' bounds must be whole numbers.")
        return space_between(low, high, discrete)


def _shape(file: np.lib.npyio.NpzFile, name: str) -> tuple[int, ...]:
    assert file.zip
    with file.zip.open(f"{name}.npy") as opened:
        if npy.read_magic(opened) == (1, 0):
            return npy.read_array_header_1_0(opened)[0]
        return npy.read_array_header_2_0(opened)[0]


def _numbers(file: np.lib.npyio.NpzFile, name: str) -> Array:
    if (values := file[name]).dtype.kind not in "biuf":
        raise InputError(f"{name} must hold numbers, not {values.dtype}.")
    return values


def pack(log: Log) -> bytes:
    arrays = {name: getattr(log, name) for name in _WRITTEN if getattr(log, name) is not None}
    if log.unseen is not None:
        written = log.rows(~log.unseen)
        arrays = {name: getattr(written, name) for name in arrays}
    match log.action_space:
        case spaces.Box() as space:
            low, high = space.low, space.high
            low = np.where(np.isfinite(low), low, log.actions.min())
            high = np.where(np.isfinite(high), high, log.actions.max())
        case spaces.Discrete() as space:
            low, high = np.array(space.start), np.array(space.start + space.n - 1)
        case spaces.MultiDiscrete() as space:
            low, high = space.start, space.start + space.nvec - 1
        case _:
            low, high = np.array(0), np.array(1)
    discrete = isinstance(log.action_space, spaces.Discrete | spaces.MultiDiscrete)
    arrays |= {"action_low": low.ravel(), "action_high": high.ravel()}
    arrays |= {"discrete": np.array(discrete), "version": np.array(VERSION)}
    np.savez_compressed(file := io.BytesIO(), allow_pickle=False, **arrays)
    return file.getvalue()
