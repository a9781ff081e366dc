"""What every learned model offers, whatever its networks."""

from typing import Any, NamedTuple, NotRequired, Protocol, TypedDict, TypeVar

import jax
import jax.numpy as jnp

from reverie.core.arrays import Columns
from reverie.envs.time_limits import DEFAULT_STEP_LIMIT
from reverie.nets.normalisation import Scale
from reverie.nets.types import Observation, Tensor

W_contra = TypeVar("W_contra", contravariant=True)


class ModelState(TypedDict):
    """All that a model knows of the present, with a row for each episode."""

    latents: Tensor
    carry: NotRequired[Any]  # what it remembers of the steps before


class Imagined(NamedTuple):
    state: ModelState
    reward: jax.Array  # in the environment's units
    continues: jax.Array  # the chance that the episode goes on


class Episodes(NamedTuple):
    """What an agent keeps of its real episodes, so that a dream needs no environment."""

    starts: Columns  # some first observations, preprocessed. Agents of format 1 have none.
    step_limit: int


NO_EPISODES = Episodes({}, DEFAULT_STEP_LIMIT)


def step_keys(seeds: Tensor, time: jax.Array | int) -> jax.Array:
    def key(seed: jax.Array) -> jax.Array:
        return jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), time)

    return jax.vmap(key)(jnp.asarray(seeds))


class WorldModel(Protocol[W_contra]):
    """A frozen dataclass of sizes, with pure methods. Actions are a policy's vectors."""

    def observe(
        self,
        weights: W_contra,
        observation: Observation,
        state: ModelState | None = None,
        action: Tensor | None = None,
    ) -> ModelState:
        """The state at an episode's start, or after `action` in `state` led to the observation."""

    def imagine(
        self,
        weights: W_contra,
        state: ModelState,
        action: Tensor,
        keys: jax.Array | None = None,
        temperature: Tensor | float | None = None,
    ) -> Imagined:
        """Take one step. With a key for each row it is sampled, and with none it is the mean.

        A `temperature` above 1 widens the draws, and one below narrows them.
        """

    def decode(self, weights: W_contra, state: ModelState) -> Observation:
        """The preprocessed observation that a state stands for."""

    def vector_scale(self, weights: W_contra) -> Scale:
        """The mean and spread of the observation's numbers, if it has any."""
