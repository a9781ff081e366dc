"""A Minari data set as a log. Nothing is downloaded."""

import math
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from gymnasium import spaces

from reverie import extras
from reverie.arrays import AnySpace, Array
from reverie.errors import InputError
from reverie.limits import require_memory
from reverie.storage.robot_logs.log import Log


def _minari(module: str = "minari") -> ModuleType:
    return extras.require(module, ".[minari]", "A Minari data set")


def is_one(folder: Path) -> bool:
    return _data_in(folder).joinpath("metadata.json").is_file() and (
        _data_in(folder).name == "data" and not any(folder.glob("*.npz"))
    )


def _data_in(folder: Path) -> Path:
    return folder / "data" if (folder / "data").is_dir() else folder


def folder_of(name: str) -> Path:
    folder: Path = _minari("minari.storage").get_dataset_path(name)
    if not is_one(folder):
        raise InputError(
            f"{name} is no file or folder, and no Minari data set on this machine. If it is a "
            f"hosted one, fetch it first: minari download {name}"
        )
    return folder


def read(folder: Path) -> Log:
    minari = _minari()
    try:
        data = minari.MinariDataset(_data_in(folder))
        seen, acted = data.observation_space, data.action_space
        if isinstance(acted, spaces.Dict | spaces.Tuple):
            raise InputError(f"A log cannot hold the Tuple or Dict of actions {acted}.")
        size = 2.0 * data.total_steps * _bytes(seen)
        require_memory(size, "Its observations", "Keep a part, with minari.split_dataset.")
        played = [own for own in data.iterate_episodes() if len(own)]
        if sum(map(len, played)) < 2:
            raise InputError("It needs at least two transitions.")

        def column(name: str) -> Array:
            """An episode's last row repeats the one before."""
            parts = [np.asarray(getattr(own, name)) for own in played]
            return np.concatenate([rows for own in parts for rows in (own, own[-1:])])

        starts = np.concatenate([np.arange(len(own) + 1) == 0 for own in played])
        rewards, acting = column("rewards"), ~np.roll(starts, -1)
        if len(bad := np.flatnonzero(~(np.abs(rewards) <= np.finfo(np.float32).max))):
            raise InputError(f"The reward in row {bad[0]} is {rewards[bad[0]]}.")
        return Log(
            _joined(seen, [own.observations for own in played]),
            column("actions").reshape(len(starts), -1),
            starts,
            acted,
            rewards * acting,
            column("terminations").astype(bool) & acting,
            seen,
            folder.name,
        )
    except InputError as error:
        raise InputError(f"{folder}: {error}") from None
    except Exception as error:  # Minari, HDF5 and Arrow have their own
        raise InputError(f"Minari cannot read {folder}: {type(error).__name__}: {error}") from None


def _bytes(space: AnySpace) -> int:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return sum(map(_bytes, space.values() if isinstance(space, spaces.Dict) else space))
    return math.prod(space.shape or ()) * np.dtype(space.dtype).itemsize


def _joined(space: AnySpace, episodes: list[Any]) -> Any:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        return {key: _joined(part, [own[key] for own in episodes]) for key, part in parts}
    return np.concatenate(episodes)
