"""The settings of `mpc`."""

from typing import Annotated

from pydantic import Field, field_validator

from reverie.agents.planning.settings import AdaptSettings
from reverie.methods.common.model_based_config import (
    ModelBasedConfig,
    ModelSettings,
    RandomSettings,
)
from reverie.settings import Count


class EnsembleSettings(ModelSettings):
    """The networks that predict the change of state, and the one for reward and ending."""

    members: Annotated[Count, Field(le=32)] = 3
    """Networks in the ensemble. Each learns from its own resampling of the transitions."""


class WarmUpSettings(RandomSettings):
    """The episodes that are played before there is a model."""

    steps: Count = 400
    """Random episodes are played until they come to this many steps."""


class MPCConfig(ModelBasedConfig):
    model: EnsembleSettings = EnsembleSettings()
    collect: WarmUpSettings = WarmUpSettings()
    adapt: AdaptSettings = AdaptSettings(mode="off")

    @field_validator("adapt", mode="before")
    @classmethod
    def _off_unless_asked(cls, table: object) -> object:
        return {"mode": "off"} | table if isinstance(table, dict) else table
