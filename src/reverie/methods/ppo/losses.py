"""PPO's objective, as a pure function of arrays. A minibatch has B decisions.

With `kl_weight` and `least_spread` at 0 and no penalties, it is that of the paper.
"""

from typing import NamedTuple, NotRequired, TypedDict

import jax
import jax.numpy as jnp

from reverie.nets import penalty
from reverie.nets.optimiser import weighted_sum
from reverie.nets.types import Observation, Tensor, Terms

TERMS = "policy_loss", "value_loss", "entropy", "approximate_kl", "clip_fraction"


class Minibatch(TypedDict):
    """Values are in the critic's standard units."""

    inputs: Observation  # (B, ...)
    action: Tensor  # (B, entries), before it was clipped to its range
    log_prob: Tensor  # (B,), under the policy that acted
    value: Tensor  # (B,), when the advantages were estimated
    target: Tensor  # (B,), the lambda return
    advantage: Tensor  # (B,)
    penalty: NotRequired[Tensor]  # (B,), the lambda return of the large penalties


class Predictions(NamedTuple):
    """What the weights that are being trained make of a minibatch."""

    log_prob: jax.Array  # (B,), of the action that was taken
    entropy: jax.Array  # (B,)
    value: jax.Array  # (B,)


class Coefficients(NamedTuple):
    clip: float  # epsilon
    value_weight: float
    entropy_weight: float
    kl_weight: float = 0
    least_spread: float | jax.Array = 0  # advantages are divided by at least this
    clip_values: bool = False
    clip_below: bool = True  # whether the ratio has a lower bound too


def loss(new: Predictions, batch: Minibatch, coefficients: Coefficients) -> tuple[jax.Array, Terms]:
    """The total and its terms. Each is a mean over the minibatch, with r = pi(a|s) / pi_old(a|s):

    policy_loss    = -min(r A, clip(r, 1 - epsilon, 1 + epsilon) A)
    value_loss     = (V(s) - target)^2 / 2
    entropy        = H[pi(.|s)]
    approximate_kl = r - 1 - log r, which estimates KL[pi_old || pi]
    """
    epsilon = coefficients.clip

    spread = jnp.maximum(batch["advantage"].std(), coefficients.least_spread)
    advantage = (batch["advantage"] - batch["advantage"].mean()) / (spread + 1e-8)

    log_ratio = new.log_prob - batch["log_prob"]
    ratio = jnp.exp(log_ratio)
    clipped_ratio = jnp.clip(ratio, 1 - epsilon if coefficients.clip_below else None, 1 + epsilon)
    surrogate = jnp.minimum(ratio * advantage, clipped_ratio * advantage)

    squared_error = jnp.square(new.value - batch["target"])
    if coefficients.clip_values:
        clipped_value = jnp.clip(new.value - batch["value"], -epsilon, epsilon) + batch["value"]
        squared_error = jnp.maximum(squared_error, jnp.square(clipped_value - batch["target"]))

    terms = {
        "policy_loss": -surrogate.mean(),
        "value_loss": squared_error.mean() / 2,
        "entropy": new.entropy.mean(),
        "approximate_kl": (ratio - 1 - log_ratio).mean(),
        "clip_fraction": (jnp.abs(ratio - 1) > epsilon).mean(),
    }
    scales = {
        "policy_loss": 1.0,
        "value_loss": coefficients.value_weight,
        "entropy": -coefficients.entropy_weight,
        "approximate_kl": coefficients.kl_weight,
    }
    return weighted_sum(terms, scales), terms


def loss_with_penalties(
    new: Predictions, penalty_output: jax.Array, batch: Minibatch, coefficients: Coefficients
) -> tuple[jax.Array, Terms]:
    """The loss once a large penalty has been met, which the critic predicts with a (B,) output.

    The ratio is clipped only from above, or else the rare draw that caused a penalty could be made
    only a little less likely.
    """
    total, terms = loss(new, batch, coefficients._replace(clip_below=False))
    penalty_loss = penalty.loss(penalty_output, batch["penalty"]).mean()
    terms["value_loss"] += penalty_loss
    return total + coefficients.value_weight * penalty_loss, terms
