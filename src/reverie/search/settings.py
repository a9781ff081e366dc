"""The settings that every use of an evolution strategy has."""

from typing import Annotated, Literal

from pydantic import Field

from reverie.core.settings import NonNegative, Positive, Settings, Share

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
    """The step size at which the decay stops."""
    step_rate: NonNegative = 0.2
    """pepg and simple-es: the learning rate of each weight's own step size."""
    step_change: Annotated[Share, Field(lt=1)] = 0.2
    """The largest share by which a weight's step size may change in a generation."""
    learning_rate: Positive = 0.03
    """pepg and open-es: Adam's learning rate."""
    rate_decay: Decay = 1
    """The learning rate is multiplied by this in each generation."""
    rate_floor: NonNegative = 0.001
    """The learning rate at which the decay stops."""
    beta1: Momentum = 0.9
    """Adam's memory of the gradient."""
    beta2: Momentum = 0.999
    """Adam's memory of the squared gradient."""


def decayed(start: float, decay: float, floor: float, generations: int) -> float:
    return max(start * decay**generations, min(floor, start))
