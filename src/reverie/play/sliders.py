"""Sliders for the latents that visibly change a dream."""

from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from reverie.core.arrays import Array
from reverie.play.dream import DreamingAgent

_MOST_OF_A_PICTURE = 16
_DEVIATIONS = 4
_VISIBLE = 4  # the least mean change of a pixel, out of 255, from one end of a slider to the other


@runtime_checkable
class HasClasses(Protocol):
    """A model with one-hot latents. Its frames come from its memory, and hardly from those."""

    @property
    def classes(self) -> int: ...


class Slider(NamedTuple):
    name: str
    latent: int
    low: float
    high: float

    def moved(self, latents: Array, value: float) -> Array:
        latents = np.array(latents)
        latents[self.latent] = np.clip(value, self.low, self.high)
        return latents


def sliders_of(agent: DreamingAgent, names: list[str]) -> list[Slider]:
    """A picture's strongest latents, and then the observed numbers that have these names."""
    if isinstance(agent.model, HasClasses):
        return []
    state = agent.first_state()
    latents = np.asarray(state["latents"])[0]
    first_number = len(latents) - agent.preprocessor.observations.vector_size

    def effect(at: int) -> float:
        slider = Slider("", at, -_DEVIATIONS, _DEVIATIONS)
        ends = slider.moved(latents, slider.low), slider.moved(latents, slider.high)
        low, high = (agent.decode({**state, "latents": end[None]})["image"] for end in ends)
        return float(np.abs(high - low.astype(float)).mean())

    effects = {at: change for at in range(first_number) if (change := effect(at)) >= _VISIBLE}
    strongest = sorted(effects, key=lambda at: -effects[at])[:_MOST_OF_A_PICTURE]
    sliders = [
        Slider(f"feature {number}", at, -_DEVIATIONS, _DEVIATIONS)
        for number, at in enumerate(strongest, 1)
    ]
    middle, spread = np.zeros(len(names)), np.ones(len(names))
    if getattr(agent.model, "LATENTS_ARE_NUMBERS", False):  # and so not standardised
        scale = agent.model.vector_scale(agent.weights)
        middle, spread = np.asarray(scale["mean"]), np.asarray(scale["std"])
    low, high = ((middle + end * spread).tolist() for end in (-_DEVIATIONS, _DEVIATIONS))
    return sliders + [
        Slider(name, first_number + at, low[at], high[at]) for at, name in enumerate(names)
    ]
