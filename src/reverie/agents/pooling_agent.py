"""An agent for Atari, in a loop that gives it every frame of the emulator."""

from typing import Any

import numpy as np

from reverie.agents.agent import Agent
from reverie.core.arrays import Array


class PoolingAgent(Agent):
    """An agent that sees the maximum of the last two frames, as it did in training."""

    _frame: Array | None

    def reset(self, seed: int | None = None) -> None:
        super().reset(seed)
        self._frame = None

    def act(self, observation: object, mask: Any = None, player: object = None) -> Any:
        frame = np.array(observation)
        if self._frame is not None and self._frame.shape == frame.shape:
            observation = np.maximum(self._frame, frame)
        action = super().act(observation, mask, player)
        self._frame = frame
        return action
