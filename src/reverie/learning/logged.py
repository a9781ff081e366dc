"""A robot's logs, as recorded episodes."""

import logging
import math
from collections.abc import Iterator, Mapping

import numpy as np
from gymnasium import spaces

from reverie.arrays import Array, Columns
from reverie.envs.parts import BadObservation, KeyPath, gather, part_of
from reverie.envs.preprocessor import Preprocessor
from reverie.errors import InputError
from reverie.storage import episodes
from reverie.storage.episodes import Shard
from reverie.storage.robot_logs.log import Log

_PIECE = 4096  # decisions in a shard of the replay buffer, which drops them together
_STREAM = -1  # no copy of the environment has this number

logger = logging.getLogger(__name__)


def shard_of(log: Log, preprocessor: Preprocessor, rows: slice = slice(None)) -> Shard:
    """The first of the rows begins an episode, and the last ends one."""
    starts = np.append(True, log.episode_starts[rows][1:])
    acted = ~np.append(starts[1:], True)
    shard = _observations(log, preprocessor, rows) | {
        "action": _actions(log, preprocessor, rows),
        "terminated": acted & (False if log.terminated is None else log.terminated[rows] != 0),
        "lengths": np.diff(np.flatnonzero(np.append(starts, True))),
    }
    if log.rewards is not None:
        shard["reward"] = np.where(acted, log.rewards[rows], 0).astype(np.float32)
    return shard


def for_replay(logs: Mapping[str, Log], preprocessor: Preprocessor) -> list[Shard]:
    """With the columns that a `ReplayMemory` needs."""
    if logs and preprocessor.action_repeat > 1:
        logger.warning(
            "action_repeat is %d, so each row of the logs is taken to span that many steps.",
            preprocessor.action_repeat,
        )
    return [shard for log in logs.values() for shard in _pieces(log, preprocessor)]


def _pieces(log: Log, preprocessor: Preprocessor) -> Iterator[Shard]:
    if log.rewards is None:
        raise InputError(
            f"{log.source} has no rewards, and a replay buffer needs them. Add them, or use mpc "
            "with a reward.function."
        )
    acted = np.flatnonzero(~np.append(log.episode_starts[1:], True))
    for at in range(0, len(acted), _PIECE):
        rows = slice(acted[at], acted[at : at + _PIECE][-1] + 2)
        first = log.episode_starts[rows]
        streams = np.full(len(first), _STREAM, np.int32)
        yield shard_of(log, preprocessor, rows) | {"first": first, "stream": streams}


def _observations(log: Log, preprocessor: Preprocessor, rows: slice) -> Columns:
    codec = preprocessor.observations
    if log.observation_space is None:
        if codec.channels or log.observations.shape[1] != codec.vector_size:
            raise InputError(
                f"{log.source} has {log.observations.shape[1]} observed numbers, but the "
                f"environment has {codec}."
            )
        return {"vector": log.observations[rows]}

    def part(path: KeyPath, space: spaces.Space[object]) -> Array:
        return gather(part_of(log.observations, path)[rows], (), space)

    try:
        seen = codec.joined(part)
    except (BadObservation, LookupError, TypeError) as error:
        raise InputError(
            f"{log.source} has observations in {log.observation_space}, which do not fit "
            f"{codec.space}. {error}"
        ) from None
    return seen | episodes.compressed(seen["image"]) if "image" in seen else seen


def _actions(log: Log, preprocessor: Preprocessor, rows: slice) -> Array:
    codec, actions = preprocessor.actions, log.actions[rows]
    if codec.nested:
        raise InputError(f"A log cannot hold the Tuple or Dict of actions {codec.space}.")
    if actions.shape[1] != math.prod(codec.space.shape or ()):
        raise InputError(
            f"{log.source} has actions in {log.action_space}, but the environment has "
            f"{codec.space}."
        )
    acted = ~np.append(log.episode_starts[rows][1:], True)
    if len(bad := np.flatnonzero(acted & ~codec.contains(actions))):
        raise InputError(
            f"{log.source}: the action in row {log.row_number((rows.start or 0) + bad[0])} is "
            f"{actions[bad[0]].tolist()}, which is outside {codec.space}."
        )
    vectors = np.zeros((len(actions), codec.layout.size), np.float32)
    vectors[acted] = codec.encode(actions[acted])
    return vectors
