"""The settings of every method that learns from a replay buffer while it collects."""

from typing import Annotated, ClassVar, Self

from pydantic import Field, model_validator

from reverie.core.settings import Count, NonNegative, Positive, Settings, Share, Values
from reverie.methods.common.config import EvalSettings, LogsConfig, SizedConfig
from reverie.methods.common.start_config import DemonstrationSettings, StartConfig


class OnlineCollectSettings(Settings):
    """Collecting, which runs beside the updates."""

    envs: Annotated[Count, Field(le=4096)] = 4
    """Copies of the environment. Those beyond job_size go to further workers."""
    warm_up: Count = 2000
    """Decisions before the first update, in all. Those in the logs of `data` count."""
    per_update: Positive = 1
    """Decisions that are collected for each update."""
    novelty: NonNegative = 1
    """Weight of the bonus for new states, which is paid until rewards are found. 0: none."""


class ReplaySettings(Settings):
    """The replay buffer. When it is full, its oldest decisions go."""

    capacity: Count = 1_000_000
    """The most decisions that the buffer holds."""
    megabytes: Positive = 800
    """The most memory that the buffer takes, and about the most disk."""
    recency: NonNegative = 1
    """A decision is drawn in proportion to its place, from 0 (oldest) to 1, to this power."""


class OnlineConfig(SizedConfig, StartConfig, LogsConfig):
    WARM_UP_KEY = "collect.warm_up"
    ON_HARDWARE: ClassVar[Values] = {
        **LogsConfig.ON_HARDWARE,
        "collect.envs": 1,
        "collect.warm_up": 400,
    }

    data: str | None = None
    """Demonstrations, or any logs to begin with: a CSV or .npz file, a folder, or Minari's."""
    updates: Count = 240
    """Updates in an iteration."""
    averaging: Share = 0.05
    """The trained agent's weights are a running average over about this last share of the run."""
    eval: EvalSettings = EvalSettings(every=50, episodes=1, max_evals=1)
    collect: OnlineCollectSettings = OnlineCollectSettings()
    replay: ReplaySettings = ReplaySettings()
    demonstrations: DemonstrationSettings = DemonstrationSettings()

    @model_validator(mode="after")
    def _can_play(self) -> Self:
        if self.data and not self.env.id:
            raise ValueError(
                f"{self.method} begins with the logs and then plays, so it needs an --env. To "
                "learn from logs alone, use offline, clone or mpc."
            )
        if self.target is not None and self.eval.max_evals == 1:
            raise ValueError(
                "target needs evaluations during the run, and to save real steps there is only "
                "one, at its end. Raise eval.max_evals, and space them with eval.every."
            )
        needed = self.collect.warm_up * self.action_repeat
        if self.steps and self.steps < needed and not self.data:
            raise ValueError(
                f"steps is {self.steps:,}, and the warm-up alone takes {needed:,}. Raise steps, or "
                "lower collect.warm_up."
            )
        return self
