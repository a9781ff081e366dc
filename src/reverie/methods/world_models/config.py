"""The settings of World Models. A key typed as a schedule takes one value for each round."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from reverie.core.settings import (
    Count,
    NonNegative,
    Number,
    OptimiserName,
    Positive,
    Schedule,
    Settings,
    Share,
    Whole,
    at,
)
from reverie.methods.common import network_checks
from reverie.methods.common.config import EvalSettings, RunConfig
from reverie.search.settings import StrategySettings


class CollectSettings(Settings):
    """Recording episodes with the current agent, plus noise."""

    iterations: Schedule[Whole] = (1, 0, 1)
    """Iterations of collecting, by round."""
    episodes: Count = 48
    """Episodes in an iteration."""
    decisions: Count | None = None
    """An iteration plays only as many episodes as should fit in these decisions, and in `steps`."""
    patience: Whole = 0
    """With collect.decisions: as controller.patience, if little happens after it. 0: never."""
    held_out: Count = 8
    """Further episodes in each round, on which V and M are evaluated and never trained."""
    policy: str | None = None
    """What plays the first round, without noise: file.py:policy, or an earlier agent."""
    noise: Schedule[NonNegative] = (1.5, 0.3)
    """Spread of the noise added to the controller's outputs, by round."""
    noise_persistence: Annotated[Share, Field(lt=1)] = 0.8
    """Correlation of the noise between one decision and the next."""


class DescentSettings(Settings):
    iterations: Schedule[Whole]
    steps: Count = 100
    """Gradient steps in an iteration."""
    replicas: Count = 2
    """Copies that each take the steps on a worker of their own, and are then averaged."""
    batch_size: Count = 32
    """Examples in a gradient step."""
    optimiser: OptimiserName = "adam"
    """soap is Adam in a basis in which a layer's gradients are uncorrelated."""
    learning_rate: Positive = 2e-3
    """The learning rate at the start of each round."""
    final_rate_share: Share = 0.1
    """The share of the learning rate that is left at the end of each round."""
    gradient_clip: NonNegative = 0
    """Limit on each element of the gradient. 0: none."""


class VisionSettings(DescentSettings):
    """V, the variational autoencoder. Unused when the observation has no image."""

    iterations: Schedule[Whole] = (8, 0, 15)
    """Iterations of training, by round."""
    layers: Literal["patches", "convolutions"] = "patches"
    """Fast patches, or the paper's convolutions, which ignore vision.patches and vision.hidden."""
    latents: Count = 12
    """Size of z."""
    patches: Schedule[Count] = (4, 2, 2)
    """Side of the square of cells that each layer merges."""
    channels: Schedule[Count] = (16, 32, 64)
    """Channels after each layer."""
    hidden: Count = 128
    """Width of the dense layer before z."""
    leak: Share = 0.2
    """Slope of the patch layers' activation below zero. At 0, units may die and blur V."""
    kl_weight: NonNegative = 0.25
    """Weight of the KL divergence beside the summed squared error (beta)."""
    image_nats: Positive | None = None
    """Scale the squared error so that guessing the average image costs this. Unset: as it is."""
    emphasis: NonNegative = 30
    """Extra weight on unusual pixels, so that V keeps small things such as a ball or a shot."""
    kl_floor: NonNegative = 0
    """Nats for each latent below which an image's total KL divergence costs nothing."""


class MemorySettings(DescentSettings):
    """M, the MDN-RNN: an LSTM with a mixture for each latent."""

    iterations: Schedule[Whole] = (3, 0, 8)
    """Iterations of training, by round."""
    hidden: Count = 32
    """Size of h."""
    head: Whole = 0
    """Width of a layer between the LSTM and its predictions, for a sharper dream. 0: none."""
    mixtures: Count = 5
    """Gaussians in each latent's mixture."""
    window: Count = 32
    """Decisions in a training sequence."""
    burn_in: Whole = 8
    """Decisions before a sequence that M only takes in, so that it begins with a memory."""
    sample_latents: bool = False
    """Train on draws from V's distribution, not on its means."""
    reward_weight: NonNegative = 0.2
    """Weight of the squared error of the standardised reward."""
    end_weight: NonNegative = 1
    """Weight of the cross-entropy of the episode's end."""
    end_emphasis: Positive = 1
    """How much more an ending counts in the loss than a step without one."""
    eval_horizon: Count = 10
    """Decisions ahead at which the many-step prediction error is measured."""


def _by_round(scales: object) -> object:
    """A plain list is one for all rounds."""
    parts = scales if isinstance(scales, list | tuple) else ()
    return scales if any(isinstance(part, list | tuple) for part in parts) else (scales,)


class ControllerSettings(StrategySettings):
    """C, a small map from z and M's state to actions, and the strategy that evolves it."""

    inputs: Literal["z", "z+h", "z+h+c"] = "z+h"
    """What C sees: the latents, M's output, and M's cell."""
    hidden: Whole = 0
    """Units in a tanh layer. 0: C is linear."""
    bins: tuple[int, ...] = ()
    """Discrete actions, in order, for equal bins of a single output. Empty: an output for each."""
    iterations: Schedule[Whole] = (80, 40, 100)
    """Generations, by round. Those of the last round go on until the budget ends."""
    population: Schedule[Annotated[Count, Field(ge=4)]] = (16, 32)
    """Candidates in a generation, by round."""
    episodes: Schedule[Count] = (1, 2, 4)
    """Episodes for each candidate, by round. All the candidates of a group play the same seeds."""
    group_size: Annotated[Count, Field(ge=4)] | None = None
    """Candidates that share seeds, and are compared with each other. Unset, and in a dream: all."""
    replay_share: Schedule[Annotated[Share, Field(lt=1)]] = (0,)
    """The share of the seeds drawn from the ones that went worst before, by round."""
    replay_pool: Count = 64
    """How many of the worst seeds are remembered."""
    step_size: Schedule[Positive] = (0.1,)
    """The first step size (sigma), by round. A round that changes neither V nor M carries on."""
    output_scales: Annotated[Schedule[Schedule[Positive]], BeforeValidator(_by_round)] = ((1,),)
    """A factor for each output on the search's steps, or a list of such lists by round."""
    score_clip: Schedule[NonNegative] = (0,)
    """A score counts as at most this far from the median of its group, by round. 0: no limit."""
    whitening_floor: Positive = 0.3
    """Variance added to every direction of the features before they are whitened."""
    initial_bias: tuple[Number, ...] = ()
    """The outputs of the untrained controller. Empty: zeros."""
    patience: Whole = 0
    """Give up a training episode after this many steps without a positive reward. 0: never."""
    sample_latents: bool = False
    """Act on draws from V's distribution, not on its means."""


class CurriculumSettings(Settings):
    """A cap on the length of C's training episodes, which grows while the score holds."""

    start: Count | None = None
    """The first cap, in steps. Unset: no curriculum."""
    step: Count = 5
    """Steps added to the cap after each generation whose mean score holds."""
    tolerance: Share = 0.01
    """The share by which a score may fall and still count as holding."""


class StartSettings(Settings):
    """Starting from earlier agents, whose V and M must have this run's sizes."""

    model: str | None = None
    """Take V and M from this agent. To keep them as they are, give them 0 iterations."""
    controller: str | None = None
    """Take C from this agent. It plays the first round, and is then carried over."""


class DreamSettings(Settings):
    """The dream that C is evolved in."""

    temperature: Positive | Literal["auto"] = "auto"
    """The dream's randomness. At 1 it is what M expects. auto: it follows the real evaluations."""
    ending: Literal["expected", "sampled", "threshold"] = "expected"
    """Weight rewards by the chance of being alive, draw the ending, or end at a threshold."""
    end_threshold: Share = 0.5
    """The chance of ending above which a "threshold" dream ends."""
    first_share: Share = 0.1
    """The share of dreams that start at an episode's first frame. The rest start at any frame."""
    starts: Annotated[Count, Field(le=100_000)] = 4000
    """Real states of each of those kinds, from which a round's dreams draw their starts."""
    start_noise: NonNegative = 0
    """Spread of the noise added to the latents of the real frame that a dream starts from."""
    horizon: Schedule[Count] | Literal["auto"] | None = "auto"
    """Decisions in a dream that trains C, by round. auto: up to 256, or 200 without images."""
    max_steps: Count | None = 1000
    """A cap on a dream's length, in steps. Unset: the environment's time limit."""
    job_size: Count = 4
    """Dreams in a job. The whole population plays each."""
    gap_warning: Share = 0.25
    """Warn when the real score falls short of the dream's by more than this share."""


class WorldModelConfig(RunConfig):
    job_size: Count = 8
    """Episodes that a worker plays side by side."""
    rounds: Count = 3
    """Rounds of collecting, training V, training M and evolving C."""
    eval: EvalSettings = EvalSettings(every=15, episodes=16)
    collect: CollectSettings = CollectSettings()
    vision: VisionSettings = VisionSettings()
    memory: MemorySettings = MemorySettings()
    controller: ControllerSettings = ControllerSettings(parent_share=0.25)
    curriculum: CurriculumSettings = CurriculumSettings()
    start: StartSettings = StartSettings()

    def stages(self, has_images: bool) -> dict[str, tuple[int, ...]]:
        """Each stage's iterations, by round."""
        names = "collect", "vision", "memory", "controller"
        present = (name for name in names if has_images or name != "vision")
        return {name: getattr(self, name).iterations for name in present}

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        patches, size = self.vision.patches, self.observation.size
        if self.vision.layers == "convolutions":
            if size != (64, 64) or len(self.vision.channels) != 4:
                raise ValueError(
                    "Convolutions need observation.size = 64 and four vision.channels."
                )
        else:
            network_checks.check_patches("vision", patches, self.vision.channels, size)
        stages = self.collect, self.vision, self.memory
        for turn in range(min(self.rounds, max(len(stage.iterations) for stage in stages))):
            collects, *trains = (at(stage.iterations, turn) for stage in stages)
            if not collects and (any(trains) or turn == 0):
                raise ValueError(
                    f"collect.iterations must be at least 1 in round {turn + 1}: the first round, "
                    "and any that trains V or M, needs new episodes."
                )
        return self


class DreamConfig(WorldModelConfig):
    job_size: Count = 16
    """Episodes that a worker plays side by side."""
    rounds: Count = 12
    """Rounds of collecting, training V, training M and evolving C."""
    eval: EvalSettings = EvalSettings(every=200, episodes=64, steps=8000, max_evals=6)
    collect: CollectSettings = CollectSettings(
        iterations=(1,),
        episodes=256,
        decisions=10_000,
        patience=60,
        noise=(1.5, 1.2, 0.8, 0.5, 0.3),
        noise_persistence=0.95,
    )
    vision: VisionSettings = VisionSettings(
        iterations=(12, 5),
        optimiser="soap",
        learning_rate=6e-3,
        latents=16,
        kl_weight=1,
        image_nats=400,
    )
    memory: MemorySettings = MemorySettings(
        iterations=(10,),
        optimiser="soap",
        learning_rate=8e-3,
        hidden=128,
        head=128,
        sample_latents=True,
        reward_weight=5,
    )
    controller: ControllerSettings = ControllerSettings(
        strategy="open-es",
        learning_rate=0.02,
        hidden=8,
        iterations=(77, 84),
        population=(32,),
        episodes=(12,),
        step_size=(0.1,),
        whitening_floor=0.1,
    )
    dream: DreamSettings = DreamSettings()
