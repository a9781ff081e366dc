"""The networks of off-policy control: a squashed Gaussian actor, and critics with batch norm.

Both take standardised states. Actions lie between -1 and 1.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, NotRequired, TypedDict

import jax
import jax.numpy as jnp
import numpy as np

from reverie.core.arrays import Array
from reverie.nets import penalty
from reverie.nets.distributions import ActionDistribution, TanhGaussian, squashed
from reverie.nets.layers import dense, mlp, new_dense, new_layers
from reverie.nets.types import Layer, Tensor
from reverie.spaces.actions import ActionLayout

VALUE_GAIN = 10.0  # a critic's output of 1 stands for this many typical rewards

_LOG_STDS = -6.0, 1.0
_EPSILON = 1e-4


class NormedLayer(TypedDict):
    weights: Array
    gain: Array
    bias: Array


class Critic(TypedDict):
    hidden: list[NormedLayer]
    output: Layer  # evenly spaced quantiles of the return, penalties aside
    penalty: NotRequired[Layer]  # their discounted sum, once one has been met


class BatchStatistics(TypedDict):
    """The moments of a hidden layer's outputs, before their norm."""

    mean: Tensor
    variance: Tensor


class CriticOutputs(NamedTuple):
    quantiles: jax.Array  # (batch, quantiles)
    penalty: Any  # (batch,): the output of `nets.penalty`, or None until one has been met


def new_actor(
    random: np.random.Generator, state: int, hidden: Sequence[int], actions: int
) -> list[Layer]:
    layers = new_layers(random, [state, *hidden, 2 * actions], 0.01)
    # With no bias, the norm would hide how far the numbers are from their means.
    layers[0]["bias"] += random.normal(0, 1, hidden[0])
    return layers


def distribution(actor: list[Layer], states: Tensor) -> TanhGaussian:
    loc, spread = jnp.split(mlp(actor, states, "normed_silu"), 2, axis=-1)
    low, high = _LOG_STDS
    return TanhGaussian(loc, low + (high - low) * jax.nn.sigmoid(spread + 1))


def any_actions(layout: ActionLayout, actor: list[Layer], states: Tensor) -> ActionDistribution:
    """Read its outputs as the median of each range, and as the logits of each choice."""
    raw = distribution(actor, states)
    return ActionDistribution(layout, squashed(layout, raw.loc), raw.log_std)


def action_of(actor: list[Layer], states: Tensor, noise: Tensor | None = None) -> jax.Array:
    """Return the draw that standard normal noise gives, or else the median."""
    actions = distribution(actor, states)
    return actions.median() if noise is None else actions.sample(noise)


def action_and_log_prob(
    actor: list[Layer], states: Tensor, noise: Tensor
) -> tuple[jax.Array, jax.Array]:
    return distribution(actor, states).sample_and_log_prob(noise)


def new_critic(
    random: np.random.Generator, inputs: int, hidden: Sequence[int], quantiles: int
) -> Critic:
    layers = [new_dense(random, *shape) for shape in itertools.pairwise([inputs, *hidden])]
    return Critic(
        hidden=[NormedLayer(**layer, gain=np.ones_like(layer["bias"])) for layer in layers],
        output=new_dense(random, hidden[-1], quantiles, 0.0),
    )


def blank_statistics(critic: Critic) -> list[BatchStatistics]:
    return [
        BatchStatistics(mean=layer["bias"], variance=layer["gain"]) for layer in critic["hidden"]
    ]


def outputs_of_both(
    critic: Critic, rows: jax.Array, next_rows: jax.Array
) -> tuple[CriticOutputs, CriticOutputs, list[BatchStatistics]]:
    """Pass two batches through it with shared statistics, as in CrossQ (Bhatt et al., 2024).

    No gradient passes through the second, which halves the backward pass. The statistics take the
    gradient that they would have if they were the first's alone.
    """
    fixed, found = jax.lax.stop_gradient, []
    for layer in critic["hidden"]:
        rows, next_rows = rows @ layer["weights"], fixed(next_rows @ layer["weights"])
        mean = rows.mean(axis=0)
        mean += fixed(next_rows.mean(axis=0) - mean) / 2
        rows, next_rows = rows - mean, next_rows - mean
        variance = jnp.square(rows).mean(axis=0)
        variance += fixed(jnp.square(next_rows).mean(axis=0) - variance) / 2
        slope = layer["gain"] * jax.lax.rsqrt(variance + _EPSILON)
        rows, next_rows = (jax.nn.relu(half * slope + layer["bias"]) for half in (rows, next_rows))
        found.append(BatchStatistics(mean=mean, variance=variance))
    last = _with_penalty(critic["output"], critic)
    count = len(critic["output"]["bias"])
    now, after = (
        CriticOutputs(outputs[:, :count], outputs[:, count] if "penalty" in critic else None)
        for outputs in (dense(last, rows), fixed(dense(last, next_rows)))
    )
    return now, after, found


def _with_penalty(layer: Layer, critic: Critic) -> Layer:
    def joined(first: Tensor, more: Tensor) -> Tensor:
        return (np if isinstance(first, np.ndarray) else jnp).concatenate([first, more], axis=-1)

    return jax.tree.map(joined, layer, critic["penalty"]) if "penalty" in critic else layer


def folded(critic: Critic, statistics: list[BatchStatistics]) -> list[Layer]:
    """Fold the norms into plain layers that give its mean quantile, in NumPy or in JAX."""
    layers = []
    for layer, running in zip(critic["hidden"], statistics, strict=True):
        slope = layer["gain"] * (running["variance"] + _EPSILON) ** -0.5
        bias = layer["bias"] - running["mean"] * slope
        layers.append(Layer(weights=layer["weights"] * slope, bias=bias))
    mean = jax.tree.map(lambda part: part.mean(axis=-1, keepdims=True), critic["output"])
    return [*layers, _with_penalty(mean, critic)]


def value_of(
    critics: Sequence[list[Layer]],
    states: Tensor,
    actions: Tensor,
    pessimism: Tensor | float,
    largest_penalty: Tensor | float = 0,
) -> jax.Array:
    """Blend the mean of two folded critics, at a `pessimism` of 0, with the lower, at 1."""
    rows = jnp.concatenate([states, actions], axis=-1)
    first, second = (mlp(layers, rows, "relu") for layers in critics)
    value = (first + second - pessimism * jnp.abs(first - second))[:, 0] / 2
    if first.shape[1] == 1:
        return value
    return value - largest_penalty * penalty.expected(jnp.hstack([first, second])[:, 1::2]).mean(1)
