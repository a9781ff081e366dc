"""The settings of `dreamer`."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from reverie.core.settings import (
    Count,
    NonNegative,
    Positive,
    Series,
    Settings,
    Share,
    Values,
    Whole,
)
from reverie.methods.common.config import EvalSettings, ReportSettings, Sizes
from reverie.methods.common.online_config import OnlineCollectSettings, OnlineConfig
from reverie.methods.common.start_config import DemonstrationSettings
from reverie.spaces.observation_settings import ObservationSettings

FEW_FEATURES = 1500  # an image with no more values goes straight into the dense layer


class GrowingCollectSettings(OnlineCollectSettings):
    """Collecting, which runs beside the updates. Early decisions get the most updates each."""

    envs: Annotated[Count, Field(le=4096)] = 8
    """Copies of the environment. Those beyond job_size go to further workers."""
    warm_up: Count = 1000
    """Decisions before the first update, in all. Those in the logs of `data` count."""
    per_update: Positive = 3
    """Decisions that are collected for each update, at first."""
    growth: NonNegative | None = None
    """per_update grows by this x (updates / 1,000)^1.5. Unset: 1, or 0.02 for large images."""
    most_per_update: Positive = 64
    """The value at which per_update stops growing."""
    hold: Annotated[Count, Field(le=100_000)] = 16
    """The most decisions for which the noise in the actions stays the same. At 1 it never does."""


class RSSMSettings(Settings):
    """The world model."""

    memory: Count = 160
    """Units of the GRU (h)."""
    hidden: Count = 128
    """Width of the layers around the GRU."""
    latents: Count = 32
    """Categorical latents (z)."""
    classes: Annotated[Count, Field(ge=2)] = 4
    """Classes of each latent."""
    width: Count = 160
    """Width of the encoder's last hidden layer, and of the decoder's first."""
    patches: Series[Count] | None = None
    """Side of the square of cells that each layer of images merges. Unset: by the image's size."""
    channels: Series[Count] | None = None
    """Channels after each of those layers. Unset: by the image's size."""
    batch_size: Count = 32
    """Sequences in an update."""
    window: Count = 12
    """Decisions of each sequence in an update, through which gradients flow."""
    decode_every: Count = 3
    """For speed, only one image in this many is reconstructed, if images pass through patches."""
    context: Count = 64
    """Decisions for which a sequence goes on, across updates, before its memory is cleared."""
    learning_rate: Positive = 6e-3
    """The learning rate, at first."""
    observation_nats: Positive = 100
    """The loss of always predicting the average observation. It sets the squared error's weight."""
    reward_weight: NonNegative = 5
    """Weight of the reward's cross-entropy."""
    end_weight: NonNegative = 10
    """Weight of the ending's cross-entropy."""
    dynamics_weight: NonNegative = 1
    """Weight of the KL divergence that moves the prior."""
    representation_weight: NonNegative = 0.1
    """Weight of the KL divergence that moves the posterior."""
    free_nats: NonNegative = 1
    """A KL divergence below this costs nothing."""


class ImaginationSettings(Settings):
    """The actor and the critic, which learn only from imagined rollouts."""

    starts: Count = 64
    """Replayed states from which an update imagines."""
    horizon: Count = 15
    """Decisions that are imagined from each start."""
    burn_in: Whole = 3
    """Decisions that the model must have seen before a start, unless the episode is younger."""
    hidden: Series[Count] = (128, 64)
    """Widths of the hidden layers of the actor, and of the critic."""
    discount: Share = 0.99
    """The discount for each decision (gamma)."""
    return_lambda: Share = 0.95
    """How far returns rely on imagined rewards, and not on the critic (lambda)."""
    learning_rate: Positive = 2e-3
    """The learning rate, at first."""
    entropy_weight: NonNegative = 0.02
    """Weight of the entropy, beside advantages that have a deviation of 1."""
    least_deviation: Positive = 0.02
    """Advantages are divided by at least this, in typical rewards, so that noise stays small."""
    gradient: Literal["dynamics", "reinforce"] = "dynamics"
    """How continuous actions learn: through the model, or by REINFORCE as all others do."""
    deterministic: bool = True
    """Whether the trained agent takes its likeliest latents and typical actions, or draws them."""


class DreamerConfig(OnlineConfig):
    # Its model remembers the actions.
    ON_HARDWARE: ClassVar[Values] = {**OnlineConfig.ON_HARDWARE, "observation.last_actions": 0}
    UNDER_RATE: ClassVar[Values] = {}
    SIZES: ClassVar[Sizes] = {
        "model.memory": (320, 512),
        "model.hidden": (256, 384),
        "model.classes": (8, 16),
        "model.width": (320, 512),
        "model.batch_size": (48, 64),
        "imagination.starts": (128, 256),
        "imagination.hidden": ((256, 128), (384, 256)),
    }

    demonstrations: DemonstrationSettings = DemonstrationSettings(pretraining=800, fade=2000)
    updates: Count = 32
    """Updates of the model in an iteration, and as many of the actor and the critic."""
    observation: ObservationSettings = ObservationSettings(size=(48, 48), enlarge=False)
    eval: EvalSettings = EvalSettings(every=50, episodes=2, max_evals=1)
    report: ReportSettings = ReportSettings(episodes=4)
    collect: GrowingCollectSettings = GrowingCollectSettings()
    model: RSSMSettings = RSSMSettings()
    imagination: ImaginationSettings = ImaginationSettings()

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if (self.model.patches is None) != (self.model.channels is None):
            raise ValueError("Set model.patches and model.channels together, or neither.")
        if self.imagination.burn_in >= min(self.model.context, self.model.window * self.updates):
            raise ValueError("imagination.burn_in must be below model.context.")
        return self
