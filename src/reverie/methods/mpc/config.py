"""The settings of `mpc`."""

from reverie.methods.common.model_based_config import (
    EnsembleSettings,
    ModelBasedConfig,
    RandomSettings,
    UnadaptedSettings,
)
from reverie.settings import Count


class WarmUpSettings(RandomSettings):
    """The episodes that are played before there is a model."""

    steps: Count = 400
    """Random episodes are played until they come to this many steps."""


class MPCConfig(UnadaptedSettings, ModelBasedConfig):
    model: EnsembleSettings = EnsembleSettings()
    collect: WarmUpSettings = WarmUpSettings()
