"""The preset `auto`: from the user's settings and a look at the environment to another preset."""

import math
from pathlib import Path
from typing import cast

import loky

from reverie.core.errors import InputError
from reverie.core.settings import Values, flatten, nest, validate
from reverie.data import logged
from reverie.data.logs import sources
from reverie.data.logs.settings import LogSource
from reverie.engines.local import LocalEngine
from reverie.envs.factory import EnvFunction
from reverie.envs.probe.examination import Examination, Plan, examine
from reverie.methods.common.config import LogsConfig, RunConfig, config_class, parse_config
from reverie.methods.dreamer.config import DreamerConfig
from reverie.presets import reading
from reverie.presets.reading import AUTO, Source
from reverie.runtime import step_count
from reverie.spaces.observation_settings import ObservationSettings
from reverie.storage.checkpoints import Manifest
from reverie.training import env_info, shares, unused_settings
from reverie.training.auto import advice
from reverie.training.auto.advice import Budget


class Examiner:
    """One examination of each environment, so that the seeds of a sweep get the same method."""

    def __init__(self, function: EnvFunction | None = None) -> None:
        self._function, self._found = function, dict[str, tuple[Examination, int]]()

    def examined(self, config: RunConfig) -> tuple[Examination, int]:
        """The examination, and the steps that it took."""
        allowance = shares.CHOICE * (config.steps or math.inf)
        plan = Plan(observation_of(config), allowance=allowance, timed=True, limits=config.limits)
        if config.env.hardware:
            return examine(plan, config.env.training(self._function)), 0
        if (key := f"{config.env.model_dump_json()} {plan}") not in self._found:
            options = config.engine_options._replace(workers=1, devices=())
            with step_count.counting(), LocalEngine(options) as engine:
                env_info.allow_retries(engine, factory := config.env.training(self._function))
                [found] = engine.map(examine, plan, [factory])
                self._found[key] = found, step_count.total()
        return self._found[key]


def common_settings(values: Values) -> RunConfig:
    """The settings that every method has."""
    shared = {
        key: value for key, value in values.items() if key.split(".")[0] in RunConfig.model_fields
    }
    return validate(RunConfig, nest(shared | {"method": AUTO}))


def observation_of(config: RunConfig) -> ObservationSettings:
    """The settings that `dreamer` would have, since the advice turns on what its images cost."""
    usual = DreamerConfig(method="dreamer").observation
    named = config.observation
    return usual.model_copy(update={key: getattr(named, key) for key in named.model_fields_set})


def budget_of(config: RunConfig) -> Budget:
    minutes = config.minutes or (None if config.steps else advice.DEFAULT_MINUTES)
    return Budget(config.steps, minutes, config.workers or loky.cpu_count())


def choose(asked: Source, examiner: Examiner) -> tuple[Source, str, int]:
    """The best preset that takes the user's settings, why, and the steps that choosing took."""
    common, named = common_settings(asked.values), _named(asked)
    if named.get("data") and not common.env.id:
        return *_for_logs(named), 0
    (found, steps), budget = examiner.examined(common), budget_of(common)
    limits = common.model_dump(include=set(RunConfig.BUDGET), exclude_none=True)
    limits |= {} if limits.keys() - {"target"} else {"minutes": advice.DEFAULT_MINUTES}
    errors: list[InputError] = []
    for choice in advice.choices(found, budget):
        if errors:
            choice = choice._replace(why="it is the best that takes the settings that you named")
        advised = {key: value for key, value in choice.settings.items() if key not in named}
        reason = advice.explained(found, budget, choice._replace(settings=advised))
        preset = reading.read(choice.preset, Path.cwd())
        preset = preset.under(advised | limits | {"notes": reason}, Path.cwd())
        source = with_inherited(_beneath(preset.values, named))
        source = source._replace(values=source.values | advised)
        try:
            config = parse_config(nest(source.values))
            unused_settings.check(config, unused_settings.given_keys(config, asked))
        except InputError as error:
            errors.append(error)
        else:
            return source, reason, steps
    raise errors[0]


def _for_logs(named: Values) -> tuple[Source, str]:
    """The first preset for logs alone that suits them, and takes the user's settings."""
    keys = {
        key: value for key, value in named.items() if key.partition(".")[0] in ("data", "columns")
    }
    place = validate(LogsConfig, nest(keys | {"method": AUTO})).logs
    logs = sources.read_all(cast(LogSource, place)).values()
    has_images = any(one.kind == "image" for one in logged.readings_of(next(iter(logs))))
    ranked = {"clone": "it imitates logs of images, or without rewards"}
    if not (has_images or any(log.rewards is None for log in logs)):
        ranked = {"offline": "it improves on the logs by their rewards"}
    errors = []
    for preset, why in (ranked | {"mpc": "it takes the settings that you named"}).items():
        reason = f"Found logs, and no environment.\nChose {preset}: {why}."
        source = _beneath(reading.read(preset, Path.cwd()).values | {"notes": reason}, named)
        try:
            parse_config(nest(source.values))
        except InputError as error:
            errors.append(error)
        else:
            return source, reason
    raise errors[0]


def as_stored(asked: Source, stored: Manifest) -> Source:
    """The run's own choice and budget. How its jobs are run is the present command's affair."""
    lasting = RunConfig.BUDGET | {"notes", "report"}
    dropped = RunConfig.FREE_ON_RESUME - lasting
    tables = {name: table for name, table in stored["config"].items() if name not in dropped}
    return _beneath(flatten(tables), _named(asked))


def with_inherited(asked: Source) -> Source:
    """Add the defaults that follow from other keys, where the user names no others."""
    try:
        kind = config_class(asked.values.get("method"))
    except InputError:  # `auto` has yet to choose, or parsing will say what is wrong
        return asked
    inherited = kind.inherited(asked.values)
    unnamed = {key: value for key, value in inherited.items() if key not in asked.named}
    return asked._replace(values=asked.values | unnamed)


def _named(asked: Source) -> Values:
    return {key: value for key, value in asked.values.items() if key in asked.named - {"method"}}


def _beneath(values: Values, named: Values) -> Source:
    return Source(dict(values), preset=AUTO).under(named, Path.cwd())
