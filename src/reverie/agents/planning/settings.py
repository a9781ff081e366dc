"""The settings that a planning agent carries. Unlike all others, they can change once trained."""

from typing import Annotated, Literal

from pydantic import Field

from reverie.search.settings import PlannerSettings
from reverie.settings import Count, NonNegative, Number, Positive, Series, Settings, Whole

ONLY_AFTER_LOGS = "planner.pessimism is for an agent that mpc or famle trains on logs alone."


class RewardSettings(Settings):
    """What the planner seeks."""

    function: str | None = None
    """file.py:function, or "reach" to bring the last features to the goal. Unset: as learned."""
    goal: Series[Number] = ()
    """Passed to that function. `agent.goal` changes it."""


class ConstraintSettings(Settings):
    """States to stay out of. Any plan that keeps the constraint beats any that does not."""

    function: str | None = None
    """file.py:function, with the arguments of a reward. A result above 0 is a violation."""
    margin: NonNegative = 0
    """Plans keep that result this far below 0, to allow for the model's error."""


class LimitSettings(Settings):
    """Limits that every plan keeps to, in the actions' units: one value, or one for each."""

    low: Series[Number] = ()
    """The lowest action. Empty: that of the action space."""
    high: Series[Number] = ()
    """The highest action. Empty: that of the action space."""
    rate: Series[Positive] = ()
    """The largest change between decisions. An episode starts from zero. Empty: any."""


class AdaptSettings(Settings):
    """Fitting the model to what the agent meets in deployment."""

    mode: Literal["online", "episodic", "off"] = "online"
    """Fine-tune in slices during `act`, all at once in `reset`, or never."""
    window: Annotated[Count, Field(le=1_000_000)] = 200
    """How many of the latest transitions are kept."""
    interval: Annotated[Count, Field(lt=2**31)] = 10
    """Online: new transitions from the start of one fit to the start of the next."""
    steps: Annotated[Whole, Field(le=1_000_000)] = 200
    """Adam's steps in a fit. 0: only choose an embedding."""
    slice: Annotated[Count, Field(le=1_000_000)] = 40
    """The most of those in one call of `act`."""
    batch_size: Annotated[Count, Field(le=100_000)] = 32
    """Transitions in a step."""
    learning_rate: Positive = 1e-3
    """Adam's learning rate."""
    from_prior: bool = True
    """Start each fit from the trained weights. If false, it goes on from the last fit."""
    choice: Literal["likeliest", "sampled"] = "likeliest"
    """Which embedding a fit starts from."""
    sharpness: Positive = 1
    """The belief is the softmax of this times minus each embedding's mean squared error."""


class MPCSettings(Settings):
    planner: PlannerSettings = PlannerSettings()
    reward: RewardSettings = RewardSettings()
    constraint: ConstraintSettings = ConstraintSettings()
    limits: LimitSettings = LimitSettings()
    adapt: AdaptSettings = AdaptSettings()
