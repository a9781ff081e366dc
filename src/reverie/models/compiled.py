"""The methods of any `WorldModel`, compiled once for each model and shape."""

import functools
from typing import Any

import jax

from reverie.arrays import Tree
from reverie.models.world_model import Imagined, ModelState, WorldModel, step_keys
from reverie.nets.types import Observation, Tensor

_for_each_model = functools.partial(jax.jit, static_argnums=0)


@_for_each_model
def observe(
    model: WorldModel[Any],
    weights: Tree,
    observation: Observation,
    state: ModelState | None = None,
    action: Tensor | None = None,
) -> ModelState:
    return model.observe(weights, observation, state, action)


@_for_each_model
def imagine(
    model: WorldModel[Any],
    weights: Tree,
    state: ModelState,
    action: Tensor,
    seeds: Tensor | None = None,
    time: int = 0,
) -> Imagined:
    """Drawn, with a seed for each row, or else as expected."""
    return model.imagine(weights, state, action, None if seeds is None else step_keys(seeds, time))


@_for_each_model
def decode(model: WorldModel[Any], weights: Tree, state: ModelState) -> Observation:
    return model.decode(weights, state)
