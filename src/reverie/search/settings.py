"""The settings that every use of an evolution strategy has, and those of the planners."""

from typing import Annotated, Literal

from pydantic import Field

from reverie.settings import Count, NonNegative, Positive, Settings, Share, Whole

StrategyName = Literal["cma", "sep-cma", "pepg", "open-es", "simple-es", "simple-ga"]
Decay = Annotated[Positive, Field(le=1)]
Momentum = Annotated[Share, Field(lt=1)]


class StrategySettings(Settings):
    strategy: StrategyName | None = None
    """cma, sep-cma, pepg, open-es, simple-es or simple-ga. Unset: cma, or sep-cma when large."""
    aggregate: Literal["mean", "worst"] = "mean"
    """A candidate's fitness is the mean or the worst of its episodes."""
    mirrored: bool | None = None
    """Draw candidates in opposite pairs. Unset: for pepg, open-es and simple-es."""
    rank_shaping: bool = True
    """Replace fitness by its rank, from -0.5 to 0.5."""
    weight_decay: NonNegative = 0
    """Fitness lost, after any ranking, for each unit of the mean squared weight."""
    return_to_best: bool = False
    """After an evaluation that fails to improve, go back to the best parameters."""
    parent_share: Annotated[Positive, Field(le=0.5)] | None = None
    """The share of candidates that breed. Unset: 0.5 for CMA-ES, 0.1 for the simple strategies."""
    keep_parents: bool = True
    """simple-ga: parents play again beside their children."""
    step_decay: Decay = 0.999
    """The step size is multiplied by this in each generation. CMA-ES adapts its own instead."""
    step_floor: NonNegative = 0.01
    """Where that decay stops."""
    step_rate: NonNegative = 0.2
    """pepg and simple-es: the learning rate of each weight's own step size."""
    step_change: Annotated[Share, Field(lt=1)] = 0.2
    """The largest share by which that may change in a generation."""
    learning_rate: Positive = 0.03
    """pepg and open-es: Adam's learning rate."""
    rate_decay: Decay = 1
    """The learning rate is multiplied by this in each generation."""
    rate_floor: NonNegative = 0.001
    """Where that decay stops."""
    beta1: Momentum = 0.9
    """Adam's memory of the gradient."""
    beta2: Momentum = 0.999
    """Adam's memory of its square."""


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
    momentum: Momentum = 0.1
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


def decayed(start: float, decay: float, floor: float, generations: int) -> float:
    return max(start * decay**generations, min(floor, start))
