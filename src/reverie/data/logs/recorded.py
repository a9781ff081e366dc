"""The .npz logs that Reverie records. They state their spaces, and so can hold any."""

import io
import json
import math
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from reverie.core.arrays import AnySpace, Array, Columns
from reverie.core.errors import InputError
from reverie.data.logs import npz
from reverie.data.logs.log import Log, Origin, require_room
from reverie.data.logs.rows import TOO_SHORT
from reverie.data.logs.settings import ColumnSettings
from reverie.envs.episode_log import EpisodeLog
from reverie.spaces import space_trees
from reverie.spaces.actions import ActionCodec
from reverie.spaces.parts import NUMERIC, KeyPath, children, gather, parts_of

SPACES = "spaces"
_ROLES = {"observations": "observations", "actions": "actions", "reward": "rewards"}
_ROLES |= {"terminated": "terminated", "first": "episode_starts"}


def name_of(path: KeyPath) -> str:
    return ".".join(map(str, ("observations", *path)))


def columns_of(episode: EpisodeLog, seen: AnySpace, acted: AnySpace) -> Columns:
    """An episode's arrays. Its last row has the final observation, and zeros."""
    steps, parts = len(episode.actions), parts_of(seen)
    observed = {
        name_of(path): gather(episode.observations, path, part).astype(part.dtype)
        for path, part in parts
        if isinstance(part, NUMERIC)
    }
    actions = ActionCodec(acted).rows(episode.actions).reshape(steps, -1)
    return observed | {
        "actions": np.vstack([actions, np.zeros_like(actions[:1])]),
        "rewards": np.array([*episode.rewards, 0], float),
        "terminated": (np.arange(steps + 1) == steps - 1) & episode.terminated,
        "episode_starts": np.arange(steps + 1) == 0,
    }


def joined(episodes: Sequence[Columns]) -> Columns:
    return {name: np.concatenate([rows[name] for rows in episodes]) for name in episodes[0]}


def described(seen: AnySpace, acted: AnySpace) -> str:
    def plain(array: Array) -> object:
        return {"array": array.tolist(), "dtype": array.dtype.name}

    return json.dumps([*map(space_trees.describe, (seen, acted))], default=plain)


def rebuilt(text: str) -> tuple[AnySpace, AnySpace]:
    def array(node: dict[str, Any]) -> object:
        return np.array(node["array"], node["dtype"]) if "array" in node else node

    space_trees.check_size(trees := json.loads(text, object_hook=array))
    seen, acted = map(space_trees.rebuild, trees)
    return seen, acted


def pack(columns: Columns, seen: AnySpace, acted: AnySpace) -> bytes:
    about = {SPACES: np.array(described(seen, acted)), "version": np.array(npz.VERSION)}
    np.savez_compressed(file := io.BytesIO(), allow_pickle=False, **columns, **about)
    return file.getvalue()


def is_recorded(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as file:
            return f"{SPACES}.npy" in file.namelist()
    except Exception:  # The reader of any other file will say what is wrong with it.
        return False


def unpack(path: Path) -> tuple[Columns, AnySpace, AnySpace]:
    """A file's arrays, and the spaces of its observations and its actions."""
    try:
        with np.load(path, allow_pickle=False) as file:
            assert file.zip
            require_room(0, 0, 3 * sum(entry.file_size for entry in file.zip.infolist()))
            if (version := file["version"]) > npz.VERSION:
                raise InputError(f"it has format {version}. Upgrade Reverie to open it.")
            seen, acted = rebuilt(str(file[SPACES]))
            return {name: file[name] for name in {*file.files} - {SPACES, "version"}}, seen, acted
    except InputError:
        raise
    except Exception as error:  # zipfile, each decompressor and NumPy's parser have their own
        raise InputError(f"it is damaged, or not a file of plain arrays: {error}") from None


def read(path: Path, settings: ColumnSettings) -> Log:
    log = as_log(*unpack(path))
    if not log.acted.any():
        raise InputError(TOO_SHORT)
    return log._replace(source=path.name).with_origin(settings=settings)


def _column(columns: Columns, name: str, *shape: int) -> Array:
    values, count = columns.get(name, np.zeros(())), len(columns.get("episode_starts", ()))
    if values.shape != (count, *shape) or values.dtype.kind not in "biuf":
        raise InputError(f"it needs an array {name} of numbers, of shape {(count, *shape)}.")
    if not np.isfinite(values).all():
        raise InputError(f"{name} has NaN or infinity.")
    return values


def observations_in(columns: Columns, seen: AnySpace) -> tuple[Any, AnySpace | None]:
    """A log's observations, and their space unless they are plain rows."""

    def observed(space: AnySpace, path: KeyPath) -> Any:
        if isinstance(space, spaces.Dict | spaces.Tuple):
            return {key: observed(part, (*path, key)) for key, part in children(space)}
        is_kept = isinstance(space, NUMERIC)
        return _column(columns, name_of(path), *space.shape or ()) if is_kept else None

    is_row = isinstance(seen, spaces.Box) and len(seen.shape) == 1
    return observed(seen, ()), None if is_row else seen


def as_log(columns: Columns, seen: AnySpace, acted: AnySpace) -> Log:
    width = sum(math.prod(part.shape or ()) for _, part in parts_of(acted))
    starts = _column(columns, "episode_starts").astype(bool)
    observations, space = observations_in(columns, seen)
    return Log(
        observations,
        _column(columns, "actions", width),
        starts | (np.arange(len(starts)) == 0),
        acted,
        _column(columns, "rewards").astype(float) if "rewards" in columns else None,
        _column(columns, "terminated").astype(bool),
        space,
        origin=Origin({role: [name] for role, name in _ROLES.items()}, every_step=True),
    )
