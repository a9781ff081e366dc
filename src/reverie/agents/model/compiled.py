"""The methods of any `WorldModel`, compiled once for each model and shape."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from reverie.agents.model.world_model import Imagined, ModelState, WorldModel, step_keys
from reverie.core.arrays import Tree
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
    temperature: float | None = None,
) -> Imagined:
    """Take one step. With a seed for each row it is sampled, and with none it is the mean."""
    keys = None if seeds is None else step_keys(seeds, time)
    return model.imagine(weights, state, action, keys, temperature)


@_for_each_model
def rollout(
    model: WorldModel[Any],
    weights: Tree,
    start: ModelState,
    actions: Tensor,
    seeds: Tensor | None,
    temperature: float | None = None,
) -> tuple[Observation, jax.Array, jax.Array]:
    """Imagine observations, rewards and chances of going on, from one start.

    `actions` and each of the results are (horizon, rows, ...).
    """

    def step(
        state: ModelState, now: tuple[jax.Array, Tensor]
    ) -> tuple[ModelState, tuple[Observation, jax.Array, jax.Array]]:
        keys = None if seeds is None else step_keys(seeds, now[0])
        state, reward, continues = model.imagine(weights, state, now[1], keys, temperature)
        return state, (model.decode(weights, state), reward, continues)

    first = jax.tree.map(lambda row: jnp.repeat(row, actions.shape[1], axis=0), start)
    return jax.lax.scan(step, first, (jnp.arange(len(actions)), actions))[1]


@_for_each_model
def decode(model: WorldModel[Any], weights: Tree, state: ModelState) -> Observation:
    return model.decode(weights, state)
