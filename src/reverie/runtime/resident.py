"""A learner's arrays, which stay in its process and on its device from one job to the next.

A job returns copies, so a checkpoint can always be written and a lost worker costs only its job.
The next job is sent only those that have since been replaced (`engines/serialization.py`).
"""

import secrets
import weakref
from typing import Any, TypeVar

import numpy as np

from reverie.core.arrays import Array

LARGE = 16_384  # bytes, below which sending an array costs less than keeping track of it

T = TypeVar("T")

_on_device: dict[int, Any] = {}  # by the id of the copy
_new: weakref.WeakValueDictionary[bytes, Array] = weakref.WeakValueDictionary()


def kept(tree: T) -> T:
    """Keep these arrays where they are, and return NumPy's copies, which nothing may change."""
    import jax

    def copy_of(leaf: Any, fetched: Any) -> Any:
        if not isinstance(fetched, np.ndarray) or fetched.nbytes < LARGE:
            return fetched
        copy = np.ascontiguousarray(fetched).view()  # JAX holds on to `fetched` itself
        copy.flags.writeable = False
        _new[secrets.token_bytes(16)], _on_device[id(copy)] = copy, leaf
        weakref.finalize(copy, _on_device.pop, id(copy))
        return copy

    return jax.tree.map(copy_of, tree, jax.device_get(tree))


def placed(tree: T) -> T:
    """The tree with the device's own arrays in place of their copies, for compiled code."""
    import jax

    return jax.tree.map(lambda leaf: _on_device.get(id(leaf), leaf), tree)


def newly_kept() -> dict[bytes, Array]:
    """The copies that `kept` has made since the last call, each under a name of its own."""
    found = dict(_new)
    _new.clear()
    return found
