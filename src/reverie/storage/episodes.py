"""Recorded episodes, in shards.

A shard is a set of columns with one row per observation. An episode of T decisions has T + 1
rows: row t holds observation t with the action, reward and ending that followed it, and the last
row holds the final observation with zeros. `lengths` gives each episode's number of rows. Images
are compressed one by one, end to end in `image`, and `image_ends` says where each stops.
"""

import math
from collections.abc import Collection, Sequence
from pathlib import Path

import cachetools
import numpy as np
import zstandard

from reverie.core.arrays import Array, Columns
from reverie.core.errors import InputError
from reverie.storage import files, versions

Shard = Columns
KEPT_STARTS, _STARTS_BYTES = 128, 2**17
_CACHED_BYTES = 2**25


class ShardWriter:
    """Builds a shard from episodes that are played side by side."""

    def __init__(self) -> None:
        self._compressor = zstandard.ZstdCompressor(level=1)
        self._episodes: list[Array] = []
        self._columns: dict[str, list[Array]] = {}
        self._images: list[bytes] = []

    def add(self, episodes: Array, row: Columns) -> None:
        """Append a row to each of these episodes. Columns left out are filled with zeros."""
        self._episodes.append(episodes)
        self._images += [
            self._compressor.compress(image.tobytes()) for image in row.get("image", ())
        ]
        for name in (row.keys() | self._columns.keys()) - {"image"}:
            parts = self._columns.setdefault(name, [])
            if name in row:
                parts.append(np.array(row[name]))
            else:
                parts.append(np.zeros((len(episodes), *parts[0].shape[1:]), parts[0].dtype))

    def shard(self) -> Shard:
        episodes = np.concatenate(self._episodes)
        order = np.argsort(episodes, kind="stable")
        shard = {
            name: np.concatenate(parts).take(order, axis=0) for name, parts in self._columns.items()
        }
        if self._images:
            shard |= joined_images([self._images[row] for row in order])
        return shard | {"lengths": np.bincount(episodes)}


def compressed(images: Array) -> Shard:
    compressor = zstandard.ZstdCompressor(level=1)
    return joined_images([compressor.compress(image.tobytes()) for image in images])


def joined_images(images: Sequence[bytes]) -> Shard:
    return {
        "image": np.frombuffer(b"".join(images), np.uint8),
        "image_ends": np.cumsum([len(image) for image in images]),
    }


def last_rows(shard: Shard) -> Array:
    """The rows that hold an episode's final observation, and no action."""
    return np.cumsum(shard["lengths"]) - 1


def first_rows(shard: Shard) -> Array:
    return np.cumsum(shard["lengths"]) - shard["lengths"]


def episode_bounds(shard: Shard) -> Array:
    """The first and the last row of each row's episode, as (2, rows)."""
    return np.repeat([first_rows(shard), last_rows(shard)], shard["lengths"], axis=1)


def action_rows(shard: Shard) -> Array:
    return np.delete(np.arange(shard["lengths"].sum()), last_rows(shard))


def concatenated(shards: Sequence[Shard]) -> Shard:
    if len(shards) == 1:
        return dict(shards[0])
    whole = {name: np.concatenate([shard[name] for shard in shards]) for name in shards[0]}
    if "image" in whole:
        sizes = [np.diff(shard["image_ends"], prepend=0) for shard in shards]
        whole["image_ends"] = np.cumsum(np.concatenate(sizes))
    return whole


def only(shard: Shard, chosen: Array) -> Shard:
    """The episodes for which `chosen` is true."""
    if chosen.all():
        return dict(shard)
    return some_rows(shard, np.repeat(chosen, shard["lengths"]), shard["lengths"][chosen])


def some_rows(shard: Shard, rows: Array, lengths: Array) -> Shard:
    """The rows for which `rows` is true, as episodes of these lengths."""
    apart = "lengths", "image", "image_ends"
    part = {
        name: column.compress(rows, axis=0) for name, column in shard.items() if name not in apart
    }
    if "image" in shard:
        sizes = np.diff(shard["image_ends"], prepend=0)
        part["image"] = shard["image"][np.repeat(rows, sizes)]
        part["image_ends"] = np.cumsum(sizes[rows])
    return part | {"lengths": lengths}


def compressed_images(shard: Shard, rows: Sequence[int] | Array) -> list[bytes]:
    ends = np.append(0, shard["image_ends"])
    return [shard["image"][ends[row] : ends[row + 1]].tobytes() for row in rows]


def decompressed(packed: bytes, count: int, shape: tuple[int, ...]) -> Array:
    """Decompress `count` images that lie end to end."""
    reader = zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True)
    return np.frombuffer(reader.read(count * math.prod(shape)), np.uint8).reshape(count, *shape)


def images(shard: Shard, rows: Sequence[int] | Array, shape: tuple[int, ...]) -> Array:
    return decompressed(b"".join(compressed_images(shard, rows)), len(rows), shape)


def observations(shard: Shard, rows: Array, image: tuple[int, ...] | None) -> Shard:
    """Some rows' observations, as a policy takes them. `image` is the images' shape, if any."""
    seen = {"vector": shard["vector"][rows]} if "vector" in shard else {}
    return seen | ({"image": images(shard, rows, image)} if image else {})


def has_enough_starts(starts: Columns) -> bool:
    return any(len(column) >= _most_starts(starts) for column in starts.values())


def with_starts(starts: Columns, shard: Shard, image: tuple[int, ...] | None) -> Columns:
    """These first observations and the shard's, up to as many as an agent file keeps."""
    rows = np.flatnonzero(shard["first"]) if "first" in shard else first_rows(shard)
    if has_enough_starts(starts) or not len(rows):
        return starts
    more = observations(shard, rows[:KEPT_STARTS], image)
    joined = {
        key: np.concatenate([starts.get(key, column[:0]), column]) for key, column in more.items()
    }
    return {key: column[: _most_starts(joined)] for key, column in joined.items()}


def _most_starts(starts: Columns) -> int:
    row_bytes = sum(column[0].nbytes for column in starts.values())
    return min(max(_STARTS_BYTES // row_bytes, 1), KEPT_STARTS)


def _size(shard: Shard) -> int:
    return sum(column.nbytes for column in shard.values())


class ShardStore:
    """A folder of shards, known by name."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._cache = cachetools.LRUCache[tuple[str, ...], Shard](_CACHED_BYTES, _size)

    def path(self, name: str) -> Path:
        return self.folder / f"{name}.safetensors"

    def write(self, name: str, shard: Shard) -> None:
        self.folder.mkdir(exist_ok=True)
        self._cache.clear()
        files.write_atomically(self.path(name), files.pack(versions.EPISODES, shard))

    def read(self, name: str, columns: Collection[str] | None = None) -> Shard:
        return files.unpack(versions.EPISODES, self.path(name), columns)

    def read_cached(self, name: str, *columns: str) -> Shard:
        """Read through a cache. The result is shared, so it must not be changed."""
        if (shard := self._cache.get((name, *columns))) is None:
            shard = self.read(name, columns)
            if _size(shard) <= _CACHED_BYTES:
                self._cache[name, *columns] = shard
        return shard

    def damaged(self, names: Collection[str]) -> list[str]:
        """The named shards that are missing, or not as they were written."""
        lost = []
        for name in names:
            try:
                files.unpack(versions.EPISODES, self.path(name), ["lengths"], verify=True)
            except InputError:
                lost.append(name)
        return lost

    def keep_only(self, names: Collection[str]) -> None:
        for path in self.folder.glob("*.safetensors*"):
            if path.stem not in names:
                path.unlink()
