"""Varied raw observations, on which a graph is compared with its agent."""

import copy
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from reverie.agents.policy import PolicyBundle
from reverie.core.arrays import AnySpace, Array
from reverie.nets.normalisation import unscaled
from reverie.spaces import masks
from reverie.spaces.decoding import ObservationDecoder
from reverie.spaces.parts import NUMERIC, KeyPath, parts_of
from reverie.spaces.readings import Reading, bounds_of


class Samples:
    """Numbers lie around those of training, since far from them a network does only one thing."""

    def __init__(self, bundle: PolicyBundle) -> None:
        self.random, self._codec = np.random.default_rng(0), bundle.preprocessor.observations
        self._decoder, size = ObservationDecoder(self._codec), self._codec.vector_size

        def is_scale(node: object) -> bool:
            return isinstance(node, dict) and {"mean", "std"} <= node.keys()

        stored = filter(is_scale, jax.tree.leaves((bundle.parameters, bundle.model), is_scale))
        self._scales = [own for own in stored if own["mean"].shape == (size,)] or [unscaled(size)]

    def observation(self, space: AnySpace) -> Any:
        """The space is the agent's, or that of one member of its team."""
        codec, scale = self._codec, self._scales[self.random.integers(len(self._scales))]
        deviations = self.random.normal(0, self.random.choice([0.3, 1, 3]), codec.vector_size)
        row = {key: own[0] for key, own in codec.blank().items()}
        numbers = self._decoder.parts(row | {"vector": scale["mean"] + scale["std"] * deviations})
        readings = {path: reading for path, (*_, reading) in codec.places.items()}
        if space != codec.space:  # its parts lie end to end in the team's one vector
            parts, readings = dict(parts_of(space)), {}
            ends = np.cumsum([spaces.flatdim(part) for part in parts.values()])
            numbers = dict(zip(parts, np.split(numbers[()], ends), strict=False))

        def drawn(path: KeyPath, part: AnySpace) -> Any:
            if isinstance(part, spaces.Dict):
                return {key: drawn((*path, key), own) for key, own in part.items()}
            if isinstance(part, spaces.Tuple):
                return tuple(drawn((*path, at), own) for at, own in enumerate(part))
            if not isinstance(part, NUMERIC):
                return None
            if path == (masks.KEY,):
                return self.mask(part.shape).astype(part.dtype)
            if isinstance(part, spaces.Box):
                return self._box(part, readings.get(path), numbers.get(path))
            part = copy.copy(part)
            part.seed(int(self.random.integers(2**31)))
            return part.sample()

        return drawn((), space)

    def mask(self, shape: Any) -> Array:
        return np.asarray(self.random.random(shape) < 0.7)

    def _box(self, space: spaces.Box, reading: Reading | None, numbers: Array | None) -> Array:
        shape, random = space.shape, self.random
        if reading and reading.kind == "codes":
            values = random.choice(np.concatenate(reading.codes), shape)
        elif reading and reading.kind == "image":  # stripes outlast resizing, as noise does not
            low, high = (reading.low, reading.high) if reading.low else bounds_of(space)
            stripes = sum(random.random(axis.shape) for axis in np.indices(shape, sparse=True))
            values = min(low) + (max(high) - min(low)) * np.mod(stripes, 1)
        else:
            values = np.zeros(shape) if numbers is None else numbers.reshape(shape)
        whole = not np.issubdtype(space.dtype, np.floating)
        values = np.clip(np.rint(values) if whole else values, space.low, space.high)
        return np.asarray(values, space.dtype)
