"""Where a dream begins when there is no real environment."""

from typing import Any

import jax
import numpy as np

from reverie.agents.model import compiled
from reverie.agents.model.world_model import WorldModel
from reverie.core.arrays import Columns, Tree
from reverie.spaces.observations import ObservationCodec


def average_observation(model: WorldModel[Any], weights: Tree, codec: ObservationCodec) -> Columns:
    """A start for the dreams of an agent that keeps no first observations."""
    state = compiled.observe(model, weights, codec.blank())
    state = {**state, "latents": np.zeros(state["latents"].shape, np.float32)}
    seen = jax.device_get(dict(compiled.decode(model, weights, state)))
    if "vector" in seen:
        seen["vector"] = np.asarray(model.vector_scale(weights)["mean"])[None]
    return seen
