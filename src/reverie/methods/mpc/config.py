"""The settings of `mpc`."""

from reverie.core.settings import Count
from reverie.methods.common.start_config import StartConfig
from reverie.methods.planning.config import (
    EnsembleSettings,
    ModelBasedConfig,
    RandomSettings,
    UnadaptedSettings,
)
from reverie.methods.planning.settings import PlannerSettings


class WarmUpSettings(RandomSettings):
    """Playing: at random before there is a model, and then by planning."""

    steps: Count = 400
    """Random episodes, or a teacher's, are played until they come to this many steps."""
    per_fit: Count = 50
    """On hardware, where the model is fitted beside the episodes: the decisions for each fit."""


class MPCConfig(UnadaptedSettings, ModelBasedConfig, StartConfig):
    WARM_UP_KEY = "collect.steps"

    job_size: Count = 1
    """Episodes that a worker plays side by side."""
    planner: PlannerSettings = PlannerSettings(horizon=25, regulator=True, ood_penalty=0.05)
    model: EnsembleSettings = EnsembleSettings()
    collect: WarmUpSettings = WarmUpSettings()
