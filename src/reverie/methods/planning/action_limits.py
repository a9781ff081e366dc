"""The user's limits on actions and on their change, on the policy's range of -1 to 1."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from reverie.core.arrays import Array
from reverie.methods.planning.settings import LimitSettings
from reverie.nets.types import Tensor
from reverie.spaces.actions import Bounds

_ROUNDING = 1e-5


@dataclass(frozen=True)
class ActionLimits:
    bounds: Bounds
    settings: LimitSettings

    @property
    def low(self) -> Array:
        return self._normalised(self.settings.low, -1).clip(-1, 1)

    @property
    def high(self) -> Array:
        return self._normalised(self.settings.high, 1).clip(-1, 1)

    @property
    def rate(self) -> Array:
        low, high = np.array(self.bounds)
        return 2 * np.array(self.settings.rate) / np.maximum(high - low, 1e-30)

    @property
    def at_rest(self) -> Array:
        """The action that an episode starts from."""
        return np.clip(self._normalised((0,), 0), self.low, self.high)

    def in_units(self, vectors: Tensor) -> jax.Array:
        low, high = np.array(self.bounds, np.float32)
        return low + (vectors + 1) * (high - low) / 2

    def feasible(self, plans: jax.Array, previous: Tensor) -> jax.Array:
        """Return the nearest plans that keep to the limits."""
        low, high = self.low, self.high
        if not self.settings.rate:
            return jnp.clip(plans, low, high)

        def follow(before: jax.Array, wanted: jax.Array) -> tuple[jax.Array, jax.Array]:
            action = jnp.clip(jnp.clip(wanted, before - self.rate, before + self.rate), low, high)
            return action, action

        first = jnp.broadcast_to(previous, plans[:, 0].shape)
        return jax.lax.scan(follow, first, plans.swapaxes(0, 1))[1].swapaxes(0, 1)

    def broken(self, actions: Array, previous: Array) -> dict[str, Array]:
        """Say, for each limit that is set, whether each action breaks it."""
        excess = {}
        if self.settings.low or self.settings.high:
            excess["range"] = np.maximum(self.low - actions, actions - self.high)
        if self.settings.rate:
            excess["rate"] = np.abs(actions - previous) - self.rate
        return {name: (beyond > _ROUNDING).any(axis=1) for name, beyond in excess.items()}

    def _normalised(self, values: tuple[float, ...], default: float) -> Array:
        low, high = np.array(self.bounds)
        if not values:
            return np.full(len(low), default, np.float32)
        return (2 * (values - low) / np.maximum(high - low, 1e-30) - 1).astype(np.float32)
