"""The settings of `tdmpc`."""

from typing import Annotated, ClassVar, Self

from pydantic import Field, model_validator

from reverie.core.settings import Count, Positive, Settings, Share, Values
from reverie.methods.common.config import ReportSettings, Sizes
from reverie.methods.common.online_config import OnlineCollectSettings
from reverie.methods.planning.config import EnsembleSettings, UnadaptedSettings
from reverie.methods.planning.settings import PlannerSettings
from reverie.methods.sac.config import ActorSettings, SACConfig


class OnlineFitSettings(Settings):
    """Training the model, by Adam."""

    steps: Annotated[Count, Field(le=100_000)] = 120
    """Gradient steps in an iteration."""
    batch_size: Annotated[Count, Field(le=100_000)] = 256
    """Transitions in a step."""
    learning_rate: Positive = 2e-3
    """The learning rate, at first."""
    beta: Share = 0.5
    """Each term of the likelihood is weighted by its variance to this power."""


class TDMPCConfig(UnadaptedSettings, SACConfig):
    UNDER_RATE: ClassVar[Values] = {}  # Plans keep to it.
    SIZES: ClassVar[Sizes] = {
        **SACConfig.SIZES,
        "model.hidden": ((384, 384), (512, 512, 512)),
        "model.reward_hidden": ((128, 128), (256, 256)),
        "fit.batch_size": (512, 1024),
    }

    compare_actor: bool = True
    """A quarter of the copies play without plans, and the agent does too if that earns more."""
    report: ReportSettings = ReportSettings(episodes=4)
    collect: OnlineCollectSettings = OnlineCollectSettings(per_update=0.5)
    actor: ActorSettings = ActorSettings(imitation=0.3)
    planner: PlannerSettings = PlannerSettings(horizon=3, samples=64, spread=0.3)
    model: EnsembleSettings = EnsembleSettings(hidden=(200, 200), reward_hidden=(64, 64), members=1)
    fit: OnlineFitSettings = OnlineFitSettings()

    @model_validator(mode="after")
    def _own_reward(self) -> Self:
        if self.reward.function:
            raise ValueError(
                "tdmpc learns the value of the environment's reward, so it takes no "
                "reward.function in training. Change the reward in a wrapper, or use mpc."
            )
        return self
