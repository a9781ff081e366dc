"""The settings of `mpc`."""

from reverie.core.settings import Count
from reverie.methods.planning.config import (
    EnsembleSettings,
    ModelBasedConfig,
    RandomSettings,
    UnadaptedSettings,
)


class WarmUpSettings(RandomSettings):
    """The episodes that are played before there is a model."""

    steps: Count = 400
    """Random episodes are played until they come to this many steps."""


class MPCConfig(UnadaptedSettings, ModelBasedConfig):
    model: EnsembleSettings = EnsembleSettings()
    collect: WarmUpSettings = WarmUpSettings()
