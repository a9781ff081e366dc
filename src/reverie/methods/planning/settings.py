"""The settings that a planning agent carries. Unlike all others, they can change once trained."""

from typing import Annotated, Literal

from pydantic import Field

from reverie.core.settings import (
    Count,
    NonNegative,
    Number,
    Positive,
    Series,
    Settings,
    Share,
    Whole,
)
from reverie.spaces.action_limits import LimitSettings

ONLY_AFTER_LOGS = "planner.pessimism is for an agent that mpc or famle trains on logs alone."


class PlannerSettings(Settings):
    """The search for the best actions, which is made anew at every decision."""

    kind: Literal["shooting", "cem", "icem", "mppi", "policy"] = "icem"
    """Random shooting, CEM, iCEM or MPPI. Or no search: the learned policy, if there is one."""
    horizon: Annotated[Count, Field(le=1000)] = 20
    """Decisions in a plan."""
    samples: Annotated[Count, Field(ge=4, le=1_000_000)] = 40
    """Plans drawn in each pass."""
    passes: Annotated[Count, Field(le=100)] = 3
    """Times that the plans are drawn and refined. Shooting makes one pass."""
    elites: Annotated[Count, Field(ge=2)] = 10
    """cem and icem: how many of the best plans the next pass is drawn around."""
    spread: Positive = 0.5
    """The first standard deviation of the actions, whose range is -1 to 1."""
    momentum: Annotated[Share, Field(lt=1)] = 0.1
    """cem and icem: the share of the old mean and spread that a pass keeps."""
    colour: NonNegative = 1
    """icem: the noise has power 1/f to this exponent. Higher gives smoother plans."""
    shrink: Annotated[Positive, Field(ge=1)] = 1.25
    """icem: each pass draws this many times fewer plans than the last."""
    carried_share: Share = 0.3
    """icem: the share of the elites that enter the next pass, and the next decision."""
    temperature: Positive = 1
    """mppi: a plan's weight is exp(return / temperature)."""
    particles: Annotated[Whole, Field(le=1000)] = 0
    """Noisy rollouts of a plan through each member of an ensemble. 0: one, along their mean."""
    regulator: bool = False
    """Also try the plan of a linear regulator that steers back, unless there is a policy."""
    ood_penalty: Share = 0
    """After an unusual state, rewards lose this share of their size for each squared deviation."""
    pessimism: NonNegative = 1
    """After training on logs alone, how firmly plans keep to their states and actions. 0: not."""
    effort: NonNegative = 0
    """Taken from each planned reward for the action's mean square, on a range of -1 to 1."""
    discount: Share = 1
    """The weight of each reward in a plan, beside the one before (gamma)."""


class RewardSettings(Settings):
    """What the planner seeks."""

    function: str | None = None
    """file.py:function, or "reach" to bring the last features to the goal. Unset: as learned."""
    goal: Series[Number] = ()
    """The goal that the reward function is passed. `agent.goal` changes it."""


class ConstraintSettings(Settings):
    """States to stay out of. Any plan that keeps the constraint beats any that does not."""

    function: str | None = None
    """file.py:function, with the arguments of a reward. A result above 0 is a violation."""
    margin: NonNegative = 0
    """Plans keep the function's result this far below 0, to allow for the model's error."""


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
    """The most steps of a fit in one call of `act`."""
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
