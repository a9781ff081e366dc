"""The settings of `ppo` and `pbt`. A key typed as a schedule takes one value for each phase."""

import math
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, JsonValue, model_validator

from reverie.core.settings import (
    Count,
    NonNegative,
    Number,
    OptimiserName,
    Positive,
    Schedule,
    Series,
    Settings,
    Share,
    Values,
    Whole,
)
from reverie.methods.common.config import (
    EvalSettings,
    LogsConfig,
    RunConfig,
    SizedConfig,
    Sizes,
    UserNetworkSettings,
)
from reverie.methods.common.start_config import DemonstrationSettings, StartConfig, TeacherSettings
from reverie.spaces.observation_settings import ObservationSettings

Tunable = Literal["learning_rate", "clip", "entropy_weight"]


class PolicySettings(Settings):
    """The networks."""

    networks: Literal["shared", "separate"] | None = None
    """One network for all agents, or one each. Unset: shared, unless their spaces differ."""
    hidden: Annotated[Schedule[Annotated[Count, Field(le=4096)]], Field(max_length=16)] = (128, 128)
    """Units in each layer."""
    activation: Literal["relu", "swish", "tanh"] = "swish"
    """The activation of each hidden layer."""
    memory: Annotated[Whole, Field(le=4096)] = 0
    """Units in a recurrent core (a GRU), for a task whose observation leaves something out."""
    critic: Literal["local", "central", "auto"] = "auto"
    """Whether a team's critic sees the whole state (MAPPO). auto: where that suits the game."""
    shared_trunk: bool = False
    """The action and the value come from the same layers."""
    layer_norm: bool = False
    """Normalise each layer's outputs."""
    normalise: bool = True
    """Standardise observed numbers by all that training has seen."""
    log_std: Annotated[Number, Field(ge=-10, le=10)] = -0.5
    """The logarithm of the first spread of continuous actions, whose range is -1 to 1."""
    deterministic: bool = True
    """The trained agent takes its likeliest action. Training always samples."""
    patches: Series[Count] = (4, 2, 2)
    """Side of the square of cells that each layer of images merges."""
    channels: Series[Count] = (16, 32, 32)
    """Channels after each of those layers."""
    angles: Series[Whole] = ()
    """Places of angles in the observation. The network is also given their sines and cosines."""
    heading: Whole | None = None
    """The place of the agent's own heading, from which the angles are then measured."""
    half_turn: Positive = math.pi
    """What half a turn is in the angles' units."""


class UpdateSettings(Settings):
    """An update: a segment of rollouts in every copy of the environment, then gradient steps."""

    envs: Annotated[Count, Field(le=100_000)] = 32
    """Copies of the environment (n_envs)."""
    n_steps: Count = 64
    """Decisions in a segment, in each copy."""
    overlap: bool = False
    """Collect the next segment during the update. Its steps are then one update old."""
    epochs: Annotated[Count, Field(le=1000)] | Literal["auto"] = "auto"
    """Passes over the segment. auto: 6, or 3 in a short game of several agents."""
    batch_size: Annotated[Count, Field(ge=2)] = 256
    """Decisions in a gradient step (the minibatch size)."""
    estimates: Count = 3
    """How often the advantages are estimated, evenly among those passes, by the newest critic."""
    window: Count = 16
    """Decisions in a row that a gradient passes through, if the policy has memory."""
    phase: Count = 100
    """Updates in a phase."""
    optimiser: OptimiserName = "soap"
    """soap is Adam in a basis in which a layer's gradients are uncorrelated."""
    learning_rate: Schedule[Positive] = (4e-3,)
    """The learning rate, by phase."""
    usual_inputs: Count | None = 20
    """With more observed floats than this, the learning rate falls in proportion, to a fifth."""
    target_kl: Positive | None = 0.03
    """The learning rate is lowered for as long as updates move the policy further than this."""
    discount: Schedule[Share] | Literal["auto"] = "auto"
    """The discount for each decision (gamma), by phase. auto: it follows the time limit."""
    novelty: NonNegative = 1
    """Weight of the bonus for new states, which is paid until rewards are found. 0: none."""
    entropy_weight: Schedule[NonNegative] = (0.005,)
    """Weight of the entropy bonus (ent_coef), by phase."""
    kl_weight: NonNegative = 0.5
    """Weight of a penalty on the divergence from the policy that collected the segment."""
    advantage_floor: Share = 0.7
    """Advantages are divided by their spread, but by at least this share of its mean so far."""
    gae_lambda: Share | Literal["auto"] = "auto"
    """Lambda of generalised advantage estimation. auto: 0.85, or 0.4 in a short game."""
    clip: Positive = 0.2
    """How far an action's probability ratio may move from 1 and still gain (clip_range)."""
    clip_values: bool = False
    """Clip the change of the value by the same amount."""
    value_weight: NonNegative = 0.5
    """Weight of half the value's squared error (vf_coef)."""
    normalise_values: bool = True
    """Learn the value in standard units, so that the size of the rewards does not matter."""
    gradient_norm: Positive = 0.5
    """The gradient is shortened to this length (max_grad_norm)."""


class SelfPlaySettings(Settings):
    """Playing against past selves, and choosing the best agent by its rating."""

    mode: Literal["off", "on", "auto"] = "auto"
    """auto: if random play shows that what one player wins, the others lose."""
    share: Share = 0.2
    """The share of games against a past self. In the others, the learner takes every seat."""
    entropy_weight: NonNegative | Literal["auto"] = "auto"
    """An addition to ppo.entropy_weight. auto: 0.2 where players take turns, and else 0.1."""
    every: Count = 10
    """Updates between the snapshots that join the pool of past selves."""
    pool: Annotated[Count, Field(ge=2, le=1000)] = 10
    """The most snapshots in the pool. The first, which plays at random, always stays."""


class CurriculumStage(Settings):
    update: Whole = 0
    kwargs: dict[str, JsonValue] = {}  # noqa: RUF012 (pydantic copies defaults)


class StageSettings(Settings):
    """Keywords for the environment, which change in training. Evaluations use env.kwargs alone."""

    stages: Series[CurriculumStage] = ()
    """Tables of `kwargs`, each for the episodes that begin after its `update`."""
    random: bool = False
    """Each episode draws one of the stages reached so far. If false, it takes the latest."""


class PopulationSettings(Settings):
    """The population of learners."""

    size: Annotated[Count, Field(ge=2, le=10_000)] = 10
    """Learners."""
    parent_share: Annotated[Positive, Field(le=1)] = 0.5
    """The share that goes on unchanged. Perturbed copies of those take the other places."""
    updates: Count = 10
    """PPO updates for each learner in a generation."""
    episodes: Annotated[Count, Field(le=10_000)] = 16
    """Held-out episodes that give a learner's fitness. They are new in every generation."""
    noise: NonNegative = 0.001
    """The spread of the noise on each weight of a copy."""
    tuned: Series[Tunable] = ()
    """Settings that a copy also changes: learning_rate, clip or entropy_weight."""
    factor: Annotated[Positive, Field(ge=1, le=10)] = 1.25
    """Each tuned setting is multiplied or divided by this."""


class PPOConfig(SizedConfig, StartConfig, LogsConfig):
    ON_HARDWARE: ClassVar[Values] = {
        **RunConfig.ON_HARDWARE,
        "ppo.envs": 1,
        "ppo.n_steps": 512,
        "ppo.overlap": False,
    }
    SIZES: ClassVar[Sizes] = {
        "policy.hidden": ((256, 256), (512, 512)),
        "policy.channels": ((32, 64, 64), (48, 96, 128)),
        "ppo.envs": (64, 256),
        "ppo.batch_size": (1024, 4096),
        "ppo.overlap": (True, True),
    }

    averaging: Share = 0.05
    """The agent's weights are averaged over about this share of the updates so far. 0: the last."""
    observation: ObservationSettings = ObservationSettings(size=(32, 32))
    eval: EvalSettings = EvalSettings(every=50, episodes=256, steps=4000)
    policy: PolicySettings = PolicySettings()
    network: UserNetworkSettings = UserNetworkSettings()
    ppo: UpdateSettings = UpdateSettings()
    self_play: SelfPlaySettings = SelfPlaySettings()
    curriculum: StageSettings = StageSettings()
    start: TeacherSettings = TeacherSettings()
    data: str | None = None
    """Demonstrations to imitate: a CSV or .npz file, a folder, or Minari's. Rewards are unused."""
    demonstrations: DemonstrationSettings = DemonstrationSettings(pretraining=3, fade=100)

    @model_validator(mode="after")
    def _can_play(self) -> Self:
        if self.data and not self.env.id:
            raise ValueError(f"{self.method} needs an --env. To imitate logs alone, use clone.")
        return self


class PBTConfig(PPOConfig):
    eval: EvalSettings = EvalSettings(every=1, episodes=256, steps=4000)
    population: PopulationSettings = PopulationSettings()
