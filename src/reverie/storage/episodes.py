"""Recorded episodes, in shards that are sampled without being loaded whole.

A shard is a set of columns with one row per observation. An episode of T decisions has T + 1
rows: row t holds observation t with the action, reward and ending that followed it, and the last
row holds the final observation with zeros. `lengths` gives each episode's number of rows. Images
are compressed one by one, end to end in `image`, and `image_ends` says where each stops.
"""

import logging
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
import zstandard

from reverie.arrays import Array
from reverie.errors import InputError
from reverie.storage import files

Shard = dict[str, Array]

FORMAT = files.Format("episodes", 1)

log = logging.getLogger(__name__)


class Recorder:
    """Builds a shard from episodes that are played side by side."""

    def __init__(self) -> None:
        self._compressor = zstandard.ZstdCompressor(level=1)
        self._lanes: list[Array] = []
        self._columns: dict[str, list[Array]] = {}
        self._images: list[bytes] = []

    def add(self, lanes: Array, row: dict[str, Array]) -> None:
        """Append a row to each lane's episode. Columns left out are filled with zeros."""
        self._lanes.append(lanes)
        self._images += [
            self._compressor.compress(image.tobytes()) for image in row.get("image", ())
        ]
        for name in (row.keys() | self._columns.keys()) - {"image"}:
            parts = self._columns.setdefault(name, [])
            if name in row:
                parts.append(np.array(row[name]))
            else:
                parts.append(np.zeros((len(lanes), *parts[0].shape[1:]), parts[0].dtype))

    def shard(self) -> Shard:
        lanes = np.concatenate(self._lanes)
        order = np.argsort(lanes, kind="stable")
        shard = {name: np.concatenate(parts)[order] for name, parts in self._columns.items()}
        if self._images:
            shard |= _joined([self._images[row] for row in order])
        return shard | {"lengths": np.bincount(lanes)}


def _joined(images: Sequence[bytes]) -> Shard:
    return {
        "image": np.frombuffer(b"".join(images), np.uint8),
        "image_ends": np.cumsum([len(image) for image in images]),
    }


def concatenated(shards: Sequence[Shard]) -> Shard:
    whole = {name: np.concatenate([shard[name] for shard in shards]) for name in shards[0]}
    if "image" in whole:
        sizes = [np.diff(shard["image_ends"], prepend=0) for shard in shards]
        whole["image_ends"] = np.cumsum(np.concatenate(sizes))
    return whole


def only(shard: Shard, chosen: Array) -> Shard:
    """The episodes for which `chosen` is true."""
    rows = np.repeat(chosen, shard["lengths"])
    apart = "lengths", "image", "image_ends"
    part = {name: column[rows] for name, column in shard.items() if name not in apart}
    if "image" in shard:
        sizes = np.diff(shard["image_ends"], prepend=0)
        part |= {
            "image": shard["image"][np.repeat(rows, sizes)],
            "image_ends": np.cumsum(sizes[rows]),
        }
    return part | {"lengths": shard["lengths"][chosen]}


def images(shard: Shard, rows: Sequence[int] | Array, shape: tuple[int, ...]) -> Array:
    """Decompress some of a shard's images."""
    decompressor, ends = zstandard.ZstdDecompressor(), shard["image_ends"]
    frames = np.empty((len(rows), *shape), np.uint8)
    for frame, row in zip(frames, rows, strict=True):
        packed = shard["image"][ends[row - 1] if row else 0 : ends[row]]
        frame.reshape(-1)[:] = np.frombuffer(decompressor.decompress(packed.data), np.uint8)
    return frames


def observations(shard: Shard, rows: Array, image: tuple[int, ...] | None) -> Shard:
    """Some rows' observations, as a policy takes them. `image` is the images' shape, if any."""
    seen = {"vector": shard["vector"][rows]} if "vector" in shard else {}
    return seen | ({"image": images(shard, rows, image)} if image else {})


class EpisodeStore:
    """A folder of shards, known by name. Memory use follows the sample, not the store."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, name: str) -> Path:
        return self.folder / f"{name}.safetensors"

    def write(self, name: str, shard: Shard) -> None:
        self.folder.mkdir(exist_ok=True)
        files.write_atomically(self.path(name), files.pack(FORMAT, shard))

    def read(self, name: str, columns: Collection[str] | None = None) -> Shard:
        return files.unpack(FORMAT, self.path(name), columns)

    def is_intact(self, name: str) -> bool:
        try:
            files.unpack(FORMAT, self.path(name), ["lengths"], verify=True)
        except InputError as error:
            log.warning("%s", error)
            return False
        return True

    def keep_only(self, names: Collection[str]) -> None:
        for path in self.folder.glob("*.safetensors*"):
            if path.stem not in names:
                path.unlink()

    def sample_images(self, names: Sequence[str], count: int, random: np.random.Generator) -> Shard:
        """Images drawn uniformly from all the shards, shuffled and still compressed."""
        drawn: list[bytes] = []
        for name, rows in self._draw_rows(names, count, random):
            shard = self.read(name, ("image", "image_ends"))
            ends = np.append(0, shard["image_ends"])
            drawn += [shard["image"][ends[row] : ends[row + 1]].tobytes() for row in rows]
        return _joined([drawn[index] for index in random.permutation(count)])

    def sample_windows(
        self, names: Sequence[str], count: int, length: int, random: np.random.Generator
    ) -> Shard:
        """Shuffled runs of `length` decisions and the row after, each within a single episode.

        Where the episode ends sooner its last row repeats, and `valid` is false. Windows start up
        to a length before the row that was drawn, so an episode's first rows get their share.
        """
        parts = []
        for name, rows in self._draw_rows(names, count, random):
            shard = self.read(name)
            lengths = shard.pop("lengths")
            episode = np.searchsorted(np.cumsum(lengths), rows, side="right")
            last = np.cumsum(lengths)[episode] - 1
            start = np.maximum(
                rows - random.integers(length, size=len(rows)), last + 1 - lengths[episode]
            )
            window = np.minimum(start, last - 1)[:, None] + np.arange(length + 1)
            part = {key: column[np.minimum(window, last[:, None])] for key, column in shard.items()}
            parts.append(part | {"valid": window < last[:, None]})
        order = random.permutation(count)
        return {key: np.concatenate([part[key] for part in parts])[order] for key in parts[0]}

    def _draw_rows(
        self, names: Sequence[str], count: int, random: np.random.Generator
    ) -> Iterator[tuple[str, Array]]:
        sizes = np.array([self.read(name, ("lengths",))["lengths"].sum() for name in names])
        shares = random.multinomial(count, sizes / sizes.sum())
        for name, size, share in zip(names, sizes, shares, strict=True):
            if share:
                yield name, random.integers(size, size=share)
