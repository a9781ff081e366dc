"""A model's latents, as sliders."""

from typing import Protocol, runtime_checkable

import numpy as np

from reverie.arrays import Array
from reverie.play.dream import Dreamer

_MOST = 128
_DEVIATIONS = 4


@runtime_checkable
class HasClasses(Protocol):
    @property
    def classes(self) -> int:
        """Its latents are one-hot, and lie in an array of (classes, latents)."""


class Sliders:
    """One chooses a categorical latent's class, or moves a continuous one."""

    def __init__(self, dreamer: Dreamer) -> None:
        model = dreamer.model
        state = dreamer.observe(dreamer.preprocessor.observations.blank())
        self._classes = model.classes if isinstance(model, HasClasses) else 0
        count = len(self.values(np.asarray(state["latents"])[0]))
        middle, spread = np.zeros(count), np.ones(count)
        self.are_observed = "carry" not in state  # the latents are the observation's numbers
        if self.are_observed:
            scale = model.vector_scale(dreamer.weights)
            middle, spread = (np.asarray(own)[:count] for own in (scale["mean"], scale["std"]))
        reach = _DEVIATIONS * spread
        self.ranges = np.stack([middle - reach, middle + reach, reach / 100], axis=1)
        if self._classes:
            self.ranges[:] = 0, self._classes - 1, 1

    def values(self, latents: Array) -> Array:
        shown = latents.reshape(self._classes, -1).argmax(axis=0) if self._classes else latents
        return shown[:_MOST]

    def moved(self, latents: Array, index: int, value: float) -> Array:
        latents = np.array(latents)
        if index < len(self.ranges):
            value = np.clip(value, *self.ranges[index, :2])
            if self._classes:
                latents.reshape(self._classes, -1)[:, index] = np.arange(self._classes) == round(
                    value
                )
            else:
                latents[index] = value
        return latents
