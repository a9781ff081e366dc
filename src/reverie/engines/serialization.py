"""What travels to a worker, and how large arrays are kept from travelling twice."""

import functools
import hashlib
import io
import pickle
import weakref
from collections import OrderedDict
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from reverie.core.arrays import Array
from reverie.runtime import resident

_KEPT = 128e6  # bytes of blobs that a worker holds on to

_arrived: dict[bytes, Array] = {}  # in a worker: its blobs, by digest
_shared: Any = None
# In the sender: the arrays that workers have kept and returned, and their names, by their ids.
_returned: weakref.WeakValueDictionary[bytes, Array] = weakref.WeakValueDictionary()
_names: dict[int, bytes] = {}


class Blob:
    """An array that many jobs use, such as a parent's weights. It is sent by its content's hash."""

    def __init__(self, array: Array) -> None:
        self.array = array

    @functools.cached_property
    def packed(self) -> tuple[bytes, bytes]:
        """The digest and the content."""
        content = pickle.dumps(self.array, pickle.HIGHEST_PROTOCOL)
        return hashlib.sha256(content).digest(), content


class Payload(NamedTuple):
    """A pickled value, and the blobs and the returned arrays that it refers to."""

    content: bytes
    blobs: dict[bytes, bytes]
    returned: dict[bytes, Array]


class Message(NamedTuple):
    """A job, and whatever else one particular worker lacks for it."""

    task: bytes
    shared: bytes | None
    blobs: dict[bytes, bytes]
    forget: list[bytes]


def _array(digest: bytes) -> Array:
    return _arrived[digest]


def _blob(digest: bytes) -> Blob:
    return Blob(_arrived[digest])


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, all_large_arrays: bool) -> None:
        super().__init__(file)
        self.blobs: dict[bytes, bytes] = {}
        self.returned: dict[bytes, Array] = {}
        self._all_large_arrays = all_large_arrays

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Blob):
            return _blob, (self._set_aside(value),)
        if name := _names.get(id(value)):
            self.returned[name] = value
            return _array, (name,)
        if self._all_large_arrays and type(value) is np.ndarray and value.nbytes >= resident.LARGE:
            return _array, (self._set_aside(Blob(value)),)
        return super().reducer_override(value)

    def _set_aside(self, blob: Blob) -> bytes:
        digest, content = blob.packed
        self.blobs[digest] = content
        return digest


def pack(value: Any, all_large_arrays: bool = False) -> Payload:
    file = io.BytesIO()
    packer = _Packer(file, all_large_arrays)
    packer.dump(value)
    return Payload(file.getvalue(), packer.blobs, packer.returned)


class SentBlobs:
    """The sender's record of what one worker has."""

    def __init__(self) -> None:
        self._shared = b""
        self._sizes: OrderedDict[bytes, int] = OrderedDict()  # the longest unused first
        self._total = 0
        self._held: set[bytes] = set()  # returned arrays, for as long as the sender has them too

    def opened(self, answer: bytes) -> Any:
        """The result in this worker's answer."""
        result, kept = pickle.loads(answer)
        for name, array in kept.items():
            _returned[name], _names[id(array)] = array, name
            weakref.finalize(array, _names.pop, id(array))
        self._held.update(kept)
        return result

    def deliver(self, task: Payload, shared: Payload) -> Message:
        needed = shared.blobs | task.blobs
        missing = {digest: blob for digest, blob in needed.items() if digest not in self._sizes}
        self._total += sum(map(len, missing.values()))
        for digest, blob in needed.items():
            self._sizes[digest] = len(blob)
            self._sizes.move_to_end(digest)
        returned = shared.returned | task.returned
        for name in returned.keys() - self._held:
            missing[name] = pickle.dumps(returned[name], pickle.HIGHEST_PROTOCOL)
        forget = [name for name in self._held if name not in _returned]
        self._held = self._held.difference(forget).union(returned)
        while self._total > _KEPT and len(self._sizes) > len(needed):
            digest, size = self._sizes.popitem(last=False)
            self._total -= size
            forget.append(digest)
        changed, self._shared = shared.content != self._shared, shared.content
        return Message(task.content, shared.content if changed else None, missing, forget)


def receive(message: Message) -> tuple[Any, Any]:
    """Unpack the task and the shared value, in a worker."""
    global _shared
    for digest in message.forget:
        del _arrived[digest]
    _arrived.update({digest: pickle.loads(blob) for digest, blob in message.blobs.items()})
    if message.shared is not None:
        _shared = pickle.loads(message.shared)
    return pickle.loads(message.task), _shared


def answer(result: Any) -> bytes:
    """Pack a job's result, in a worker, which holds on to the arrays that the job has kept."""
    _arrived.update(kept := resident.newly_kept())
    return cloudpickle.dumps((result, kept))
