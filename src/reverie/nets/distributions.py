"""From a network's unbounded outputs to actions: the likeliest, a draw, and its probability."""

import itertools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from reverie.core.arrays import Array
from reverie.nets.types import Tensor
from reverie.spaces.actions import ActionLayout

_NOISE = {"range": jax.random.normal, "choice": jax.random.gumbel, "switch": jax.random.logistic}
_FORBIDDEN = -1e9  # a logit
_LOG_ROOT_TAU = math.log(math.tau) / 2


def masked(outputs: jax.Array, mask: Tensor | None) -> jax.Array:
    """Logits under which the actions that the mask forbids have no chance."""
    return outputs if mask is None else jnp.where(mask, outputs, _FORBIDDEN)


def choose(
    layout: ActionLayout, outputs: jax.Array, bins: tuple[int, ...] = (), mask: Tensor | None = None
) -> jax.Array:
    """The action vector that the outputs stand for.

    With `bins`, there is one output, which is cut into equal bins for those choices. If its bin is
    masked, the nearest allowed one is taken.
    """
    if bins:
        chosen = ((jnp.tanh(outputs[:, 0]) + 1) / 2 * len(bins)).astype(int)
        choices = jax.nn.one_hot(np.array(bins), layout.size)
        chosen = chosen.clip(max=len(bins) - 1)
        if mask is None:
            return jax.nn.one_hot(chosen, len(bins)) @ choices
        nearness = len(bins) - jnp.abs(np.arange(len(bins)) - chosen[:, None])
        outputs = (nearness[:, :, None] * choices).max(axis=1)
    outputs = masked(outputs, mask)
    if layout.kind == "mixed":
        return jnp.hstack([choose(part, outputs[:, place]) for place, part in layout.split()])
    if layout.kind == "range":
        return jnp.tanh(outputs)
    if layout.kind == "switch":
        return (outputs > 0).astype(outputs.dtype)
    groups = _groups(layout, outputs)
    picks = [jax.nn.one_hot(group.argmax(axis=-1), group.shape[-1]) for group in groups]
    return jnp.concatenate(picks, axis=-1)


def with_choices_made(layout: ActionLayout, outputs: jax.Array) -> jax.Array:
    """Entries for a range stay as they are. The others are scores, of which the best are chosen."""
    if layout.kind == "mixed":
        return jnp.where(layout.continuous(), outputs, choose(layout, outputs))
    return outputs if layout.kind == "range" else choose(layout, outputs)


def squashed(layout: ActionLayout, raw: jax.Array) -> jax.Array:
    """The action for a raw draw. Its entries for a range become those of a `TanhGaussian`."""
    return jnp.where(layout.continuous(), jnp.tanh(raw), raw)


def action_noise(
    layout: ActionLayout, random: np.random.Generator, shape: tuple[int, ...]
) -> Array:
    """What `ActionDistribution.perturbed` takes, for rows in this shape."""
    draws = {"range": random.normal, "choice": random.gumbel, "switch": random.logistic}
    parts = [draws[part.kind](size=(*shape, part.size)) for _, part in layout.split()]
    return np.concatenate(parts, axis=-1, dtype=np.float32)


def _groups(layout: ActionLayout, outputs: jax.Array) -> list[jax.Array]:
    return jnp.split(outputs, list(itertools.accumulate(layout.groups[:-1])), axis=-1)


class ActionDistribution(NamedTuple):
    """A Gaussian for each range, a categorical for each choice and a Bernoulli for each switch."""

    layout: ActionLayout
    outputs: jax.Array  # (rows, entries): the means or the logits
    log_std: Tensor  # (entries,) or (rows, entries)

    def under(self, mask: Tensor | None) -> "ActionDistribution":
        return self._replace(outputs=masked(self.outputs, mask))

    def mode(self) -> jax.Array:
        """The likeliest action. Like a sample, it is not clipped to its range."""
        return with_choices_made(self.layout, self.outputs)

    def sample(self, keys: jax.Array) -> jax.Array:
        """A draw for each row, from that row's key."""
        if self.layout.kind == "mixed":
            parts = self.parts()
            split = jax.vmap(lambda key: jax.random.split(key, len(parts)), out_axes=1)(keys)
            return jnp.hstack([part.sample(split[at]) for at, (_, part) in enumerate(parts)])
        noise = jax.vmap(lambda key: _NOISE[self.layout.kind](key, (self.layout.size,)))(keys)
        return self.perturbed(noise)

    def perturbed(self, noise: Tensor) -> jax.Array:
        """The draw that this noise gives."""
        ranges = self.layout.continuous()
        spread = jnp.where(ranges, jnp.exp(self.log_std), 1) if ranges.any() else 1
        return self._replace(outputs=self.outputs + noise * spread).mode()

    def log_prob_and_entropy(self, actions: Tensor) -> tuple[jax.Array, jax.Array]:
        outputs, actions = self.outputs, jnp.asarray(actions)
        if self.layout.kind == "mixed":
            each = [part.log_prob_and_entropy(actions[:, place]) for place, part in self.parts()]
            log_prob, entropy = jnp.array(each).sum(axis=0)
            return log_prob, entropy
        if self.layout.kind == "range":
            noise = (actions - outputs) * jnp.exp(-self.log_std)
            entropy = jnp.full(len(actions), _gaussian_entropy(self.log_std))
            return -_gaussian_surprise(noise, self.log_std).sum(axis=1), entropy
        if self.layout.kind == "switch":
            logs = jax.nn.log_sigmoid(jnp.hstack([outputs, -outputs]))
            actions = jnp.hstack([actions, 1 - actions])
        else:
            logs = jnp.hstack([jax.nn.log_softmax(one) for one in _groups(self.layout, outputs)])
        return (logs * actions).sum(axis=1), -(logs * jnp.exp(logs)).sum(axis=1)

    def chances(self) -> jax.Array:
        """The chance that each entry is 1, if all are choices or all are switches."""
        if self.layout.kind == "switch":
            return jax.nn.sigmoid(self.outputs)
        return jnp.hstack([jax.nn.softmax(one) for one in _groups(self.layout, self.outputs)])

    def parts(self) -> list[tuple[slice, "ActionDistribution"]]:
        """The distribution of each part of a single kind, and where it lies in the action."""
        return [
            (place, ActionDistribution(part, self.outputs[:, place], self.log_std[..., place]))
            for place, part in self.layout.split()
        ]


class TanhGaussian(NamedTuple):
    """The distribution of tanh(u), where u = loc + exp(log_std) * noise (Haarnoja et al., 2018).

    `noise` is standard normal, so a gradient passes through a draw.
    """

    loc: jax.Array  # (rows, entries)
    log_std: Tensor  # (rows, entries)

    def median(self) -> jax.Array:
        return jnp.tanh(self.loc)

    def mean(self) -> jax.Array:
        """The probit approximation of the mean (MacKay, 1992)."""
        return jnp.tanh(self.loc * jax.lax.rsqrt(1 + np.pi / 2 * jnp.exp(2 * self.log_std)))

    def sample(self, noise: Tensor) -> jax.Array:
        return jnp.tanh(self._raw(noise))

    def sample_and_log_prob(self, noise: Tensor) -> tuple[jax.Array, jax.Array]:
        """A draw a, and log p(a) = log N(u) - log(1 - a^2), summed over the entries."""
        raw = self._raw(noise)
        log_slope = _log_tanh_slope(raw)
        return jnp.tanh(raw), -(_gaussian_surprise(noise, self.log_std) + log_slope).sum(axis=-1)

    def entropy(self, noise: Tensor) -> jax.Array:
        """An unbiased estimate from one draw: the Gaussian's entropy, plus log(1 - a^2)."""
        return _gaussian_entropy(self.log_std) + _log_tanh_slope(self._raw(noise)).sum(axis=-1)

    def _raw(self, noise: Tensor) -> jax.Array:
        return self.loc + jnp.exp(self.log_std) * noise


def _gaussian_surprise(noise: Tensor, log_std: Tensor) -> jax.Array:
    """The negative log-density of each entry, at `noise` deviations from its mean."""
    return jnp.square(noise) / 2 + log_std + _LOG_ROOT_TAU


def _gaussian_entropy(log_std: Tensor) -> jax.Array:
    return jnp.sum(log_std + _LOG_ROOT_TAU + 0.5, axis=-1)


def _log_tanh_slope(raw: jax.Array) -> jax.Array:
    """log(1 - tanh(raw)^2), in a form that stays finite where tanh rounds to 1."""
    return 2 * (math.log(2) - jnp.logaddexp(raw, -raw))
