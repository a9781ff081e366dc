"""The settings of `clone` and `offline`."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from reverie.core.settings import Count, Positive, Series, Settings, Share, Whole
from reverie.methods.common.config import EvalSettings, LogsConfig
from reverie.methods.sac.config import CriticSettings, Widths
from reverie.spaces.observation_settings import ObservationSettings


class ClonePolicySettings(Settings):
    """The network, which is the actor of `ppo`."""

    hidden: Widths = (256, 256)
    """Units in each layer."""
    activation: Literal["relu", "swish", "tanh"] = "swish"
    """The activation of each hidden layer."""


class ImitatingPolicySettings(ClonePolicySettings):
    """The network, which is the actor of `ppo`."""

    memory: Annotated[Whole, Field(le=4096)] = 0
    """Units in a recurrent core (a GRU), if the logged actions depend on the past."""
    patches: Series[Count] = (4, 2, 2)
    """Side of the square of cells that each layer of images merges."""
    channels: Series[Count] = (16, 32, 32)
    """Channels after each of those layers."""


class CloningSettings(Settings):
    """Fitting the network to the logged actions. Its best weights on held-out ones are kept."""

    steps: Annotated[Count, Field(le=1_000_000)] = 500
    """Gradient steps in an iteration."""
    batch_size: Annotated[Count, Field(le=100_000)] = 256
    """Decisions in a step."""
    learning_rate: Positive = 4e-3
    """The learning rate, at first."""
    held_out: Annotated[Positive, Field(le=0.5)] = 0.1
    """The share of the logs that is held out."""


class ImprovementSettings(Settings):
    """Improving on the clone, by critics that learn from the logs."""

    after: Count = 6
    """Iterations of cloning that come first."""
    updates: Annotated[Count, Field(le=1_000_000, multiple_of=2)] = 1000
    """Updates of the critics in an iteration. The actor has half as many."""
    radius: Positive = 0.7
    """How far actions may move from the clone's: in deviations of the logged ones, or root nats."""
    learning_rate: Positive = 5e-4
    """The actor's learning rate, at first."""


class FromLogsConfig(LogsConfig):
    data: str | None = None
    """The logs: a CSV or .npz file, a folder of them, or Minari's."""
    eval: EvalSettings = EvalSettings(every=1000, episodes=10, max_evals=1)
    policy: ClonePolicySettings = ClonePolicySettings()
    fit: CloningSettings = CloningSettings()

    @model_validator(mode="after")
    def _can_end(self) -> Self:
        if self.steps and self.iterations is None and self.minutes is None:
            raise ValueError("A run on logs takes no steps. Give it --iterations or --minutes.")
        return self


class CloneConfig(FromLogsConfig):
    observation: ObservationSettings = ObservationSettings(size=(64, 64))
    policy: ImitatingPolicySettings = ImitatingPolicySettings()


class OfflineConfig(FromLogsConfig):
    hindsight: Share = 0.8
    """In a goal environment, the share of transitions that get a goal that was reached later."""
    improve: ImprovementSettings = ImprovementSettings()
    critic: CriticSettings = CriticSettings(pessimism=1)
