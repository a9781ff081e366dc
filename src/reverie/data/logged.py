"""A robot's logs, as recorded episodes."""

import logging
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from reverie.core.arrays import AnySpace, Array, Columns
from reverie.core.errors import InputError
from reverie.data.logs.log import Log
from reverie.data.logs.timing import duration
from reverie.data.replay_memory import LOGGED
from reverie.spaces import column_names, readings
from reverie.spaces.actions import ActionCodec
from reverie.spaces.observations import ObservationCodec
from reverie.spaces.parts import (
    CHOICES,
    BadObservation,
    KeyPath,
    gather,
    part_of,
    parts_of,
    sizes,
)
from reverie.spaces.preprocessor import Preprocessor
from reverie.spaces.readings import Reading
from reverie.storage import episodes
from reverie.storage.episodes import Shard

_PIECE = 4096  # decisions in a shard of the replay buffer, which drops them together
_MOST_CLIPPED = 0.4  # the share of the actions' numbers. More suggests that they have other units.

logger = logging.getLogger(__name__)


def note_in(preprocessor: Preprocessor, logs: Mapping[str, Log], alone: bool) -> None:
    """Let the agent keep the logs' period, and their names if there is no environment."""
    for log in [*logs.values()][:1]:
        names = log.origin.columns["observations"]
        preprocessor.period = log.period
        named = alone and not column_names.are_numbered(names)
        preprocessor.columns = tuple(names) if named else ()


def readings_of(log: Log) -> tuple[Reading, ...]:
    """Decide how to read the log's own space, for a run that has no environment."""
    space, found = log.observed, []
    for (path, part), reading in zip(parts_of(space), readings.declared(space), strict=True):
        if isinstance(part, spaces.Box) and reading.kind != "image":
            offset = readings.offset_for(gather(part_of(log.observations, path), (), part))
            reading = reading.model_copy(update={"offset": offset})
        found.append(reading)
    return tuple(found)


def shards(logs: Mapping[str, Log], preprocessor: Preprocessor) -> list[Shard]:
    """Return one for each log. `unseen` marks the last rows that stand in for an observation."""
    return [
        _shard(log, preprocessor.observations)
        | ({"unseen": log.unseen} if log.unseen is not None and log.unseen.any() else {})
        for log in _with_vectors([*logs.values()], preprocessor)
    ]


def for_replay(logs: Mapping[str, Log], preprocessor: Preprocessor) -> list[Shard]:
    """Add the columns that a `ReplayMemory` needs. Only terminal steps lack a next observation.

    The rewards of a log that has none are NaN.
    """
    if preprocessor.action_repeat > 1 and not all(log.origin.every_step for log in logs.values()):
        logger.warning(
            "action_repeat is %d, so each row of the logs is taken to span that many steps.",
            preprocessor.action_repeat,
        )
    return [
        shard
        for log in _with_known_values(_with_vectors([*logs.values()], preprocessor))
        for shard in _pieces(log, preprocessor.observations)
    ]


def as_logs(shard: Shard) -> Shard:
    """Whole episodes that a teacher has played, as `for_replay` would give them."""
    first = np.isin(np.arange(len(shard["action"])), episodes.first_rows(shard))
    return shard | {"first": first, "stream": np.full(len(first), LOGGED, np.int32)}


def _shard(log: Log, codec: ObservationCodec) -> Shard:
    """Its first row begins an episode, and its last ends one."""
    acted, starts = log.acted, np.append(True, log.episode_starts[1:])
    actions, history = np.hsplit(log.actions, [log.actions.shape[1] - codec.history_size])
    seen = _observations(log, codec)
    if codec.history_size:
        seen["vector"] = np.hstack([seen["vector"][:, : codec.observed_size], history])
    shard = seen | {
        "action": np.where(acted[:, None], actions, 0),
        "terminated": acted & (False if log.terminated is None else log.terminated),
        "lengths": np.diff(np.flatnonzero(np.append(starts, True))),
    }
    if log.rewards is not None:
        shard["reward"] = np.where(acted, log.rewards, 0).astype(np.float32)
    return shard


def _pieces(log: Log, codec: ObservationCodec) -> Iterator[Shard]:
    acted = np.flatnonzero(log.acted)
    for at in range(0, len(acted), _PIECE):
        piece = log.rows(slice(acted[at], acted[at : at + _PIECE][-1] + 2))
        streams = np.full(len(piece.actions), LOGGED, np.int32)
        yield _shard(piece, codec) | {"first": piece.episode_starts, "stream": streams}


def _with_known_values(logs: list[Log]) -> Iterator[Log]:
    """A critic cannot value a step that has no next observation, unless it is terminal.

    So the others are left out, except those that pay as only the end of a task does.
    """
    marked = [
        (
            log,
            np.full(len(log.actions), np.nan) if log.rewards is None else log.rewards,
            log.unseen_steps,
        )
        for log in logs
    ]
    usual = np.concatenate([[], *(rewards[log.acted & ~last] for log, rewards, last in marked)])
    usual = usual[~np.isnan(usual)]
    low, high = (usual.min(), usual.max()) if len(usual) else (0, 0)
    count = 0
    for log, rewards, last in marked:
        terminated = np.zeros_like(last) if log.terminated is None else log.terminated
        final = last & ~terminated & ((rewards < 2 * low - high) | (rewards > 2 * high - low))
        count += int(final.sum())
        kept = ~np.roll(last & ~terminated & ~final, 1)
        log = log._replace(terminated=terminated | final, rewards=rewards)
        yield log if kept.all() else log.rows(kept).without_empty_episodes()
    if count:
        logger.warning(
            "In the logs, %d last steps have no next observation, and pay what no other step does. "
            "They are learned as terminations.",
            count,
        )


def _observations(log: Log, codec: ObservationCodec) -> Columns:
    if log.observation_space is not None:
        whole: Any = log.observations
        parts = None
    elif (parts := _parts(log, codec)) is None:
        return {
            "vector": (log.observations - codec.offset[: codec.observed_size]).astype(np.float32)
        }

    def part(path: KeyPath, space: AnySpace) -> Array:
        return gather(part_of(whole, path) if parts is None else parts[path], (), space)

    try:
        seen = codec.joined(part)
    except (BadObservation, LookupError, TypeError) as error:
        raise InputError(
            f"{log.source} has observations in {log.observed}, which do not fit {codec.space}. "
            f"{error}"
        ) from None
    return seen | episodes.compressed(seen["image"]) if "image" in seen else seen


def _parts(log: Log, codec: ObservationCodec) -> dict[KeyPath, Array] | None:
    """Split its columns into the space's parts, unless a policy takes them as they are."""
    used, width = codec.used_parts, log.observations.shape[1]
    names = log.origin.columns.get("observations", [])
    try:
        places = column_names.columns_of_parts(names, codec.space)
    except InputError as error:
        raise InputError(f"{log.source}: {error}") from None
    if not places:
        counts = next((widths for widths in _widths(used) if sum(widths) == width), None)
        if counts is None and (codec.channels or width != codec.observed_size):
            raise InputError(
                f"{log.source} has {width} observed numbers, but the environment has {codec}."
            )
        named = isinstance(codec.space, spaces.Dict) and len(used) > 1
        if named and not (column_names.are_numbered(names) or log.origin.settings.observations):
            raise InputError(
                f"{log.source}: the column {names[0]!r} is named after none of the observation's "
                f"parts. Name the columns in columns.observations, in the order of {codec.space}."
            )
        if counts is None:
            return None
        ends = np.cumsum(counts)
        places = {path: [*range(b - n, b)] for path, b, n in zip(used, ends, counts, strict=True)}
    found = {}
    for (path, space), *counts in zip(used.items(), *_widths(used), strict=True):
        if len(columns := places.get(path, [])) not in counts:
            raise InputError(
                f"{log.source} has {len(columns)} columns for {'_'.join(map(str, path))}, and the "
                f"environment's {space} needs {counts[0]}."
            )
        values = log.observations[:, columns]
        if isinstance(space, CHOICES) and len(columns) > counts[0]:  # one-hot
            groups = np.split(values, np.cumsum(sizes(space))[:-1], axis=1)
            values = np.column_stack([one.argmax(axis=1) for one in groups]) + np.ravel(space.start)
        found[path] = values.reshape(len(values), *(space.shape or ()))
    return found


def _widths(parts: Mapping[KeyPath, AnySpace]) -> list[list[int]]:
    """Count each part's columns: with a choice as a number, and as a one-hot group."""
    plain = [math.prod(part.shape or ()) for part in parts.values()]
    return [plain, [spaces.flatdim(part) for part in parts.values()]]


def _with_vectors(logs: list[Log], preprocessor: Preprocessor) -> list[Log]:
    """Encode their actions as a policy gives them. Any that it observes follow in the same row."""
    codec, history, found = preprocessor.actions, preprocessor.history, []
    logs = [log.held(preprocessor.action_repeat) if log.origin.every_step else log for log in logs]
    for log in _nested_encoded(logs, codec) if codec.nested else _encoded(logs, codec):
        observed = history.of_episodes(log.actions, log.episode_starts)
        found.append(log._replace(actions=np.hstack([log.actions, observed])))
    return found


def _nested_encoded(logs: list[Log], codec: ActionCodec) -> Iterator[Log]:
    for log in logs:
        if not isinstance(log.action_space, spaces.Dict | spaces.Tuple):
            raise InputError(
                f"{log.source} has actions in {log.action_space}. Only a log that Reverie has "
                f"recorded can hold the Tuple or Dict of actions {codec.space}."
            )
        vectors = np.zeros((len(log.actions), codec.layout.size), np.float32)
        native = [codec.native(row) for row in log.actions[log.acted]]
        vectors[log.acted] = codec.encode(native, f"Each action of {log.source}")
        yield log._replace(actions=vectors)


def _encoded(logs: list[Log], codec: ActionCodec) -> Iterator[Log]:
    for log in logs:
        if log.actions.shape[1] != math.prod(codec.space.shape or ()):
            raise InputError(
                f"{log.source} has actions in {log.action_space}, but the environment has "
                f"{codec.space}."
            )
    for log in _clipped(logs, codec) if logs and codec.layout.kind == "range" else logs:
        acted, vectors = log.acted, np.zeros((len(log.actions), codec.layout.size), np.float32)
        if len(bad := np.flatnonzero(acted & ~codec.contains(log.actions))):
            reason = ""
            if shorter := log.origin.resampled_from:
                reason = (
                    f" Its rows are {duration(shorter[0])} apart, and a choice that changes within "
                    f"the logs' period of {duration(log.period or 0)} has no mean."
                )
            raise InputError(f"{_action_in(log, bad[0])}, which is outside {codec.space}.{reason}")
        vectors[acted] = codec.encode(log.actions[acted])
        yield log._replace(actions=vectors)


def _action_in(log: Log, row: int) -> str:
    return f"{log.source}: the action in row {log.row_number(row)} is {log.actions[row].tolist()}"


def _clipped(logs: list[Log], codec: ActionCodec) -> list[Log]:
    """Clip their actions, as an environment clips those of a policy."""
    low, high = map(np.array, codec.bounds)
    slack = 1e-6 * np.maximum(high - low, np.maximum(-low, high))
    beyond = [
        ((log.actions < low - slack) | (log.actions > high + slack)) & log.acted[:, None]
        for log in logs
    ]
    shares = sum(outside.sum(axis=0) for outside in beyond) / sum(log.acted.sum() for log in logs)
    if share := float(np.max(shares)):
        log, where = next(pair for pair in zip(logs, beyond, strict=True) if pair[1].any())
        fault = (
            f"{_action_in(log, int(where.any(axis=1).argmax()))}, and up to {100 * share:.2g}% of "
            f"the logs' actions are likewise outside the bounds, {low.tolist()} to {high.tolist()}."
        )
        if share > _MOST_CLIPPED and not log.origin.settings.clip_actions:
            raise InputError(
                f"{fault} If they are in other units, convert them. If they were clipped before "
                "they took effect, set columns.clip_actions = true."
            )
        logger.warning("%s They are clipped.", fault)
    return [log._replace(actions=np.clip(log.actions, low, high)) for log in logs]
