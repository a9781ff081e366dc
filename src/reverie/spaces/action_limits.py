"""The user's limits on actions and on their change, on the policy's range of -1 to 1."""

import functools
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from reverie.core.arrays import Array
from reverie.core.errors import InputError
from reverie.core.settings import Number, Positive, Series, Settings
from reverie.spaces.actions import ActionLayout, Bounds

_ROUNDING = 1e-5


class LimitSettings(Settings):
    """Limits that every action keeps to, in the actions' units: one value, or one for each."""

    low: Series[Number] = ()
    """The lowest action. Empty: that of the action space."""
    high: Series[Number] = ()
    """The highest action. Empty: that of the action space."""
    rate: Series[Positive] = ()
    """The largest change between decisions. An episode starts from zero. Empty: any."""

    def __bool__(self) -> bool:
        return bool(self.low or self.high or self.rate)


NO_LIMITS = LimitSettings()


@dataclass(frozen=True)
class ActionLimits:
    bounds: Bounds
    settings: LimitSettings

    def require_possible(self, layout: ActionLayout) -> None:
        limits, (low, high) = self.settings, self.bounds
        for key, values in limits:
            if values and layout.kind != "range":
                raise InputError(f"limits.{key} needs a Box of actions.")
            if len(values) not in (0, 1, layout.size):
                raise InputError(f"limits.{key} needs 1 or {layout.size} values, not {values}.")
        if (np.maximum(limits.low or low, low) > np.minimum(limits.high or high, high)).any():
            raise InputError(f"limits.low and limits.high leave no action from {low} to {high}.")

    @functools.cached_property
    def low(self) -> Array:
        return self._normalised(self.settings.low, -1).clip(-1, 1)

    @functools.cached_property
    def high(self) -> Array:
        return self._normalised(self.settings.high, 1).clip(-1, 1)

    @functools.cached_property
    def rate(self) -> Array:
        low, high = np.array(self.bounds)
        return (2 * np.array(self.settings.rate) / np.maximum(high - low, 1e-30)).astype(np.float32)

    @functools.cached_property
    def at_rest(self) -> Array:
        """The action that an episode starts from."""
        return np.clip(self._normalised((0,), 0), self.low, self.high)

    def in_units(self, vectors: Any) -> Any:
        low, high = np.array(self.bounds, np.float32)
        return low + (vectors + 1) * (high - low) / 2

    def nearest(self, wanted: Any, previous: Any, xp: ModuleType = np) -> Any:
        """The nearest actions that keep to the limits. With JAX as `xp` it can be traced."""
        if self.settings.rate:
            wanted = xp.clip(wanted, previous - self.rate, previous + self.rate)
        return xp.clip(wanted, self.low, self.high)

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
