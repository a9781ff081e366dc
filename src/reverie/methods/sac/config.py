"""The settings of `sac`."""

from typing import Annotated, ClassVar, Self

from pydantic import Field, model_validator

from reverie.core.settings import (
    Count,
    NonNegative,
    Number,
    Positive,
    Series,
    Settings,
    Share,
    Values,
)
from reverie.methods.common.config import ReportSettings, Sizes
from reverie.methods.common.discounts import usual_discount
from reverie.methods.common.online_config import OnlineConfig

Widths = Annotated[Series[Annotated[Count, Field(le=4096)]], Field(min_length=1, max_length=16)]


class ActorSettings(Settings):
    """The policy, a Gaussian that is squashed into the range of the actions."""

    hidden: Widths = (128, 128)
    """Units in each hidden layer."""
    learning_rate: Positive = 2e-3
    """The learning rate, at first."""
    every: Annotated[Count, Field(le=1000)] = 3
    """Updates of the critics for each of the actor."""
    target_entropy: Annotated[Number, Field(lt=0.69)] = -0.5
    """The entropy of each entry of the action, on a range of -1 to 1. A uniform one has 0.69."""
    temperature: Positive = 0.1
    """The entropy's weight at first (alpha), in typical rewards."""
    temperature_rate: Share = 0.01
    """How fast the temperature's logarithm moves to hold the target entropy. 0: it is fixed."""
    imitation: NonNegative = 0
    """The pull towards the replayed actions, such as a planner's, as a share of the critics'."""

    def require_whole_groups(self, key: str, updates: int) -> None:
        if updates % self.every:
            raise ValueError(
                f"{key} is {updates}, and must be a multiple of actor.every, which is {self.every}."
            )


class CriticSettings(Settings):
    """The two networks that value an action in a state (Q)."""

    hidden: Widths = (192, 192)
    """Units in each hidden layer."""
    quantiles: Annotated[Count, Field(le=256)] = 16
    """Quantiles of the return that each predicts."""
    batch_size: Annotated[Count, Field(ge=2, le=100_000)] = 128
    """Transitions in an update."""
    learning_rate: Positive = 3e-3
    """The learning rate, at first."""
    discount: Annotated[Share, Field(lt=1)] | None = None
    """The discount for a decision (gamma). Unset: by the time limit, endings and rewards."""
    n_steps: Annotated[Count, Field(le=100)] = 3
    """Real rewards in a target, before the critics' own value."""
    pessimism: Share | None = None
    """0 takes the critics' mean, and 1 the lower. Unset: 1 once an episode terminates, else 0.5."""

    def discount_for(self, decisions: float, ends: bool, sparse: bool = False) -> float:
        return usual_discount(decisions, ends, sparse) if self.discount is None else self.discount


class SACConfig(OnlineConfig):
    ON_HARDWARE: ClassVar[Values] = {**OnlineConfig.ON_HARDWARE, "collect.per_update": 0.25}
    SIZES: ClassVar[Sizes] = {
        "actor.hidden": ((256, 256), (384, 384)),
        "critic.hidden": ((384, 384), (512, 512, 512)),
        "critic.batch_size": (256, 512),
    }

    hindsight: Share = 0.8
    """In a goal environment, the share of transitions that get a goal that was reached later."""
    report: ReportSettings = ReportSettings(episodes=8)
    actor: ActorSettings = ActorSettings()
    critic: CriticSettings = CriticSettings()

    @model_validator(mode="after")
    def _whole_groups(self) -> Self:
        self.actor.require_whole_groups("updates", self.updates)
        return self
