"""What every learned model offers, whatever its networks."""

from typing import Any, NamedTuple, NotRequired, Protocol, TypedDict, TypeVar

import jax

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


class WorldModel(Protocol[W_contra]):
    """A frozen dataclass of sizes, with pure methods. Actions are a policy's vectors."""

    def observe(
        self,
        weights: W_contra,
        observation: Observation,
        state: ModelState | None = None,
        action: Tensor | None = None,
    ) -> ModelState:
        """At the start of an episode, or after taking `action` in `state`."""

    def imagine(
        self, weights: W_contra, state: ModelState, action: Tensor, keys: jax.Array | None = None
    ) -> Imagined:
        """One step: drawn, with a key for each row, or else as expected."""

    def decode(self, weights: W_contra, state: ModelState) -> Observation:
        """The preprocessed observation that a state stands for."""
