"""The losses of SAC (Haarnoja et al., 2018), in the form of CrossQ (Bhatt et al., 2024).

Departures from SAC:

- The critics have batch norm and no target networks, as in CrossQ.
- They predict quantiles (Dabney et al., 2018) of a return over a few steps.
- The next state's value lies between the critics' mean and the lower of the two.
- Where rewards are sparse, values leave out the entropy, which would outweigh a distant reward
  (Ball et al., 2023).
- Rare, large penalties have an output of their own (`nets/penalty.py`).

In the shapes, B is the batch, S and A are the sizes of a state and an action, and N is the number
of quantiles. Rewards and the temperature are in the units of `data/reward_scale.py`.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from reverie.methods.sac import networks
from reverie.methods.sac.config import ActorSettings
from reverie.methods.sac.networks import VALUE_GAIN, Critic
from reverie.methods.sac.units import Units
from reverie.nets import penalty
from reverie.nets.types import Layer, Tensor, Terms

# Of the squared error, beside the quantile loss. More drowns what the quantiles teach the features.
_MEAN_WEIGHT = 0.125


class CriticBatch(NamedTuple):
    state: jax.Array  # (B, S), standardised
    action: Tensor  # (B, A)
    reward: Tensor  # (B,): the discounted sum over the steps
    penalty: Tensor  # (B,)
    discount: Tensor  # (B,): gamma to the number of steps, or 0 after a termination
    next_state: jax.Array  # (B, S)
    next_action: jax.Array  # (B, A), drawn from the actor
    next_log_prob: jax.Array  # (B,)


class ActorBatch(NamedTuple):
    state: jax.Array  # (B, S)
    replayed_action: Tensor  # (B, A)
    noise: Tensor  # (B, A), standard normal
    prior: Any = None  # its action (B, A), that action's spread (B, A), and the distance's weight


def critic_loss(
    units: Units, temperature: jax.Array, critics: list[Critic], batch: CriticBatch
) -> tuple[jax.Array, dict[str, Any]]:
    """Regress both critics on the soft Bellman target, through which no gradient passes.

    y = r + gamma^n * (Q(s', a') - alpha * log pi(a' | s')),  with a' ~ pi(s')
    """
    rows = jnp.hstack([batch.state, batch.action])
    next_rows = jnp.hstack([batch.next_state, batch.next_action])
    now, after, batch_statistics = zip(
        *(networks.outputs_of_both(critic, rows, next_rows) for critic in critics), strict=True
    )

    first, second = (outputs.quantiles for outputs in after)  # (B, N)
    first_is_lower = jnp.sign((second - first).sum(axis=1, keepdims=True))
    next_value = (first + second + units.pessimism * first_is_lower * (first - second)) / 2
    entropy_bonus = -units.soft * temperature * batch.next_log_prob * batch.discount
    soft_reward = (batch.reward + entropy_bonus) / VALUE_GAIN
    target = soft_reward[:, None] + batch.discount[:, None] * next_value  # (B, N)

    loss = quantile_loss(now[0].quantiles, target) + quantile_loss(now[1].quantiles, target)
    value = now[0].quantiles.mean()

    if now[0].penalty is not None:  # The same Bellman equation holds for the penalties alone.
        next_penalty = sum(penalty.expected(outputs.penalty) for outputs in after) / 2
        penalty_target = batch.penalty + batch.discount * next_penalty
        # The even rows are transitions of a single step.
        loss += sum(penalty.loss(outputs.penalty, penalty_target)[::2].mean() for outputs in now)
        value -= units.largest_penalty * penalty.expected(now[0].penalty).mean()

    return loss, {
        "value": value + units.constant,
        "td_error": jnp.abs((now[0].quantiles - target).mean(axis=1)).mean(),
        "batch_statistics": list(batch_statistics),
    }


def actor_loss(
    settings: ActorSettings,
    units: Units,
    temperature: jax.Array,
    critics: list[list[Layer]],
    actor: list[Layer],
    batch: ActorBatch,
) -> tuple[jax.Array, Terms]:
    """Maximise the soft value, through a reparameterised action. The critics are `folded`.

    J = E[alpha * log pi(a | s) - Q(s, a)],  with a = tanh(mean(s) + std(s) * noise)
    """
    action, log_prob = networks.action_and_log_prob(actor, batch.state, batch.noise)
    value = networks.value_of(critics, batch.state, action, units.pessimism, units.largest_penalty)
    loss = (temperature * log_prob - VALUE_GAIN * value).mean()

    if settings.imitation:  # A planner's actor also keeps near the actions that were played.
        # At the target entropy, the value falls off with about this curvature.
        curvature = temperature * math.tau * math.exp(1 - 2 * settings.target_entropy)
        distance = jnp.square(action - batch.replayed_action).sum(axis=1).mean()
        loss += settings.imitation * units.imitation * curvature * distance / 2

    terms = {"entropy": -log_prob.mean() / action.shape[1]}
    if batch.prior:  # An actor that began as a clone keeps near it.
        centre, spread, weight = batch.prior
        median = networks.action_of(actor, batch.state)
        terms["prior_distance"] = jnp.square((median - centre) / spread).mean()
        loss += weight * terms["prior_distance"]
        # It is taken before the squashing, as a prior at the bounds would rule out the target.
        log_std = networks.distribution(actor, batch.state).log_std
        terms["entropy"] = log_std.mean() + math.log(math.tau * math.e) / 2

    return loss, dict(terms)


def next_log_temperature(
    settings: ActorSettings, log_temperature: Tensor, entropy: jax.Array
) -> jax.Array:
    """Take a clipped gradient step on J = log alpha * (entropy - target entropy)."""
    shortfall = jnp.clip(settings.target_entropy - entropy, -1, 1)
    return jnp.clip(log_temperature + settings.temperature_rate * shortfall, -15, 5)


def quantile_loss(quantiles: jax.Array, targets: jax.Array) -> jax.Array:
    """Return a loss of which only the gradient has a meaning. Both arguments are (B, N).

    The Huber quantile loss, which is quadratic within one typical reward, spreads the quantiles.
    It is blind to the size of a rare outcome, so the squared error moves their mean. That is
    weighted by their own spread, which says nothing of this row's outcome, and so adds no bias.
    """
    count, fixed = quantiles.shape[1], jax.lax.stop_gradient(quantiles) * VALUE_GAIN
    levels, targets = (np.arange(count, dtype=np.float32) + 0.5) / count, targets * VALUE_GAIN
    errors = jnp.clip(fixed - targets.T[:, :, None], -1, 1)
    slopes = (errors * jnp.where(errors > 0, 1 - levels, levels)).mean(axis=0)
    error = (fixed - targets).mean(axis=1, keepdims=True) / (1 + fixed.std(axis=1, keepdims=True))
    return ((slopes - slopes.mean(axis=1, keepdims=True) + _MEAN_WEIGHT * error) * quantiles).mean()
