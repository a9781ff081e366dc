"""The one gradient step, with Adam's state as a plain tree."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypedDict, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax

from reverie.core.arrays import Array, Tree
from reverie.nets.scanning import scanned
from reverie.nets.types import Terms
from reverie.runtime import resident

W = TypeVar("W")
B = TypeVar("B")
M = TypeVar("M", bound=Mapping[str, object])

Loss = Callable[[W, B], tuple[jax.Array, Terms]]
"""A function from weights and a batch to the loss and its named terms."""


class AdamState(TypedDict, Generic[W]):
    count: Array
    mu: W
    nu: W


class TrainState(AdamState[W]):
    weights: W


S = TypeVar("S", bound=TrainState[Any])


def new_train_state(weights: W) -> TrainState[W]:
    zeros = jax.tree.map(np.zeros_like, weights)
    return {"weights": weights, "count": np.array(0, np.int32), "mu": zeros, "nu": zeros}


def weighted_sum(terms: Terms, scales: Mapping[str, float]) -> jax.Array:
    """The total of a loss. A term that has no scale is only a diagnostic."""
    return jnp.asarray(sum(scale * terms[name] for name, scale in scales.items()))


def descended(weights: W, directions: W, rate: float | jax.Array) -> W:
    return jax.tree.map(lambda old, direction: old - rate * direction, weights, directions)


def with_average(state: M, newest: Tree, share: float, updates: int) -> M:
    """The state with `average`, a mean of the weights over about the last `share` of the updates.

    This is polynomial-decay averaging (Shamir and Zhang, 2013), which suits a run of any length.
    There is no average while that share is one update or less. It starts again if a network has
    gained an output.
    """
    if (span := share * updates) <= 1:
        return state

    def moved(old: Array, new: Array) -> Array:
        return np.asarray(old + (new - old) / span, new.dtype)

    average = state.get("average")
    alike = jax.tree.map(np.shape, average) == jax.tree.map(np.shape, newest)
    return cast(M, {**state, "average": jax.tree.map(moved, average if alike else newest, newest)})


@dataclass(frozen=True)
class Adam:
    """Adam (Kingma and Ba, 2015). The rate is an argument, so changing it compiles nothing."""

    epsilon: float = 1e-8
    max_element: float = 0  # the limit on each element of the gradient, or 0 for none
    max_norm: float = 0  # the limit on the gradient's length, or 0 for none
    beta2: float = 0.999

    def step(
        self, loss: Loss[W, B], state: S, batch: B, rate: float | jax.Array
    ) -> tuple[S, jax.Array, Terms]:
        """The next state, and the loss and its terms before the step."""
        (total, terms), gradients = jax.value_and_grad(loss, has_aux=True)(state["weights"], batch)
        limits = (self.max_element, optax.clip), (self.max_norm, optax.clip_by_global_norm)
        for limit, clip in limits:
            if limit:
                gradients, _ = clip(limit).update(gradients, optax.EmptyState())
        directions, moments = self.directions(gradients, state)
        weights = descended(state["weights"], directions, rate)
        return cast(S, {**state, **moments, "weights": weights}), total, terms

    def directions(self, gradients: W, state: TrainState[W]) -> tuple[W, AdamState[W]]:
        moments = optax.ScaleByAdamState(state["count"], state["mu"], state["nu"])
        adam = optax.scale_by_adam(b2=self.beta2, eps=self.epsilon)
        directions, (count, mu, nu) = adam.update(gradients, moments)
        return directions, {"count": count, "mu": mu, "nu": nu}


def _train_step(
    static: tuple[Adam, Loss[W, B]], _: None, state: TrainState[W], batch: tuple[B, float]
) -> tuple[TrainState[W], Terms]:
    adam, loss = static
    state, total, terms = adam.step(loss, state, *batch)
    return state, terms | {"loss": total}


def train_steps(
    loss: Loss[W, B],
    state: TrainState[W],
    batches: Iterable[B],
    rates: Sequence[float] | Array,
    optimiser: Adam | None = None,
) -> tuple[TrainState[W], dict[str, float]]:
    """Take a step on each batch. Returns the new state, and the loss and its terms, averaged.

    `loss` must be hashable, since compiled code is cached by it.
    """
    static, steps = (optimiser or Adam(), loss), zip(batches, rates, strict=True)
    state, terms = scanned(_train_step, static, None, state, steps, len(rates))
    return resident.kept(state), averaged([terms])


def averaged(history: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    return {name: float(np.mean([terms[name] for terms in history])) for name in history[0]}
