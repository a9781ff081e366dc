"""The settings of `sac` and `tdmpc`."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from reverie.learning.off_policy_settings import ActorSettings, CriticSettings
from reverie.methods.common.model_based_config import EnsembleSettings, UnadaptedSettings
from reverie.methods.common.online_config import OnlineConfig
from reverie.settings import Count, Positive, Settings


class SACConfig(OnlineConfig):
    actor: ActorSettings = ActorSettings()
    critic: CriticSettings = CriticSettings()

    @model_validator(mode="after")
    def _whole_groups(self) -> Self:
        if self.updates % self.actor.every:
            raise ValueError(
                f"updates is {self.updates}, and must be a multiple of actor.every, which is "
                f"{self.actor.every}."
            )
        return self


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
