"""The table `env` of a config."""

import json
from typing import Self

from pydantic import JsonValue, field_validator, model_validator

from reverie.core.errors import InputError
from reverie.core.settings import Count, NonNegative, Settings
from reverie.envs.action_range import ActionRange
from reverie.envs.factory import EnvFactory, EnvFunction, Keywords, merged
from reverie.envs.faults import KEYWORD, Faults
from reverie.envs.traits import HARDWARE, Traits

NO_ENVIRONMENT = "No environment is named. Add --env ID, or set env.id."


def _has_null(value: JsonValue) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_null, value.values() if isinstance(value, dict) else value))
    return value is None


class EnvSettings(Settings):
    """The environment."""

    id: str | None = None
    """The environment that scores the agent: a Gymnasium id, module:Id or file.py:factory."""
    train_id: str | None = None
    """A faster copy of it to train in. Unset: train in env.id itself."""
    hardware: bool = False
    """There is only one of it, such as a robot. It is opened once, and never waits for learning."""
    period: NonNegative | None = None
    """Hardware: the seconds from one step to the next. 0: it keeps no clock. Unset: as measured."""
    max_steps: Count | None = None
    """Cut episodes off after this many steps. Unset: the environment's own limit, or else 2000."""
    rendered: bool = False
    """Observe the frames that the environment renders, in place of its own observations."""
    kwargs: dict[str, JsonValue] = {}  # noqa: RUF012 (pydantic copies defaults)
    """Keywords for the environment, and for the one to train in."""
    train_kwargs: dict[str, JsonValue] = {}  # noqa: RUF012
    """Further keywords for training and its evaluations, and not for the final score."""
    action_range: ActionRange | None = None
    """[low, high] of the continuous actions that are worth trying. Each end is a number, or a list
    with one for each action. Unset: the space's bounds, and 10 for a side that has none."""
    pool_frames: bool = True
    """Atari: each image is the maximum of the emulator's last two frames, as objects flicker."""
    faults: Faults = Faults()

    @field_validator("kwargs", "train_kwargs", mode="before")
    @classmethod
    def _storable(cls, keywords: object) -> object:
        try:
            plain = json.loads(json.dumps(keywords, allow_nan=False))
        except (TypeError, ValueError):
            plain = None
        if _has_null(plain):
            raise ValueError(
                "env.kwargs and env.train_kwargs may hold only finite numbers, text, true, "
                "false, lists and tables. Pass anything else inside a factory of your own."
            )
        return plain

    @model_validator(mode="after")
    def _fits_hardware(self) -> Self:
        if self.period is not None and not self.hardware:
            raise ValueError("env.period is for hardware. Add --hardware, or remove it.")
        if self.hardware and (self.train_id or self.train_kwargs):
            raise ValueError(
                "Hardware is opened once, so it takes no env.train_id or env.train_kwargs. Train "
                "in the simulator, and then use reverie eval with --env and --hardware."
            )
        if self.hardware and self.rendered:
            raise ValueError(
                "env.rendered takes a reset to find the image's size, which hardware is not given. "
                "Return the image as the observation."
            )
        return self

    @property
    def required_id(self) -> str:
        if not self.id:
            raise InputError(NO_ENVIRONMENT)
        return self.id

    def scoring(self, function: EnvFunction | None = None) -> EnvFactory:
        return self._factory(self.required_id, self.kwargs, function)

    def training(self, function: EnvFunction | None = None) -> EnvFactory:
        kwargs = merged(self.kwargs, self.train_kwargs)
        if self.train_id:
            return self._factory(self.train_id, kwargs, None)
        return self._factory(self.required_id, kwargs, function)

    def _factory(self, name: str, kwargs: Keywords, function: EnvFunction | None) -> EnvFactory:
        if faults := self.faults.model_dump(exclude_defaults=True):
            kwargs = {**kwargs, KEYWORD: faults}
        return EnvFactory(
            name,
            kwargs,
            self.max_steps,
            self.rendered,
            function,
            HARDWARE if self.hardware else Traits(),
            self.pool_frames,
            self.action_range,
            self.period,
        )
