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
from reverie.spaces.parts import NUMERIC, KeyPath, assemble, clip_to, parts_of
from reverie.spaces.readings import Reading


class ObservationSampler:
    """Draws observations around those of training, since far from them a network saturates."""

    def __init__(self, bundle: PolicyBundle) -> None:
        self.random, self._codec = np.random.default_rng(0), bundle.preprocessor.observations
        self._decoder, size = ObservationDecoder(self._codec), self._codec.vector_size

        def is_scale(node: object) -> bool:
            return isinstance(node, dict) and {"mean", "std"} <= node.keys()

        stored = filter(is_scale, jax.tree.leaves((bundle.parameters, bundle.model), is_scale))
        fitting = [scale for scale in stored if scale["mean"].shape == (size,)]
        self._scales = fitting or [unscaled(size)]

    def observation(self, space: AnySpace) -> Any:
        """Draw from the agent's space, or from that of one member of its team."""
        codec, scale = self._codec, self._scales[self.random.integers(len(self._scales))]
        deviations = self.random.normal(0, self.random.choice([0.3, 1, 3]), codec.vector_size)
        row = {key: column[0] for key, column in codec.blank().items()}
        numbers = self._decoder.parts(row | {"vector": scale["mean"] + scale["std"] * deviations})
        readings = {path: reading for path, (*_, reading) in codec.places.items()}
        if space != codec.space:  # its parts lie end to end in the team's one vector
            parts, readings = dict(parts_of(space)), {}
            ends = np.cumsum([spaces.flatdim(part) for part in parts.values()])
            numbers = dict(zip(parts, np.split(numbers[()], ends), strict=False))

        def drawn(path: KeyPath, part: AnySpace) -> Any:
            if not isinstance(part, NUMERIC):
                return None
            if path == (masks.KEY,):
                return self.mask(part.shape).astype(part.dtype)
            if isinstance(part, spaces.Box):
                return self._box(part, readings.get(path), numbers.get(path))
            part = copy.copy(part)
            part.seed(int(self.random.integers(2**31)))
            return part.sample()

        return assemble(space, drawn)

    def mask(self, shape: Any) -> Array:
        return np.asarray(self.random.random(shape) < 0.7)

    def _box(self, space: spaces.Box, reading: Reading | None, numbers: Array | None) -> Array:
        shape, random = space.shape, self.random
        if reading and reading.kind == "codes":
            values = random.choice(np.concatenate(reading.codes), shape)
        elif reading and reading.kind == "image":  # stripes outlast resizing, as noise does not
            low, high = reading.pixel_range(space)
            stripes = sum(random.random(axis.shape) for axis in np.indices(shape, sparse=True))
            values = min(low) + (max(high) - min(low)) * np.mod(stripes, 1)
        else:
            values = np.zeros(shape) if numbers is None else numbers.reshape(shape)
        return clip_to(space, values)
