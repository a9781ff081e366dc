"""A home with solar panels and a battery, under a tariff that changes through the day.

The year is made up, and is always the same. An episode is one of its days, in half hours.
"""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

CAPACITY, POWER, EFFICIENCY = 8.0, 1.5, 0.95  # kWh, kWh in a half hour, and each way
WEAR, EXPORT_PRICE = 0.01, 0.04  # for each kWh
HOURS = np.arange(48) / 2


def year() -> dict[str, np.ndarray]:
    """Each has a row for each day, and a column for each half hour."""
    random, shape = np.random.default_rng(0), (365, 48)

    def around(hour: float, width: float) -> np.ndarray:
        return np.exp(-np.square((HOURS - hour) / width))

    summer = 1 - np.cos(2 * np.pi * np.arange(365) / 365)[:, None] / 2
    price = 0.12 + 0.12 * around(8, 2) + 0.3 * around(18.5, 2.5)
    return {
        "sun": around(12.5, 3) * summer * random.uniform(0.1, 1, (365, 1)),
        "load": (0.2 + 0.3 * around(7.5, 1.5) + 0.7 * around(19, 2.5))
        * random.gamma(8, 1 / 8, shape),
        "price": price * random.uniform(0.8, 1.2, (365, 1)),
    }


class Home(gym.Env):
    """It observes the hour, the charge, the sun, the load and the price. Action 1 charges."""

    observation_space = Box(0, np.float32([24, CAPACITY, 5, 5, 1]))
    action_space = Box(-1, 1, (1,))

    def __init__(self, first_day: int = 0, last_day: int = 299) -> None:
        self.year, self.days = year(), (first_day, last_day + 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.time, self.charge = self.np_random.integers(*self.days), 0, 0.0
        return self._observation(), {}

    def _now(self) -> list[float]:
        return [self.year[name][self.day, self.time % 48] for name in ("sun", "load", "price")]

    def _observation(self) -> np.ndarray:
        return np.float32([self.time / 2, self.charge, *self._now()])

    def step(self, action):
        sun, load, price = self._now()
        room, stored = (CAPACITY - self.charge) / EFFICIENCY, self.charge * EFFICIENCY
        flow = float(np.clip(POWER * action[0], -stored, room))
        change = flow * EFFICIENCY if flow > 0 else flow / EFFICIENCY
        self.charge, self.time = float(np.clip(self.charge + change, 0, CAPACITY)), self.time + 1
        bought = load - sun + flow
        info = {"bill": bought * (price if bought > 0 else EXPORT_PRICE), "wear": WEAR * abs(flow)}
        return self._observation(), -sum(info.values()), self.time == 48, False, info


def make(**days: int) -> gym.Env:
    return gym.wrappers.TimeLimit(Home(**days), 48)


def rule(observation: np.ndarray) -> float:
    """Store the sun's surplus, and use it as soon as there is need."""
    _, _, sun, load, _ = observation
    return float(np.clip((sun - load) / POWER, -1, 1))
