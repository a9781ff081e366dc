"""The settings of `mpc` and `famle`."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from reverie.agents.settings import AdaptSettings, Conduct
from reverie.envs.faults import Situation
from reverie.methods.run_config import RunConfig
from reverie.settings import Count, Positive, Schedule, Series, Settings, Share, Whole

Width = Annotated[Count, Field(le=4096)]


class ModelSettings(Settings):
    """The network that predicts the change of state, and the one for reward and ending."""

    hidden: Annotated[Series[Width], Field(min_length=1, max_length=16)] = (64, 64)
    """Units in each layer of the first."""
    judge: Annotated[Series[Width], Field(min_length=1, max_length=16)] = (32, 32)
    """Units in each layer of the second."""
    activation: Literal["relu", "swish", "tanh"] = "swish"
    """What follows each of those layers."""
    angles: Series[Whole] | None = None
    """Places in the observation of angles that wrap. Unset: those whose bounds are one turn."""
    degrees: bool = False
    """Those places hold degrees, not radians."""


class EnsembleSettings(ModelSettings):
    """The networks that predict the change of state, and the one for reward and ending."""

    members: Annotated[Count, Field(le=32)] = 3
    """Networks in the ensemble. Each learns from its own resampling of the transitions."""


class EmbeddingSettings(ModelSettings):
    """The network that predicts the change of state, and the one for reward and ending."""

    embedding: Annotated[Whole, Field(le=1024)] = 8
    """Numbers that stand for each situation. 0: none, which is plain Reptile."""


class FitSettings(Settings):
    """Training by Adam: of everything in `mpc`, and of reward and ending in `famle`."""

    steps: Annotated[Count, Field(le=10_000_000)] = 1000
    """Gradient steps in an iteration."""
    batch_size: Annotated[Count, Field(le=100_000)] = 64
    """Transitions in a step."""
    learning_rate: Positive = 3e-3
    """The learning rate at the start of each iteration. It falls to a tenth."""
    held_out: Annotated[Positive, Field(le=0.5)] = 0.1
    """The share of the logs, or of `famle`'s episodes, that is kept to judge the model."""


class RandomSettings(Settings):
    """The episodes that are played before there is a model."""

    persistence: Annotated[Share, Field(lt=1)] = 0.5
    """Correlation of a random action with the one before."""
    reach: Annotated[Positive, Field(le=1)] = 1
    """The share of their range that random actions use."""


class WarmUpSettings(RandomSettings):
    """The episodes that are played before there is a model."""

    steps: Count = 400
    """Random episodes are played until they come to this many steps."""


class SurveySettings(RandomSettings):
    """Playing in every situation: at random in the first round, and by planning in later ones."""

    episodes: Schedule[Count] = (20,)
    """Episodes in each situation, by round."""
    cap: Count | None = None
    """Cut those episodes at this many steps."""


class MetaSettings(Settings):
    """Reptile."""

    iterations: Schedule[Whole] = (20,)
    """Iterations, by round. Those of the last round go on until the budget ends."""
    updates: Annotated[Whole, Field(le=10_000_000)] = 250
    """Meta-updates in an iteration. 0: the model stays untrained."""
    step_size: Annotated[Positive, Field(le=1)] = 0.3
    """How far the weights move towards the adapted ones, at the start of a round."""
    embedding_step_size: Annotated[Positive, Field(le=1)] | None = None
    """The same for an embedding. Unset: as for the weights."""
    final_share: Share = 0.02
    """The share of those that is left at the end of a round."""
    inner_steps: Count = 150
    """Plain gradient steps on one situation in a meta-update."""
    batch_size: Annotated[Count, Field(le=100_000)] = 32
    """Transitions in such a step."""
    learning_rate: Positive = 1e-4
    """Its rate, on the squared error summed over the batch and the features."""


class PlanningConfig(Conduct, RunConfig):
    data: str | None = None
    """Learn from a folder of .npz logs, one for each situation, and play no episodes."""
    model: ModelSettings = ModelSettings()
    fit: FitSettings = FitSettings()

    @property
    def logs(self) -> str | None:
        return self.data

    @property
    def conduct(self) -> Conduct:
        return Conduct(**{name: getattr(self, name) for name in Conduct.model_fields})

    @model_validator(mode="after")
    def _can_end(self) -> Self:
        if self.data and self.steps and self.iterations is None and self.minutes is None:
            raise ValueError("A run on logs takes no steps. Give it --iterations or --minutes.")
        return self


class MPCConfig(PlanningConfig):
    model: EnsembleSettings = EnsembleSettings()
    collect: WarmUpSettings = WarmUpSettings()
    adapt: AdaptSettings = AdaptSettings(mode="off")

    @field_validator("adapt", mode="before")
    @classmethod
    def _off_unless_asked(cls, table: object) -> object:
        return {"mode": "off"} | table if isinstance(table, dict) else table


class FAMLEConfig(PlanningConfig):
    rounds: Count = 1
    """Rounds of collecting and meta-training."""
    situations: Series[Situation] = ()
    """Tables of faults, kwargs and a name. Empty: healthy, and each motor dead or reversed."""
    model: EmbeddingSettings = EmbeddingSettings()
    collect: SurveySettings = SurveySettings()
    meta: MetaSettings = MetaSettings()
