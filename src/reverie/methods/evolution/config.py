"""The settings of `es`, `dip` and `ga`."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from reverie.core.settings import (
    Count,
    NonNegative,
    Number,
    Positive,
    Schedule,
    Series,
    Settings,
    Values,
    Whole,
)
from reverie.methods.common.config import RunConfig, UserNetworkSettings
from reverie.methods.common.start_config import StartConfig, TeacherSettings
from reverie.search.settings import Decay, StrategySettings
from reverie.spaces.observation_settings import ObservationSettings

Few = Annotated[Count, Field(le=10_000)]
Module = Literal["vision", "memory", "controller"]


class NetworkSettings(UserNetworkSettings):
    """The network. With no hidden layers and no memory it is linear."""

    hidden: Series[Count] = ()
    """Units in each tanh layer. The last one's outputs are z."""
    memory: Whole = 0
    """Units in an LSTM on z and the action. 0: none."""
    patches: Series[Count] = (4, 2, 2)
    """Side of the square of cells that each layer of images merges."""
    channels: Series[Count] = (4, 8, 8)
    """Channels after each of those layers."""
    binary_latents: bool = False
    """Cut z into bits."""
    bins: tuple[int, ...] = ()
    """Discrete actions, in order, for equal bins of a single output. Empty: an output for each."""
    initial_bias: tuple[Number, ...] = ()
    """Offsets for the outputs of the untrained network. Empty: zeros."""
    normalise: Whole = 100
    """Generations over which observations are measured, to standardise them. 0: use them raw."""


class SearchSettings(StrategySettings):
    """The evolution strategy."""

    population: Annotated[Count, Field(ge=4)] = 32
    """Candidates in a generation."""
    episodes: Count = 2
    """Episodes for each candidate."""
    shared_episodes: bool = True
    """All candidates play the same seeds. If false, only mirrored pairs do."""
    step_size: Positive = 0.3
    """The spread of the first generation's weights (sigma)."""
    patience: Whole = 0
    """Give up a training episode after this many steps without a positive reward. 0: never."""
    length_cap: Annotated[Positive, Field(gt=1)] | None = None
    """Cut training episodes at this multiple of the last generation's mean length."""


class EvolutionSettings(Settings):
    """The population, and how it is mutated and selected."""

    population: Annotated[Count, Field(ge=2)] = 32
    """Parents. Each generation makes as many children, and all of them play."""
    episodes: Schedule[Few] = (2,)
    """Episodes for each member, by phase. All play the same seeds."""
    phase: Count = 100
    """Generations in a phase."""
    patience: Whole = 0
    """Give up a training episode after this many steps without a positive reward. 0: never."""
    step_size: Positive = 0.03
    """The spread of the noise that a mutation adds to each weight (sigma)."""
    step_decay: Decay = 1
    """The step size is multiplied by this in each generation."""
    step_floor: NonNegative = 0.01
    """The step size at which the decay stops."""
    mutable: Annotated[Series[Module], Field(min_length=1)] = ("vision", "memory", "controller")
    """The modules that may mutate."""
    mutate: Literal["one", "all"] = "one"
    """Whether a child differs from its parent in one mutable module, or in all."""
    reset_age: Series[Module] = ("vision", "memory")
    """A mutation of these modules makes a child young again. Empty: no protection."""
    random_age: Count | None = None
    """As a control, draw every child's age from 0 to this instead."""
    tournament: Few = 2
    """Members drawn to compete for each child."""
    crossover: Schedule[Few] = (1,)
    """Winners whose weights are averaged for each child, by phase. 1: none, as in the paper."""
    elite_candidates: Count = 3
    """How many of the highest-scoring survivors play again, beside the elite, for its place."""
    elite_episodes: Few = 8
    """Fresh episodes for each candidate for the elite's place."""


class NetworkConfig(RunConfig):
    observation: ObservationSettings = ObservationSettings(size=(32, 32))
    network: NetworkSettings = NetworkSettings()


class ESConfig(NetworkConfig, StartConfig):
    WITH_START: ClassVar[Values] = {"network.hidden": [32], "search.step_size": 0.03}

    start: TeacherSettings = TeacherSettings()
    search: SearchSettings = SearchSettings()


class DIPConfig(NetworkConfig):
    network: NetworkSettings = NetworkSettings(hidden=(16,), memory=16, normalise=3)
    evolution: EvolutionSettings = EvolutionSettings()
