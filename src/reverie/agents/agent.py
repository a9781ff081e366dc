"""The agent that users hold: raw observations in, valid actions out."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
from gymnasium import Space

from reverie.agents.policy import Brain, compiled_step


class Agent:
    """A trained agent. Get one from `reverie.load`.

    Call `reset` when an episode starts, then `act` once for every step of the environment.
    Resizing, normalising, action repeat and memory all happen inside.
    """

    def __init__(self, brain: Brain) -> None:
        self._brain = replace(brain, parameters=jax.device_put(brain.parameters))
        self._random = np.random.default_rng()
        self.reset()

    @property
    def observation_space(self) -> Space[Any]:
        return self._brain.interface.observations.space

    @property
    def action_space(self) -> Space[Any]:
        return self._brain.interface.actions.space

    def reset(self, seed: int | None = None) -> None:
        """Forget the last episode. The seed matters only to an agent that samples."""
        if seed is None:
            seed = int(self._random.integers(2**32))
        else:
            self._random = np.random.default_rng(seed)
        self._memory = self._brain.start(np.array([seed % 2**32]))
        self._held_for = 0

    def act(self, observation: Any) -> Any:
        """The action for this step. A malformed observation raises `InputError`, and is ignored."""
        policy, interface = self._brain.policy, self._brain.interface
        encoded = interface.observations.encode([observation])
        if self._held_for == 0:
            vector, self._memory, _ = compiled_step(
                policy, self._brain.parameters, self._memory, encoded
            )
            self._action = interface.actions.decode(np.asarray(vector))[0]
        self._held_for = (self._held_for + 1) % interface.action_repeat
        return self._action.copy()
