"""The loss of behaviour cloning (Pomerleau, 1989), for any kind of action."""

import jax
import jax.numpy as jnp

from reverie.nets.distributions import ActionDistribution
from reverie.nets.types import Tensor, Terms

LEAST_SPREAD = 0.05  # of a continuous action, so that exact demonstrations have a finite loss
_SMOOTHING = 0.01  # the share of a choice's target that is spread over all of them


def cloning_loss(predicted: ActionDistribution, actions: Tensor) -> tuple[jax.Array, Terms]:
    """The negative log-likelihood of the demonstrated actions, and the `error` of the predictions.

    A range's rows count alike whatever their predicted spread (Seitzer et al., 2022), and an output
    beyond a bound is right where the action is at that bound. `error` adds the squared errors of
    ranges to the cross-entropy of choices.
    """
    loss = error = jnp.zeros(())
    for place, part in predicted.parts():
        taken = jnp.asarray(actions)[:, place]
        if part.layout.kind == "range":
            is_beyond = (jnp.abs(taken) > 0.999) & (part.outputs * taken > 1)
            squares = jnp.square(jnp.where(is_beyond, 0, part.outputs - taken))
            variance = jnp.broadcast_to(spread_of(part.log_std) ** 2, squares.shape)
            weights = jax.lax.stop_gradient(variance / variance.mean(axis=0))
            loss += (weights * (squares / variance + jnp.log(variance))).sum(axis=1).mean() / 2
            error += squares.sum(axis=1).mean()
        else:
            uniform = ActionDistribution(part.layout, 0 * part.outputs, part.log_std).chances()
            smoothed = (1 - _SMOOTHING) * taken + _SMOOTHING * uniform
            loss -= part.log_prob_and_entropy(smoothed)[0].mean()
            error -= part.log_prob_and_entropy(taken)[0].mean()
    return loss, {"error": error}


def spread_of(log_std: Tensor) -> jax.Array:
    return jnp.sqrt(jnp.exp(2 * log_std) + LEAST_SPREAD**2)


def next_log_weight(log_weight: Tensor, distance: jax.Array, allowed: Tensor | float) -> jax.Array:
    """Move the Lagrange multiplier that holds a policy's distance from a clone to that allowed."""
    excess = (distance - allowed) / (distance + allowed)
    return jnp.clip(log_weight + 0.03 * excess, -10, 10)
