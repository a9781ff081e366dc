"""The preset `auto`: from the user's settings and a look at the environment to another preset."""

import functools
import math
from pathlib import Path
from typing import NamedTuple

import loky

from reverie.core.errors import InputError
from reverie.core.settings import Values, flatten, nest, validate
from reverie.engines.local import LocalEngine
from reverie.envs.factory import EnvFunction
from reverie.envs.probe import traits
from reverie.envs.probe.traits import Traits
from reverie.methods.common.config import RunConfig, parse_config
from reverie.methods.dreamer.config import DreamerConfig
from reverie.presets import reading
from reverie.presets.reading import AUTO, Source
from reverie.runtime import step_count
from reverie.spaces.observation_settings import ObservationSettings
from reverie.storage.checkpoints import Manifest
from reverie.training import shares, unused_settings
from reverie.training.auto import advice
from reverie.training.auto.advice import Budget, Choice


class Chosen(NamedTuple):
    source: Source
    reason: str = ""
    steps: int = 0  # that it took to choose


class Examiner:
    """It measures each environment once, so that the seeds of a sweep get the same method."""

    def __init__(self, function: EnvFunction | None = None) -> None:
        self._function, self._found = function, dict[str, tuple[Traits, int]]()

    def measured(self, config: RunConfig) -> tuple[Traits, int]:
        """With the steps that it took."""
        seen = observation_of(config)
        allowance = shares.CHOICE * (config.steps or math.inf)
        key = f"{config.env.model_dump_json()} {seen.model_dump_json()} {allowance}"
        if key not in self._found:
            factory = config.env.training(self._function)
            options = config.engine_options._replace(workers=1, devices=())
            measure = functools.partial(traits.measure, allowance=allowance)
            with step_count.counting(), LocalEngine(options) as engine:
                [found] = engine.map(measure, seen, [factory])
                self._found[key] = found, step_count.total()
        return self._found[key]


def is_asked(asked: Source) -> bool:
    return str(asked.values.get("method")).lower() == AUTO


def common_settings(values: Values) -> RunConfig:
    """Those that every method has."""
    shared = {
        key: own for key, own in values.items() if key.split(".")[0] in RunConfig.model_fields
    }
    return validate(RunConfig, nest(shared | {"method": AUTO}))


def observation_of(config: RunConfig) -> ObservationSettings:
    """As `dreamer` would have it, since the advice turns on what its images cost."""
    usual = DreamerConfig(method="dreamer").observation
    named = config.observation
    return usual.model_copy(update={key: getattr(named, key) for key in named.model_fields_set})


def budget_of(config: RunConfig) -> Budget:
    minutes = config.minutes or (None if config.steps else advice.DEFAULT_MINUTES)
    return Budget(config.steps, minutes, config.workers or loky.cpu_count())


def choose(asked: Source, examiner: Examiner) -> Chosen:
    """The best preset that takes all of the user's settings. Those override its own."""
    common, named = common_settings(asked.values), _named(asked)
    if named.get("data") and not common.env.id:
        source = _beneath(reading.read("mpc", Path.cwd()).values, named)
        return Chosen(
            source, "Found logs, and no environment.\nChose mpc: it learns from logs alone."
        )
    (found, steps), budget = examiner.measured(common), budget_of(common)
    limits = {key: own for key in RunConfig.BUDGET if (own := getattr(common, key)) is not None}
    limits |= {} if limits.keys() - {"target"} else {"minutes": advice.DEFAULT_MINUTES}
    errors: list[InputError] = []
    for choice in advice.choices(found, budget):
        if errors:
            choice = choice._replace(why="it is the best that takes the settings that you named")
        own = {key: value for key, value in choice.settings.items() if key not in named}
        reason = advice.explained(found, budget, Choice(choice.preset, own, choice.why))
        preset = reading.read(choice.preset, Path.cwd())
        source = _beneath(preset.under(own | limits | {"notes": reason}, Path.cwd()).values, named)
        try:
            config = parse_config(nest(source.values))
            unused_settings.check(config, unused_settings.given_keys(config, asked))
        except InputError as error:
            errors.append(error)
        else:
            return Chosen(source, reason, steps)
    raise errors[0]


def as_stored(asked: Source, stored: Manifest) -> Chosen:
    """The run's own choice and budget. How its jobs are run is the present command's affair."""
    lasting = RunConfig.BUDGET | {"notes", "report"}
    dropped = RunConfig.FREE_ON_RESUME - lasting
    values = {
        key: own
        for key, own in flatten(stored["config"]).items()
        if key.split(".")[0] not in dropped
    }
    return Chosen(_beneath(values, _named(asked)))


def _named(asked: Source) -> Values:
    return {key: own for key, own in asked.values.items() if key in asked.named - {"method"}}


def _beneath(values: Values, named: Values) -> Source:
    return Source(dict(values), preset=AUTO).under(named, Path.cwd())
