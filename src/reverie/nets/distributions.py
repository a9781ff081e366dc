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
    """A draw or a mode, with the entries for a range brought into it smoothly."""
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
    """Gaussians for a range, a categorical for each choice, or a Bernoulli for each switch."""

    layout: ActionLayout
    outputs: jax.Array  # the means or the logits
    log_std: Tensor  # for all rows, or for each

    def under(self, mask: Tensor | None) -> "ActionDistribution":
        return self._replace(outputs=masked(self.outputs, mask))

    def mode(self) -> jax.Array:
        """Like a sample, it is not clipped to its range."""
        return with_choices_made(self.layout, self.outputs)

    def sample(self, keys: jax.Array) -> jax.Array:
        """With a key for each row."""
        if self.layout.kind == "mixed":
            parts = self.parts()
            own = jax.vmap(lambda key: jax.random.split(key, len(parts)), out_axes=1)(keys)
            return jnp.hstack([part.sample(own[at]) for at, (_, part) in enumerate(parts)])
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
            log_std, constant = self.log_std, math.log(math.tau) / 2
            deviations = (actions - outputs) * jnp.exp(-log_std)
            entropy = jnp.full(len(actions), (log_std + constant + 0.5).sum(axis=-1))
            return -(jnp.square(deviations) / 2 + log_std + constant).sum(axis=1), entropy
        if self.layout.kind == "switch":
            logs = jax.nn.log_sigmoid(jnp.hstack([outputs, -outputs]))
            actions = jnp.hstack([actions, 1 - actions])
        else:
            logs = jnp.hstack([jax.nn.log_softmax(one) for one in _groups(self.layout, outputs)])
        return (logs * actions).sum(axis=1), -(logs * jnp.exp(logs)).sum(axis=1)

    def parts(self) -> list[tuple[slice, "ActionDistribution"]]:
        return [
            (place, ActionDistribution(part, self.outputs[:, place], self.log_std[..., place]))
            for place, part in self.layout.split()
        ]
