"""The settings of `famle`."""

from typing import Annotated

from pydantic import Field

from reverie.envs.faults import Situation
from reverie.methods.common.model_based_config import (
    ModelBasedConfig,
    ModelSettings,
    RandomSettings,
)
from reverie.settings import Count, Positive, Schedule, Series, Settings, Share, Whole


class EmbeddingSettings(ModelSettings):
    """The network that predicts the change of state, and the one for reward and ending."""

    embedding: Annotated[Whole, Field(le=1024)] = 8
    """Numbers that stand for each situation. 0: none, which is plain Reptile."""


class SituationCollectSettings(RandomSettings):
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


class FAMLEConfig(ModelBasedConfig):
    rounds: Count = 1
    """Rounds of collecting and meta-training."""
    situations: Series[Situation] = ()
    """Tables of faults, kwargs and a name. Empty: healthy, and each motor dead or reversed."""
    model: EmbeddingSettings = EmbeddingSettings()
    collect: SituationCollectSettings = SituationCollectSettings()
    meta: MetaSettings = MetaSettings()
