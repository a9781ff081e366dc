"""The objectives of DreamerV3 (Hafner et al., 2023), as pure functions of arrays.

The world model's departures from the paper:

- The squared error's weight follows from the observations' variance.
- The reward and the ending are predicted from the memory alone.
- Of large images, only some are reconstructed.

The departures of the actor and the critic:

- The critic has a squared error in standard units (PopArt), not bins and a slow copy, and learns
  from imagined states alone.
- Advantages are divided by their running deviation, not by a range of the returns.
- Continuous actions may learn by gradients through the model, as in Hafner et al. (2020).
- No imagined reward exceeds the best real one.
"""

from typing import NamedTuple, TypedDict

import jax
import jax.numpy as jnp
import optax
from jax.lax import stop_gradient

from reverie.data.returns import lambda_returns
from reverie.methods.dreamer.config import ImaginationSettings, RSSMSettings
from reverie.nets.optimiser import weighted_sum
from reverie.nets.types import Tensor, Terms


class ModelPredictions(NamedTuple):
    """What the world model makes of N replayed steps."""

    errors: dict[str, jax.Array]  # (up to N, size): each part as decoded, less as observed
    reward_logits: jax.Array  # (N, bins)
    end_logit: jax.Array  # (N,)
    posterior: jax.Array  # (N, classes * latents): the probabilities q(z | h, x)
    prior: jax.Array  # (N, classes * latents): the probabilities p(z | h)


class ModelTargets(NamedTuple):
    reward: Tensor  # (N, bins), two-hot
    terminated: Tensor  # (N,)
    first: Tensor  # (N,): 1 where no action led to the step, so that it has no reward or ending
    error_weights: dict[str, float]  # of each part of the observation


def world_model_loss(
    predicted: ModelPredictions, targets: ModelTargets, settings: RSSMSettings
) -> tuple[jax.Array, Terms]:
    """The total and the terms to log. Each is a mean over the steps, and sg stops the gradient:

    reconstruction = sum over the observation's parts of weight * |decoded - observed|^2
    reward         = -log p(reward | h)
    end            = -log p(terminated | h)
    dynamics       = max(free_nats, KL[sg(q) || p])
    representation = max(free_nats, KL[q || sg(p)])
    """
    reconstruction = sum(
        targets.error_weights[part] * jnp.square(error).sum() / len(error)
        for part, error in predicted.errors.items()
    )
    reward = optax.softmax_cross_entropy(predicted.reward_logits, targets.reward)
    end = optax.sigmoid_binary_cross_entropy(predicted.end_logit, targets.terminated)
    dynamics = categorical_kl(stop_gradient(predicted.posterior), predicted.prior)
    representation = categorical_kl(predicted.posterior, stop_gradient(predicted.prior))

    terms = {
        "reconstruction": jnp.asarray(reconstruction),
        "reward": (reward * (1 - targets.first)).mean(),
        "end": (end * (1 - targets.first)).mean(),
        "dynamics": jnp.maximum(dynamics, settings.free_nats).mean(),
        "representation": jnp.maximum(representation, settings.free_nats).mean(),
    }
    scales = {
        "reconstruction": 1.0,
        "reward": settings.reward_weight,
        "end": settings.end_weight,
        "dynamics": settings.dynamics_weight,
        "representation": settings.representation_weight,
    }
    logged = {f"{name}_loss": terms[name] for name in ("reconstruction", "reward", "end")}
    return weighted_sum(terms, scales), logged | {"kl_loss": dynamics.mean()}


def categorical_kl(q: jax.Array, p: jax.Array) -> jax.Array:
    """KL[q || p] of each row, summed over the categoricals whose probabilities it holds."""
    return (q * jnp.log(q / p)).sum(axis=1)


class ImaginedTargets(NamedTuple):
    """Each is (M,), for the M = horizon * starts imagined decisions. The unit is the rewards'."""

    rewards: jax.Array
    weights: jax.Array  # the discounted chance of getting that far
    returns: jax.Array
    advantages: jax.Array


def imagined_targets(
    rewards: jax.Array,  # (horizon, starts)
    continues: jax.Array,  # (horizon, starts): the chance that the episode goes on
    values: jax.Array,  # (horizon + 1, starts)
    best_reward: Tensor,  # the highest real one
    settings: ImaginationSettings,
) -> ImaginedTargets:
    """The lambda returns R_t, the advantages A_t = R_t - V(s_t), and the weights w_t."""
    # Where reality pays its most, an actor would otherwise seek out the errors that pay more.
    rewards = jnp.minimum(rewards, best_reward)
    values = jnp.minimum(values, best_reward / max(1 - settings.discount, 1e-9))

    discounts = settings.discount * continues
    returns = lambda_returns(rewards, discounts, values[1:], settings.return_lambda)
    reached = jnp.cumprod(jnp.concatenate([jnp.ones_like(discounts[:1]), discounts[:-1]]), axis=0)
    columns = rewards, stop_gradient(reached), returns, returns - values[:-1]
    return ImaginedTargets(*(column.ravel() for column in columns))


class Moments(TypedDict):
    """Running values, in the rewards' unit. The first two are the scale of the critic's output."""

    return_mean: Tensor
    return_std: Tensor
    advantage_std: Tensor


class ActorCriticPredictions(NamedTuple):
    """What the weights that are being trained make of M imagined decisions."""

    log_prob: jax.Array  # (M,), of those entries of the action that learn by REINFORCE
    raw_action: jax.Array  # (M, entries): the same draw again, with a gradient if it is continuous
    entropy: jax.Array  # (M,)
    value: jax.Array  # (M,), in standard units


def actor_critic_loss(
    predicted: ActorCriticPredictions,
    targets: ImaginedTargets,
    slopes: jax.Array | None,  # (M, entries): d(sum of w R) / d(raw action), through the model
    moments: Moments,
    entropy_weight: float,
) -> tuple[jax.Array, Terms]:
    """The total and the terms to log. Each is a mean over the decisions:

    critic  = w (V(s) - (R - return_mean) / return_std)^2
    policy  = -(w A log pi(a|s) + slopes . a) / advantage_std
    entropy = w H[pi(.|s)]

    Only the gradient of `policy` has a meaning: REINFORCE's, plus that through the model.
    """
    standard_return = (targets.returns - moments["return_mean"]) / moments["return_std"]
    gain = targets.weights * targets.advantages * predicted.log_prob
    if slopes is not None:
        gain += (slopes * predicted.raw_action).sum(axis=1)

    terms = {
        "critic": (targets.weights * jnp.square(predicted.value - standard_return)).mean(),
        "policy": -(gain / moments["advantage_std"]).mean(),
        "entropy": (targets.weights * predicted.entropy).mean(),
    }
    scales = {"critic": 1.0, "policy": 1.0, "entropy": -entropy_weight}
    logged = {"critic_loss": terms["critic"], "entropy": predicted.entropy.mean()}
    return weighted_sum(terms, scales), logged
