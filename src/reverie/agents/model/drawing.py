"""What a model has in mind, as a picture."""

from typing import Any

import numpy as np

from reverie.agents.model.world_model import WorldModel
from reverie.core.arrays import Array, Tree
from reverie.nets.types import Observation
from reverie.spaces import pictures


def picture(model: WorldModel[Any], weights: Tree, observation: Observation) -> Array:
    """Draw the first row of a preprocessed observation: its image, or else its numbers as bars."""
    if "image" in observation:
        return pictures.of_image(np.asarray(observation["image"])[0])
    scale = model.vector_scale(weights)
    return pictures.of_vector(np.asarray((observation["vector"][0] - scale["mean"]) / scale["std"]))
