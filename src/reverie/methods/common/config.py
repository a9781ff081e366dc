"""The settings that every method has. A method's config adds its own tables to these."""

import pkgutil
from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, JsonValue, model_validator

from reverie.core import registry, seeds
from reverie.core.errors import InputError, suggestion
from reverie.core.settings import (
    Count,
    NonNegative,
    Number,
    Positive,
    Seed,
    Settings,
    Values,
    Whole,
    Workers,
    validate,
)
from reverie.data.logs.settings import ColumnSettings, LogSource
from reverie.engines import EngineName, EngineOptions
from reverie.envs.faults import Faults
from reverie.envs.settings import EnvSettings
from reverie.spaces.action_limits import LimitSettings
from reverie.spaces.observation_settings import ObservationSettings

Sizes = Mapping[str, tuple[object, object]]
_LARGER, _THREADS = ("medium", "large"), (2, 8)
SMOOTH = 0.9  # on hardware, the correlation of a random action with the one before


class EvalSettings(Settings):
    """Evaluations on held-out episodes during training, which pick the best agent."""

    every: Count = 10
    """Iterations between evaluations."""
    episodes: Annotated[Count, Field(le=len(seeds.SELECTION))] = 32
    """Episodes in an evaluation, played in the environment that training uses."""
    steps: Count | None = None
    """After its first 8 episodes, an evaluation plays only as many as should fit in these steps."""
    max_evals: Count | None = None
    """The most agents that a run evaluates, the last of them at its end."""

    def under(self, given: Values) -> Values:
        """A method's own limits give way where they would defeat what the user asks for."""
        lifted: dict[str, object] = {}
        if "episodes" in given:
            lifted["steps"] = None
        if "every" in given and self.max_evals == 1:
            lifted["max_evals"] = None
        return super().under({**lifted, **given})


class CheckpointSettings(Settings):
    """Saving the state of the run."""

    seconds: NonNegative = 15
    """The shortest time between checkpoints."""
    overhead: Annotated[Positive, Field(le=1)] = 0.02
    """The largest share of the run's time that checkpoints may take."""
    keep: Count = 3
    """How many of the newest checkpoints are kept."""


class ReportSettings(Settings):
    """The page that a run ends with, report.html. Its time is on top of the budget."""

    page: bool = True
    """Write the page. If false, nothing is played after training either."""
    episodes: Annotated[Whole, Field(le=100_000)] = 100
    """The most unseen episodes for its score, and for random play beside that. 0: none."""
    seconds: NonNegative = 10
    """Stop adding episodes when they would take longer than this. There are at least two."""
    video: bool = True
    """Show the agent playing."""
    baseline: str | None = None
    """A controller or an agent to compare with, on the same seeds. It takes a tenth of `steps`."""
    estimate: bool = True
    """A run on logs alone ends with an estimate of its agent's return from them."""


class RunConfig(Settings):
    BUDGET: ClassVar[frozenset[str]] = frozenset({"iterations", "minutes", "steps", "target"})
    FREE_ON_RESUME: ClassVar[frozenset[str]] = BUDGET | frozenset(
        {
            "notes",
            "engine",
            "workers",
            "worker_jobs",
            "timeout",
            "retries",
            "device",
            "devices",
            "progress",
            "checkpoint",
            "report",
        }
    )

    ON_HARDWARE: ClassVar[Values] = {"observation.last_actions": 2, "eval.episodes": 2}
    """The defaults that differ there."""
    UNDER_RATE: ClassVar[Values] = {"observation.last_actions": 1}
    """Those under `limits.rate`, where what an action does depends on the one before."""

    method: str
    """The training method."""
    notes: str = ""
    """Free text, kept with the run."""
    seed: Seed = 0
    """Everything random in the run derives from this."""
    iterations: Whole | None = None
    """Stop when the run has done this many iterations in all."""
    minutes: Positive | None = None
    """Stop when the run has taken this long in all."""
    steps: Count | None = None
    """The most steps of the environment that the run takes in all, for whatever purpose."""
    target: Number | None = None
    """Stop when an evaluation scores at least this."""
    engine: EngineName = "local"
    """Where jobs run: local, ray or mpi."""
    workers: Workers | None = None
    """Worker processes. Unset: one for each usable core. Under MPI there is one for each rank."""
    timeout: Annotated[NonNegative, Field(le=1e6)] | None = None
    """Seconds in one step or reset after which a job has hung. Unset: as measured. 0: never."""
    retries: Whole | None = None
    """More attempts at a job that raises, crashes or hangs. Unset: 2 if the environment repeats."""
    device: Literal["auto", "cpu", "gpu"] = "auto"
    """Where networks train. auto: on a GPU, if JAX finds one."""
    threads: Annotated[Count, Field(le=256)] = 1
    """Threads that train the networks on a CPU. They change the rounding, so a run keeps them."""
    devices: tuple[Whole, ...] = ()
    """GPUs that the workers share, by number. Empty: workers stay on the CPU."""
    worker_jobs: Count | None = None
    """Replace a worker after this many jobs, for an environment that leaks memory."""
    job_size: Count = 16
    """Episodes that a worker plays side by side."""
    progress: bool = True
    """Show progress on standard error."""
    action_repeat: Count = 1
    """Steps of the environment for which each action is held."""
    env: EnvSettings = EnvSettings()
    observation: ObservationSettings = ObservationSettings()
    limits: LimitSettings = LimitSettings()
    eval: EvalSettings = EvalSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    report: ReportSettings = ReportSettings()

    @model_validator(mode="after")
    def _fits_hardware(self) -> Self:
        entry = registry.METHODS.get(self.method)
        if self.env.hardware and entry and not entry.hardware:
            able = ", ".join(name for name, other in registry.METHODS.items() if other.hardware)
            why = "plays many episodes side by side, which hardware or an instance cannot"
            why = "learns from logs, and needs no --env" if entry.real_steps == "none" else why
            raise ValueError(f"{self.method} {why}. Use auto, or one of {able}.")
        if self.env.hardware and self.env.faults != Faults():
            raise ValueError("env.faults are not applied to hardware in training. Remove them.")
        return self

    @classmethod
    def inherited(cls, values: Values) -> Values:
        """Return the defaults that follow from other keys. All keys are dotted."""
        rate = cls.UNDER_RATE if values.get("limits.rate") else {}
        return {**rate, **(cls.ON_HARDWARE if values.get("env.hardware") else {})}

    @property
    def logs(self) -> LogSource | None:
        """The logs that the run learns from, if any."""
        return None

    @property
    def engine_options(self) -> EngineOptions:
        keys = self.workers, self.worker_jobs, self.timeout, self.retries, self.devices
        return EngineOptions(*keys, background=self.env.hardware)


class SizedConfig(RunConfig):
    SIZES: ClassVar[Sizes]
    """The medium and the large value of each key that `size` scales."""

    size: Literal["small", "medium", "large"] = "small"
    """Scales the networks, the batches and the threads. A key that you name stays as it is."""

    @classmethod
    def inherited(cls, values: Values) -> Values:
        """An earlier agent's sizes give way to a `size` that is asked for."""
        fixed = cls.ON_HARDWARE if values.get("env.hardware") else {}
        scaled = cls.scaled(values.get("size"))
        return {**super().inherited(values), **{key: scaled[key] for key in scaled.keys() - fixed}}

    @classmethod
    def scaled(cls, size: object) -> Values:
        pairs = {**cls.SIZES, "threads": _THREADS} if size in _LARGER else {}
        return {key: pair[_LARGER.index(size)] for key, pair in pairs.items()}


class LogsConfig(RunConfig):
    data: str | None = None
    columns: ColumnSettings = ColumnSettings()

    @property
    def logs(self) -> LogSource | None:
        return LogSource(self.data, self.columns) if self.data else None


class UserNetworkSettings(Settings):
    """A network of your own."""

    file: str | None = None
    """A Python file with `init` and `apply`, in place of the patch layers and the hidden layers."""
    kwargs: dict[str, JsonValue] = {}  # noqa: RUF012 (pydantic copies defaults)
    """Keywords for the network's `init`."""

    @model_validator(mode="after")
    def _kwargs_are_used(self) -> Self:
        if self.kwargs and not self.file:
            raise ValueError(
                "network.kwargs are for a network of your own. Name it in network.file."
            )
        return self


def config_class(method: object) -> type[RunConfig]:
    if method is None:
        raise InputError('The config names no method. Add a line such as method = "ppo".')
    name, methods = str(method).lower(), registry.METHODS
    if name not in methods:
        raise InputError(f"There is no method {method!r}. {suggestion(name, methods)}")
    kind: type[RunConfig] = pkgutil.resolve_name(methods[name].config)
    return kind


def parse_config(values: Values) -> RunConfig:
    """Check nested tables against the config of the method that they name."""
    method = values.get("method")
    return validate(config_class(method), {**values, "method": str(method).lower()})
