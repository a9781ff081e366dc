"""Adam, with its state as a plain tree."""

import functools
from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
import numpy as np
import optax

from reverie import stopping
from reverie.arrays import Tree

Loss = Callable[[Tree, Tree], tuple[jax.Array, dict[str, jax.Array]]]
"""(weights, batch) to (loss, named terms). Hashable, since compiled code is cached by it."""


def new_learner(weights: Tree) -> Tree:
    zeros = jax.tree.map(np.zeros_like, weights)
    return {"weights": weights, "count": np.array(0, np.int32), "mu": zeros, "nu": zeros}


def adam(learner: Tree, gradients: Tree, rate: float | jax.Array, epsilon: float = 1e-8) -> Tree:
    moments = optax.ScaleByAdamState(learner["count"], learner["mu"], learner["nu"])
    directions, moments = optax.scale_by_adam(eps=epsilon).update(gradients, moments)
    weights = jax.tree.map(lambda old, way: old - rate * way, learner["weights"], directions)
    return {"weights": weights, **moments._asdict()}


@functools.partial(jax.jit, static_argnames=("loss", "clip"), donate_argnames="learner")
def _update(loss: Loss, clip: float, learner: Tree, batch: Tree, rate: float) -> tuple[Tree, Tree]:
    (total, terms), gradients = jax.value_and_grad(loss, has_aux=True)(learner["weights"], batch)
    if clip:
        gradients = jax.tree.map(lambda gradient: jnp.clip(gradient, -clip, clip), gradients)
    return adam(learner, gradients, rate), terms | {"loss": total}


def descend(
    loss: Loss, learner: Tree, batches: Iterable[Tree], rates: Iterable[float], clip: float = 0.0
) -> tuple[Tree, dict[str, float]]:
    """Take a step on each batch. Returns the new learner, and the loss and its terms, averaged."""
    learner, history = jax.tree.map(jnp.array, learner), []
    for batch, rate in zip(batches, rates, strict=True):
        stopping.check()
        learner, terms = _update(loss, clip, learner, batch, float(rate))
        history.append(jax.device_get(terms))
    averages = {name: float(np.mean([terms[name] for terms in history])) for name in history[0]}
    return jax.device_get(learner), averages
