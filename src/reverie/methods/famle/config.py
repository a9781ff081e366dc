"""The settings of `famle`."""

from typing import Annotated, ClassVar, Self

from pydantic import Field, model_validator

from reverie.core.settings import Count, Positive, Schedule, Series, Settings, Share, Values, Whole
from reverie.envs.faults import Situation
from reverie.methods.common.online_config import ReplaySettings
from reverie.methods.planning.config import (
    FitSettings,
    ModelBasedConfig,
    ModelSettings,
    RandomSettings,
)
from reverie.methods.sac.config import ActorSettings, CriticSettings


class EmbeddingSettings(ModelSettings):
    """The network that predicts the change of state, and the one for reward and ending."""

    embedding: Annotated[Whole, Field(le=1024)] = 8
    """Numbers that stand for each situation. 0: none, which is plain Reptile."""


class SituationCollectSettings(RandomSettings):
    """Playing in every situation: at random or by the actor at first, and later by planning."""

    episodes: Schedule[Count] = (20,)
    """Episodes in each situation, by round."""
    cap: Count | None = None
    """Cut the episodes at this many steps."""


class MetaSettings(Settings):
    """Reptile."""

    iterations: Schedule[Whole] = (20,)
    """Iterations, by round. Those of the last round go on until the budget ends."""
    updates: Annotated[Whole, Field(le=10_000_000)] = 250
    """Meta-updates in an iteration. 0: the model stays untrained."""
    step_size: Annotated[Positive, Field(le=1)] = 0.3
    """How far the weights move towards the adapted ones, at the start of a round."""
    embedding_step_size: Annotated[Positive, Field(le=1)] | None = None
    """How far an embedding moves towards the adapted one. Unset: as the weights do."""
    final_share: Share = 0.02
    """The share of the step sizes that is left at the end of a round."""
    inner_steps: Count = 150
    """Plain gradient steps on one situation in a meta-update."""
    batch_size: Annotated[Count, Field(le=100_000)] = 32
    """Transitions in an inner step."""
    learning_rate: Positive = 1e-4
    """The inner steps' rate, on the squared error summed over the batch and the features."""


class BehaviourSettings(Settings):
    """Learning a policy and a value for the planner, by `sac` in all the situations at once."""

    iterations: Whole = 0
    """Iterations before the first round. 0, or with `data`: the planner has no policy or value."""
    updates: Count = 240
    """Updates in an iteration."""
    warm_up: Count = 10_000
    """Random decisions before the first update, in all."""
    per_update: Positive = 8
    """Decisions that are collected for each update."""


class JointSettings(Settings):
    """Fitting the model to all situations at once by Adam, before Reptile."""

    iterations: Whole = 0
    """Iterations in each round. If any, the embeddings start from the faults' numbers."""
    steps: Annotated[Count, Field(le=10_000_000)] = 4000
    """Gradient steps in an iteration."""
    batch_size: Annotated[Count, Field(le=100_000)] = 256
    """Transitions in a step."""
    learning_rate: Positive = 3e-3
    """The learning rate at the start of a round. It falls to a fiftieth."""


class FAMLEConfig(ModelBasedConfig):
    ON_HARDWARE: ClassVar[Values] = {**ModelBasedConfig.ON_HARDWARE, "collect.episodes": 5}

    rounds: Count = 1
    """Rounds of collecting and meta-training."""
    situations: Series[Situation] = ()
    """Tables of faults, kwargs and a name. Empty: each motor dead or reversed, if simulated."""
    model: EmbeddingSettings = EmbeddingSettings(activation="relu")
    fit: FitSettings = FitSettings(steps=300)
    collect: SituationCollectSettings = SituationCollectSettings()
    joint: JointSettings = JointSettings()
    meta: MetaSettings = MetaSettings()
    behaviour: BehaviourSettings = BehaviourSettings()
    actor: ActorSettings = ActorSettings()
    critic: CriticSettings = CriticSettings()
    replay: ReplaySettings = ReplaySettings()

    @model_validator(mode="after")
    def _whole_groups(self) -> Self:
        self.actor.require_whole_groups("behaviour.updates", self.behaviour.updates)
        return self

    @model_validator(mode="after")
    def _possible_on_hardware(self) -> Self:
        if not self.env.hardware or self.data:
            return self
        if self.behaviour.iterations:
            raise ValueError("behaviour.iterations needs a copy for each situation, not hardware.")
        if any(one.kwargs or (one.gains and self.limits) for one in self.situations):
            raise ValueError(
                "On hardware, situations can have no kwargs, as it is opened once. Nor can they "
                "have gains beside limits, which those could break."
            )
        return self
