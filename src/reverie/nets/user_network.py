"""A network that the user wrote, as pure `init` and `apply` in a file of their own.

Its weights are kept as a flat list of arrays, so they store like any others, whatever containers
the user's functions put them in.
"""

import contextlib
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from reverie.core import user_code
from reverie.core.arrays import Array
from reverie.core.errors import InputError
from reverie.nets.types import ImageShape, Observation, Unstored
from reverie.runtime.limits import require_memory

_CONTRACT = (
    "init(key, observation, **kwargs) must return a tree of float arrays, and apply(weights, "
    "observation) one vector of floats, both in JAX, for a single observation."
)


@dataclass(frozen=True)
class UserNetwork:
    fingerprint: str
    kwargs: str  # as JSON, which can be hashed
    image: ImageShape | None
    vector: int
    shapes: tuple[tuple[int, ...], ...] = ()
    features: int = 0
    file: str = field(default="", compare=False)
    code: Unstored = field(default=None, compare=False, repr=False)  # a `user_code.Bundle`

    @classmethod
    def from_file(cls, file: str, kwargs: str, image: ImageShape | None, vector: int) -> Self:
        """Run the file, and trace its functions to find their sizes and their faults."""
        if not file.endswith(".py"):
            raise InputError(f"network.file must be a .py file with init and apply, not {file}.")
        fingerprint, code = user_code.fingerprint(file), user_code.bundle(file)
        net = cls(fingerprint, kwargs, image, vector, file=file, code=code)
        _, apply = net.code.load("init"), net.code.load("apply")
        with net._explained("init"):
            weights = net._traced_weights()
        leaves = jax.tree.leaves(weights)
        if not leaves or not all(jnp.issubdtype(leaf.dtype, jnp.floating) for leaf in leaves):
            raise InputError(f"In {file}, init returns {weights}. {_CONTRACT}")
        with net._explained("apply"):
            features = jax.eval_shape(apply, weights, net._example())
        if getattr(features, "ndim", 0) != 1 or not features.size:
            raise InputError(f"In {file}, apply returns {features}. {_CONTRACT}")
        net = replace(net, shapes=tuple(leaf.shape for leaf in leaves), features=features.size)
        require_memory(48.0 * net.size, f"Training the network of {file}", "Make it smaller.")
        return net

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes))

    def init(self, random: np.random.Generator) -> list[Array]:
        weights = self._init(jax.random.key(random.integers(2**31)))
        return [np.array(leaf, np.float32) for leaf in jax.tree.leaves(weights)]

    def apply(self, weights: Sequence[Array], inputs: Observation) -> jax.Array:
        """The features of each row. Each row may have weights of its own."""
        structure = jax.tree.structure(self._traced_weights())
        axis = 0 if weights[0].ndim > len(self.shapes[0]) else None
        apply = jax.vmap(self.code.load("apply"), (axis, 0))
        return apply(jax.tree.unflatten(structure, weights), dict(inputs)).astype(jnp.float32)

    def _init(self, key: jax.Array) -> object:
        return self.code.load("init")(key, self._example(), **json.loads(self.kwargs))

    def _traced_weights(self) -> object:
        return jax.eval_shape(lambda: self._init(jax.random.key(0)))

    def _example(self) -> Observation:
        shapes = {"image": self.image, "vector": self.vector}
        return {name: jnp.zeros(shape, jnp.float32) for name, shape in shapes.items() if shape}

    @contextlib.contextmanager
    def _explained(self, function: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            reason = str(error).partition("\n")[0]
            shapes = {name: part.shape for name, part in self._example().items()}
            raise InputError(
                f"In {self.file}, {function} raised {type(error).__name__}: {reason}\n"
                f"{_CONTRACT} That is a dict of arrays, here of the shapes {shapes}."
            ) from None
