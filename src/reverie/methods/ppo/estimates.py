"""The values, returns and advantages of a segment's rows, for compiled code.

Rewards, values and returns are in the critic's standard units as the update begins. A large
constant in the rewards is gone by then, so singles are precise enough.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from reverie.core.arrays import Array
from reverie.data.returns import generalised_advantages
from reverie.methods.ppo.networks import ActorCritic, ActorCriticParameters
from reverie.nets import penalty, popart
from reverie.nets.normalisation import Scale
from reverie.nets.types import Observation

_CHUNK = 512  # rows in a forward pass, unless a minibatch has more


class Rows(NamedTuple):
    """A segment's shard, with blank rows after it, so that few shapes are compiled."""

    observations: Observation
    action: Array
    reward: Array  # without penalties
    discount: Array  # 0 where the episode terminates
    acted: Array  # false at an episode's last observation, and in a blank row
    penalty: Array  # as a share of the largest
    largest_penalty: float  # 0 if these rows have none
    filled: int  # the number of rows that are not blank
    decisions: Array  # the rows that `acted`, repeated up to the most that a segment can hold
    gae_lambda: float


class ForwardPass(NamedTuple):
    """What some weights make of each row."""

    log_prob: jax.Array
    value: jax.Array
    penalty: jax.Array | None  # the discounted sum of them that is expected


class Estimates(NamedTuple):
    values: jax.Array
    returns: jax.Array
    advantages: jax.Array  # in the rewards' units, and with penalties
    penalty_returns: jax.Array | None = None


def forward_pass(
    net: ActorCritic, batch_size: int, rows: Rows, parameters: ActorCriticParameters
) -> ForwardPass:
    """It goes in chunks that fit a CPU's cache, and stops at the blank rows."""
    size = min(max(_CHUNK, batch_size), len(rows.action))

    def chunk(at: int, whole: ForwardPass) -> ForwardPass:
        observation, action = jax.tree.map(
            lambda column: jax.lax.dynamic_slice_in_dim(column, at * size, size),
            (rows.observations, rows.action),
        )
        outputs = net.apply(parameters["weights"], net.inputs(parameters["scales"], observation))
        log_prob, _ = outputs.distribution.log_prob_and_entropy(action)
        expected = None if outputs.penalty is None else penalty.expected(outputs.penalty)
        return jax.tree.map(
            lambda column, part: jax.lax.dynamic_update_slice_in_dim(column, part, at * size, 0),
            whole,
            ForwardPass(log_prob, outputs.value, expected),
        )

    zeros = jnp.zeros(len(rows.action))
    blank = ForwardPass(zeros, zeros, zeros if "penalty" in parameters["weights"] else None)
    return jax.lax.fori_loop(0, -(-rows.filled // size), chunk, blank)


def of(rows: Rows, critic: ForwardPass, critic_scale: Scale, scale: Scale) -> Estimates:
    """`scale` is that of the rows' rewards."""

    def gae(rewards: Array, values: jax.Array) -> jax.Array:
        return generalised_advantages(rewards, rows.discount, rows.acted, values, rows.gae_lambda)

    values = popart.converted(critic.value, critic_scale, scale)
    advantages = gae(rows.reward, values)
    found = Estimates(values, values + advantages, advantages * scale["std"])
    if critic.penalty is None:
        return found
    # Where there are no penalties, the critic's errors about them would be all that they add.
    excess = gae(rows.penalty, critic.penalty)
    return found._replace(
        advantages=found.advantages - rows.largest_penalty * excess,
        penalty_returns=critic.penalty + excess,
    )


def moments(rows: Rows, column: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The mean and the variance over the decisions."""
    return column.mean(where=rows.acted), column.var(where=rows.acted)


def explained_variance(rows: Rows, found: Estimates) -> jax.Array:
    (_, whole), (_, left) = (
        moments(rows, found.returns),
        moments(rows, found.returns - found.values),
    )
    return jnp.where(whole > 0, 1 - left / whole, 0)
