"""Those of a model's latents that visibly change the dream, as sliders."""

from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from reverie.core.arrays import Array
from reverie.play.dream import Dreamer

_MOST_OF_A_PICTURE = 16
_DEVIATIONS = 4
_VISIBLE = 4  # the least mean change of a pixel, out of 255, from one end of a slider to the other


@runtime_checkable
class HasClasses(Protocol):
    @property
    def classes(self) -> int:
        """Its latents are one-hot. Its frames come from its memory, and hardly from those."""


class Slider(NamedTuple):
    name: str
    latent: int
    low: float
    high: float

    def moved(self, latents: Array, value: float) -> Array:
        latents = np.array(latents)
        latents[self.latent] = np.clip(value, self.low, self.high)
        return latents


def sliders_of(dreamer: Dreamer, names: list[str]) -> list[Slider]:
    """A picture's strongest latents, and then the observed numbers that have these names."""
    if isinstance(dreamer.model, HasClasses):
        return []
    state = dreamer.first_state()
    latents = np.asarray(state["latents"])[0]
    first_number = len(latents) - dreamer.preprocessor.observations.vector_size

    def effect(at: int) -> float:
        slider = Slider("", at, -_DEVIATIONS, _DEVIATIONS)
        ends = slider.moved(latents, slider.low), slider.moved(latents, slider.high)
        low, high = (dreamer.decode({**state, "latents": own[None]})["image"] for own in ends)
        return float(np.abs(high - low.astype(float)).mean())

    effects = {at: own for at in range(first_number) if (own := effect(at)) >= _VISIBLE}
    strongest = sorted(effects, key=lambda at: -effects[at])[:_MOST_OF_A_PICTURE]
    sliders = [
        Slider(f"feature {number}", at, -_DEVIATIONS, _DEVIATIONS)
        for number, at in enumerate(strongest, 1)
    ]
    middle, spread = np.zeros(len(names)), np.ones(len(names))
    if "carry" not in state:  # its latents are the numbers themselves, and not standardised
        scale = dreamer.model.vector_scale(dreamer.weights)
        middle, spread = np.asarray(scale["mean"]), np.asarray(scale["std"])
    low, high = ((middle + own * spread).tolist() for own in (-_DEVIATIONS, _DEVIATIONS))
    return sliders + [
        Slider(name, first_number + at, low[at], high[at]) for at, name in enumerate(names)
    ]
