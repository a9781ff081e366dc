"""The settings that the planners share: `mpc`, `famle` and `tdmpc`."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from reverie.core.settings import Count, Positive, Series, Settings, Share, Values, Whole
from reverie.methods.common.config import SMOOTH, EvalSettings, LogsConfig
from reverie.methods.planning.settings import ONLY_AFTER_LOGS, AdaptSettings, MPCSettings

Width = Annotated[Count, Field(le=4096)]


class ModelSettings(Settings):
    """The network that predicts the change of state, and the one for reward and ending."""

    hidden: Annotated[Series[Width], Field(min_length=1, max_length=16)] = (64, 64)
    """Units in each layer of the network that predicts the change of state."""
    reward_hidden: Annotated[Series[Width], Field(min_length=1, max_length=16)] = (32, 32)
    """Units in each layer of the network for reward and ending."""
    activation: Literal["relu", "swish", "tanh"] = "swish"
    """The activation of each hidden layer."""
    angles: Series[Whole] | None = None
    """Places in the observation of angles that wrap. Unset: those whose bounds are one turn."""
    degrees: bool = False
    """The angles are in degrees, not radians."""


class EnsembleSettings(ModelSettings):
    """The networks that predict the change of state, and the one for reward and ending."""

    members: Annotated[Count, Field(le=32)] = 3
    """Networks in the ensemble. Each learns from its own resampling of the transitions."""


class FitSettings(Settings):
    """Training by Adam: of everything in `mpc`, and of reward and ending in `famle`."""

    steps: Annotated[Count, Field(le=10_000_000)] = 1000
    """Gradient steps in an iteration."""
    batch_size: Annotated[Count, Field(le=100_000)] = 64
    """Transitions in a step."""
    learning_rate: Positive = 3e-3
    """The learning rate at the start of each iteration. It falls to a tenth."""
    beta: Share = 0.5
    """In `mpc`, each term of the likelihood is weighted by its variance to this power."""
    held_out: Annotated[Positive, Field(le=0.5)] = 0.1
    """The share of the logs, or of `famle`'s episodes, that is kept to evaluate the model."""


class RandomSettings(Settings):
    """The episodes that are played before there is a model."""

    persistence: Annotated[Share, Field(lt=1)] = 0.5
    """Correlation of a random action with the one before."""
    reach: Annotated[Positive, Field(le=1)] = 1
    """The share of their range that random actions use."""


class PlanningSettings(MPCSettings):
    @property
    def keeps_to_logs(self) -> bool:
        return False

    @model_validator(mode="after")
    def _pessimism_has_effect(self) -> Self:
        if self.planner.pessimism != 1 and not self.keeps_to_logs:
            raise ValueError(ONLY_AFTER_LOGS)
        return self

    @property
    def acting(self) -> MPCSettings:
        return MPCSettings(**{name: getattr(self, name) for name in MPCSettings.model_fields})


class UnadaptedSettings(PlanningSettings):
    adapt: AdaptSettings = AdaptSettings(mode="off")


class ModelBasedConfig(PlanningSettings, LogsConfig):
    ON_HARDWARE: ClassVar[Values] = {**LogsConfig.ON_HARDWARE, "collect.persistence": SMOOTH}
    UNDER_RATE: ClassVar[Values] = {}  # Plans keep to it.

    data: str | None = None
    """Logs to learn from, in place of playing: a CSV or .npz file, a folder, or Minari's."""
    find_angles: bool = True
    """Find the features of the logs that are angles, as if `model.angles` named them."""
    eval: EvalSettings = EvalSettings(every=1000, episodes=4)  # real steps are scarce
    model: ModelSettings = ModelSettings()
    fit: FitSettings = FitSettings()

    @property
    def keeps_to_logs(self) -> bool:
        return bool(self.data)

    @model_validator(mode="after")
    def _can_end(self) -> Self:
        if self.data and self.steps and self.iterations is None and self.minutes is None:
            raise ValueError("A run on logs takes no steps. Give it --iterations or --minutes.")
        return self
