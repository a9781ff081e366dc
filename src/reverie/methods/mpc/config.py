"""The settings of `mpc`."""

from reverie.core.settings import Count
from reverie.methods.planning.config import (
    EnsembleSettings,
    ModelBasedConfig,
    RandomSettings,
    UnadaptedSettings,
)
from reverie.methods.planning.settings import PlannerSettings


class WarmUpSettings(RandomSettings):
    """The episodes that are played before there is a model."""

    steps: Count = 400
    """Random episodes are played until they come to this many steps."""


class MPCConfig(UnadaptedSettings, ModelBasedConfig):
    job_size: Count = 1
    """Episodes that a worker plays side by side."""
    planner: PlannerSettings = PlannerSettings(horizon=25, regulator=True, ood_penalty=0.05)
    model: EnsembleSettings = EnsembleSettings()
    collect: WarmUpSettings = WarmUpSettings()
