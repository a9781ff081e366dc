"""Where a dream begins when there is no real environment."""

from typing import Any

import jax
import numpy as np

from reverie.arrays import Columns, Tree
from reverie.envs.observations import ObservationCodec
from reverie.models import compiled
from reverie.models.world_model import WorldModel


def average_observation(model: WorldModel[Any], weights: Tree, codec: ObservationCodec) -> Columns:
    """For an agent that keeps no first observations."""
    state = compiled.observe(model, weights, codec.blank())
    state = {**state, "latents": np.zeros(state["latents"].shape, np.float32)}
    seen = jax.device_get(dict(compiled.decode(model, weights, state)))
    if "vector" in seen:
        seen["vector"] = np.asarray(model.vector_scale(weights)["mean"])[None]
    return seen
