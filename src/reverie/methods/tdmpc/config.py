"""The settings of `tdmpc`."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from reverie.core.settings import Count, Positive, Settings
from reverie.methods.planning.config import EnsembleSettings, UnadaptedSettings
from reverie.methods.sac.config import SACConfig


class OnlineFitSettings(Settings):
    """Training the model, by Adam."""

    steps: Annotated[Count, Field(le=100_000)] = 120
    """Gradient steps in an iteration."""
    batch_size: Annotated[Count, Field(le=100_000)] = 256
    """Transitions in a step."""
    learning_rate: Positive = 2e-3
    """The learning rate, at first."""


class TDMPCConfig(UnadaptedSettings, SACConfig):
    model: EnsembleSettings = EnsembleSettings()
    fit: OnlineFitSettings = OnlineFitSettings()

    @model_validator(mode="after")
    def _own_reward(self) -> Self:
        if self.reward.function:
            raise ValueError(
                "tdmpc learns the value of the environment's reward, so it takes no "
                "reward.function in training. Change the reward in a wrapper, or use mpc."
            )
        return self
