"""A Minari data set as a log. Nothing is downloaded, and nothing that it names is run."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from gymnasium import spaces

from reverie.core.arrays import AnySpace, Array
from reverie.core.errors import InputError
from reverie.data.logs.log import Log, Origin, require_room
from reverie.data.logs.settings import ColumnSettings
from reverie.runtime import imports
from reverie.spaces.parts import children

_ARRAYS = {
    "observations": "observations",
    "actions": "actions",
    "reward": "rewards",
    "terminated": "terminations",
}


def _minari(module: str = "minari") -> ModuleType:
    return imports.require(module, ".[minari]", "A Minari data set")


def is_data_set(folder: Path) -> bool:
    data = _data_in(folder)
    return (
        data.name == "data" and (data / "metadata.json").is_file() and not any(folder.glob("*.npz"))
    )


def _data_in(folder: Path) -> Path:
    return folder / "data" if (folder / "data").is_dir() else folder


def folder_of(name: str) -> Path:
    folder: Path = _minari("minari.storage").get_dataset_path(name)
    if not is_data_set(folder):
        raise InputError(
            f"{name} is no file or folder, and no Minari data set on this machine. If it is a "
            f"hosted one, fetch it first: minari download {name}"
        )
    return folder


def read(folder: Path, settings: ColumnSettings) -> Log:
    minari = _minari()
    try:
        with _running_nothing(_data_in(folder)):
            data = minari.MinariDataset(_data_in(folder))
            count = int(data.total_episodes)
            if settings.max_episodes and settings.max_episodes < count:
                data = minari.MinariDataset(data.storage, np.arange(settings.max_episodes))
            seen, acted = data.observation_space, data.action_space
            if isinstance(acted, spaces.Dict | spaces.Tuple):
                raise InputError(f"A log cannot hold the Tuple or Dict of actions {acted}.")
            rows = float(data.total_steps)
            remedy = f"Use fewer of its {count:,} episodes, with columns.max_episodes."
            require_room(rows, rows * math.prod(acted.shape), rows * _bytes(seen), remedy)
            played = [episode for episode in data.iterate_episodes() if len(episode)]
        if sum(map(len, played)) < 2:
            raise InputError("It needs at least two transitions.")
        origin = Origin({role: [name] for role, name in _ARRAYS.items()}, settings=settings)
        return _log(played, seen, acted)._replace(source=folder.name, origin=origin)
    except (InputError, ImportError) as error:  # Minari says which of its extras a format needs
        raise InputError(f"{folder}: {error}") from None
    except Exception as error:  # Minari, HDF5 and Arrow have their own
        raise InputError(f"Minari cannot read {folder}: {type(error).__name__}: {error}") from None


@contextlib.contextmanager
def _running_nothing(data: Path) -> Iterator[None]:
    """Keep Minari from running anything that a data set names.

    It makes the named environment in order to learn a space that is not stored. And it gives images
    of any format to Pillow, which has Ghostscript run those in PostScript.
    """
    from PIL import EpsImagePlugin  # late, as only this format needs it

    metadata = _minari("minari.dataset.minari_storage").MinariStorage.read_raw_metadata(data)
    for name in "observation_space", "action_space":
        if not isinstance(metadata.get(name), str):
            raise InputError(
                f"Its metadata.json has no {name}, and Reverie does not run the environment that "
                "a data set names. Add the space, as minari.serialization.serialize_space gives it."
            )
    before, EpsImagePlugin.gs_binary = EpsImagePlugin.gs_binary, False
    try:
        yield
    finally:
        EpsImagePlugin.gs_binary = before


def _log(played: list[Any], seen: AnySpace, acted: AnySpace) -> Log:
    def column(name: str) -> Array:
        """An episode's last row repeats the one before."""
        parts = [np.asarray(getattr(episode, name)) for episode in played]
        return np.concatenate([rows for part in parts for rows in (part, part[-1:])])

    short = [_lacks_final_observation(episode) for episode in played]
    starts = np.concatenate([np.arange(len(episode) + 1) == 0 for episode in played])
    rewards, acting = column("rewards").ravel(), ~np.roll(starts, -1)
    if len(bad := np.flatnonzero(~(np.abs(rewards) <= np.finfo(np.float32).max))):
        raise InputError(f"The reward in row {bad[0]} is {rewards[bad[0]]}.")
    return Log(
        _joined(seen, [episode.observations for episode in played], short),
        column("actions").reshape(len(starts), -1),
        starts,
        acted,
        rewards * acting,
        column("terminations").ravel().astype(bool) & acting,
        seen,
        unseen=np.repeat(short, [len(episode) + 1 for episode in played]) & ~acting,
    )


def _lengths(observations: Any) -> set[int]:
    if isinstance(observations, dict | tuple):
        parts = observations.values() if isinstance(observations, dict) else observations
        return set().union(*map(_lengths, parts))
    return {len(observations)}


def _lacks_final_observation(episode: Any) -> bool:
    steps, counts = len(episode.rewards), _lengths(episode.observations)
    others = {len(episode.actions), len(episode.terminations)}
    if others != {steps} or counts not in ({steps}, {steps + 1}):
        raise InputError(
            f"Episode {episode.id} has {max(counts)} observations, {len(episode.actions)} actions, "
            f"{steps} rewards and {len(episode.terminations)} terminations. It needs as many of "
            "each, and may have a final observation too."
        )
    return counts == {steps}


def _bytes(space: AnySpace) -> int:
    """The memory for one observation and its copies. Images are compressed once joined."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return sum(_bytes(part) for _, part in children(space))
    shape = space.shape or ()
    return math.prod(shape) * (2 * np.dtype(space.dtype).itemsize if len(shape) > 1 else 40)


def _joined(space: AnySpace, episodes: list[Any], short: list[bool]) -> Any:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return {
            key: _joined(part, [episode[key] for episode in episodes], short)
            for key, part in children(space)
        }
    pieces = []
    for rows, lacks_final in zip(episodes, short, strict=True):
        pieces += [rows, rows[-1:]] if lacks_final else [rows]
    return np.concatenate(pieces)
