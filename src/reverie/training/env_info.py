"""What a run learns of its environments before anything is written."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import NamedTuple

from pydantic import ValidationError

from reverie import registry
from reverie.engines import Engine
from reverie.envs import checker
from reverie.envs.factory import EnvFactory, EnvFunction
from reverie.envs.game_rules import Rules
from reverie.envs.preprocessor import Preprocessor
from reverie.envs.readings import READINGS, Reading
from reverie.errors import InputError
from reverie.methods.common.config import RunConfig
from reverie.settings import flatten
from reverie.storage.checkpoints import Manifest
from reverie.storage.robot_logs import sources
from reverie.storage.robot_logs.log import Log

_STEPS = 20
_EARLIER_AGENTS = "start.agent", "start.model", "start.controller"


class EnvInfo(NamedTuple):
    factory: EnvFactory  # of the environment to train in. A run on logs alone never makes it.
    preprocessor: Preprocessor  # to the environment that scores
    step_limit: int
    job_size: int
    scoring: EnvFactory | None
    warnings: Sequence[str] = ()
    logs: Mapping[str, Log] = MappingProxyType({})
    rules: Rules = Rules()


def examine(
    config: RunConfig, function: EnvFunction | None, engine: Engine, stored: Manifest | None = None
) -> EnvInfo:
    """Make sure that the environments work, with the quick part of `reverie check`.

    `stored` is the newest manifest of the run, if it is being continued.
    """
    logs = sources.read_all(config.logs) if config.logs else {}
    if logs and not config.env.id:
        first = next(iter(logs.values()))
        preprocessor = Preprocessor(
            first.observed, first.action_space, config.observation, config.action_repeat
        )
        return EnvInfo(EnvFactory(""), preprocessor, 0, config.job_size, None, logs=logs)
    factory, scoring = config.env.training(function), config.env.scoring(function)
    scored, trained = engine.map(checker.describe, None, [scoring, factory])
    entry = registry.METHODS[config.method]
    if scored.team and not entry.teams:
        raise InputError(
            f"{config.env.id} has several agents, and {config.method} trains one. Use "
            + " or ".join(name for name, entry in registry.METHODS.items() if entry.teams)
            + "."
        )
    if not stored:
        scored.require_reachable(scoring)

    def read_as(readings: Sequence[Reading] | None) -> Preprocessor:
        spaces = scored.observation_space, scored.action_space
        return Preprocessor(
            *spaces,
            config.observation,
            config.action_repeat,
            scored.team,
            readings,
            survey.rules.masked,
        )

    how = checker.Examination(_STEPS, config.observation, entry.draws_codes)
    alike = trained.observation_space == scored.observation_space
    (survey, found), *other = engine.map(checker.examine, how, [factory] + [scoring] * (not alike))
    if survey.rules.turn_based and config.action_repeat > 1:
        raise InputError(f"The players of {factory.id} take turns, so action_repeat must be 1.")
    measured = other[0][0].readings if other else survey.readings
    preprocessor = read_as(measured)
    if stored:
        try:
            preprocessor = read_as(READINGS.validate_python(stored["readings"]))
        except ValidationError:
            raise InputError(
                "The run's newest checkpoint has a damaged manifest. Remove it."
            ) from None
    elif earlier := _earlier_readings(config):
        with contextlib.suppress(InputError):  # the method will say how that agent differs
            preprocessor = read_as(earlier)
    preprocessor.fitted_to(factory.id, trained)
    warnings = {
        f"has no time limit, so episodes end at env.max_steps = {trained.step_limit}": (
            not (trained.own_step_limit or factory.max_steps)
        ),
        "plays differently twice on one seed, so this run is not exact": not found.repeatable,
        "has copies that interfere, so each process plays one at a time": found.copies_interfere,
        (
            "has copies that share their state, so an unfinished episode is played again, "
            "uncounted, whenever another has used its process"
        ): found.shares_state,
        f"sleeps, and makes only {found.steps_per_second:.0f} steps a second": found.sleeps,
    }
    texts = [f"{factory.id} {text}." for text, applies in warnings.items() if applies]
    texts += survey.findings + found.untracked_findings()
    if list(map(_kind, preprocessor.observations.readings)) != list(map(_kind, measured)):
        texts.append(
            "Observations are read as they were when training began. A new run from nothing would "
            f"read them otherwise: {' '.join(read_as(measured).observations.explained())}"
        )
    job_size = 1 if found.copies_interfere else config.job_size
    factory = replace(factory, shares_state=found.shares_state)
    return EnvInfo(
        factory, preprocessor, trained.step_limit, job_size, scoring, texts, logs, survey.rules
    )


def _kind(reading: Reading) -> tuple[str, bool]:
    return reading.kind, bool(reading.low)


def _earlier_readings(config: RunConfig) -> Sequence[Reading]:
    """Those of an agent whose weights the run starts from, unless the config says otherwise."""
    values = flatten(config.model_dump())
    name = next(filter(None, map(values.get, _EARLIER_AGENTS)), None)
    if name and not (config.observation.kind or config.observation.range):
        from reverie.agents import agent_file  # late, as it imports JAX

        with contextlib.suppress(InputError):  # the method will say which key is wrong
            return agent_file.read(
                agent_file.locate(name)
            ).bundle.preprocessor.observations.readings
    return ()
