"""A log as NumPy's arrays."""

import io
import zipfile
from pathlib import Path

import numpy as np
from gymnasium import spaces

from reverie.arrays import Array
from reverie.errors import InputError, suggestion
from reverie.limits import require_memory
from reverie.storage.robot_logs.log import Log, space_between

VERSION = 1
_REQUIRED = "observations", "actions", "episode_starts", "action_low", "action_high"
_OPTIONAL = "rewards", "terminated", "discrete", "version"


def read(path: Path) -> Log:
    try:
        if not zipfile.is_zipfile(path):
            raise InputError(
                "it is not a .npz file, or is cut short. Make one with numpy.savez, from the "
                f"arrays {', '.join(_REQUIRED)}."
            )
        with np.load(path, allow_pickle=False) as file:
            size = sum(entry.file_size for entry in file.zip.infolist())
            require_memory(size, "Its arrays", "Split it, and use a part.")
            log = _checked({name: np.asarray(file[name]) for name in file.files})
            return log._replace(source=path.name)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except Exception as error:  # zipfile, each decompressor and NumPy's parser have their own
        raise InputError(
            f"{path} is damaged, or not a .npz file of plain arrays: {error}"
        ) from None


def _checked(arrays: dict[str, Array]) -> Log:
    if arrays.get("version", VERSION) > VERSION:
        raise InputError(f"it has format {arrays['version']}. Upgrade Reverie to open it.")
    for name, values in arrays.items():
        if name not in _REQUIRED + _OPTIONAL:
            raise InputError(f"it has an array {name}. {suggestion(name, _REQUIRED + _OPTIONAL)}")
        if values.dtype.kind not in "biuf":
            raise InputError(f"{name} must hold numbers, not {values.dtype}.")
    if missing := [name for name in _REQUIRED if name not in arrays]:
        raise InputError(f"it lacks {', '.join(missing)}.")
    count = len(np.atleast_1d(arrays["observations"]))
    for name in ("observations", "actions", "episode_starts", "rewards", "terminated"):
        shape, rank = np.shape(arrays.get(name, np.zeros(count))), 1 + name.endswith("ons")
        if shape[:1] != (count,) or len(shape) > rank or 0 in shape:
            wanted = f"({count}, N)" if rank == 2 else f"({count},)"
            raise InputError(f"{name} has shape {shape}, and needs {wanted}: a row a step.")
    if not np.isin(arrays["episode_starts"], (0, 1)).all():
        raise InputError("episode_starts must be true or false in each row.")
    starts = np.append(True, arrays["episode_starts"][1:].astype(bool))
    acted = ~np.append(starts[1:], True)
    if acted.sum() < 2:
        raise InputError("it needs at least two transitions.")
    columns = {"observations": arrays["observations"].reshape(count, -1)}
    for name in arrays.keys() & {"actions", "rewards", "terminated"}:
        columns[name] = np.where(acted[:, None], arrays[name].reshape(count, -1), 0)
    for name, values in sorted(columns.items()):
        if len(bad := np.argwhere(~(np.abs(values) <= np.finfo(np.float32).max))):
            raise InputError(f"{name} is {values[*bad[0]]} in row {bad[0][0]}, column {bad[0][1]}.")
    actions = columns["actions"]
    try:
        low, high = (np.broadcast_to(arrays[end], actions.shape[1:]) for end in _REQUIRED[3:])
    except ValueError:
        raise InputError(
            f"action_low and action_high need 1 or {actions.shape[1]} values."
        ) from None
    if not (np.isfinite([low, high]).all() and (low <= high).all()):
        raise InputError("action_low and action_high must be finite, and in that order.")
    low, high = (end if end.dtype.kind == "f" else end.astype(np.int64) for end in (low, high))
    slack = 1e-6 * (high.astype(float) - low)
    if len(
        bad := np.argwhere(((actions < low - slack) | (actions > high + slack)) & acted[:, None])
    ):
        raise InputError(
            f"actions is {actions[*bad[0]]} in row {bad[0][0]}, column {bad[0][1]}, which is "
            "outside action_low and action_high."
        )
    if arrays.get("discrete", False) and any((own % 1).any() for own in (low, high, actions)):
        raise InputError("discrete is true, so its actions and their bounds must be whole numbers.")
    space = space_between(low, high, bool(arrays.get("discrete", False)))
    rewards, terminated = (
        columns[name][:, 0] if name in columns else None for name in ("rewards", "terminated")
    )
    observations = columns["observations"].astype(np.float32)
    return Log(observations, np.clip(actions, low, high), starts, space, rewards, terminated)


def pack(log: Log) -> bytes:
    arrays = {
        name: value
        for name, value in log._asdict().items()
        if name in _REQUIRED + _OPTIONAL and value is not None
    }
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
