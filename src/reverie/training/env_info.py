"""What a run learns of its environments before anything is written."""

import contextlib
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from reverie.core import registry
from reverie.core.errors import InputError
from reverie.core.settings import flatten
from reverie.data import logged
from reverie.data.logs import sources
from reverie.data.logs.log import Log
from reverie.engines import Engine
from reverie.engines.inline import InlineEngine
from reverie.envs.factory import EnvFactory, EnvFunction, is_user_code
from reverie.envs.probe import examination
from reverie.envs.probe.description import Description, describe
from reverie.envs.probe.examination import Examination, Plan
from reverie.envs.probe.game_rules import Rules
from reverie.envs.traits import NO_SEEDS, Traits
from reverie.methods.common.config import RunConfig
from reverie.spaces.preprocessor import Preprocessor
from reverie.spaces.readings import READINGS, Reading
from reverie.storage.checkpoints import Manifest
from reverie.training import shares

_REPEATED_STEPS = 20
_BATCHED_JOB = 256  # the least job_size in a batched environment
_EARLIER_AGENTS = "start.agent", "start.model", "start.controller"


class FirstLook(BaseModel, frozen=True):
    """What random play showed, and so what the environment allows. A run keeps it."""

    rules: Rules = Rules()
    traits: Traits
    warnings: tuple[str, ...] = ()


class EnvInfo(NamedTuple):
    factory: EnvFactory  # of the environment to train in. A run on logs alone never makes it.
    preprocessor: Preprocessor  # fitted to the environment that scores
    step_limit: int
    job_size: int
    scoring: EnvFactory | None
    logs: Mapping[str, Log] = MappingProxyType({})
    look: FirstLook = FirstLook(traits=Traits())


def examine(
    config: RunConfig,
    function: EnvFunction | None,
    engine: Engine,
    stored: Manifest | None = None,
    stored_look: object = None,
    taken: int = 0,
) -> EnvInfo:
    """Make sure that the environments work, with the quick part of `reverie check`.

    `stored` is the newest manifest of the run, if it is being continued. With its `stored_look`,
    this takes no steps. `taken` are those that the run has had.
    """
    logs = sources.read_all(config.logs) if config.logs else {}
    if logs and not config.env.id:
        return _from_logs(config, stored, logs)
    factory, scoring = config.env.training(function), config.env.scoring(function)
    measured, engine = None, InlineEngine() if config.env.hardware else engine
    if look := _validated(stored_look if stored else None):
        factories = [scoring] if scoring.key == factory.key else [scoring, factory]
        described = engine.map(describe, None, factories)
        scored, trained = described[0], described[-1]
    else:
        found, scored, measured = _examined(config, engine, factory, scoring, not stored, taken)
        look, trained = _first_look(factory, found), found.description
    masked = look.rules.masked
    if look.rules.turn_based and config.action_repeat > 1:
        raise InputError(f"The players of {factory.id} take turns, so action_repeat must be 1.")

    def read_as(readings: Sequence[Reading] | None) -> Preprocessor:
        spaces = scored.observation_space, scored.action_space
        settings, repeat = config.observation, config.action_repeat
        return Preprocessor(*spaces, settings, repeat, scored.team, readings, masked, config.limits)

    preprocessor = _reading(config, stored, measured, read_as)
    preprocessor.fitted_to(factory.id, trained)
    if measured and list(map(_kind, preprocessor.observations.readings)) != [*map(_kind, measured)]:
        text = (
            "Observations are read as they were when training began. A new run from nothing would "
            f"read them otherwise: {' '.join(read_as(measured).observations.explained())}"
        )
        look = look.model_copy(update={"warnings": (*look.warnings, text)})
    logged.note_in(preprocessor, logs, alone=False)
    traits = look.traits
    job_size = max(config.job_size, _BATCHED_JOB) if traits.batch else config.job_size
    job_size = 1 if traits.copies_interfere or traits.hardware else job_size
    job_size = -(-job_size // traits.batch_size) * traits.batch_size
    batching = {
        key: getattr(scored.traits, key) for key in ("batch", "batch_size", "resets_itself")
    }
    factory = replace(factory, traits=traits)
    scoring = replace(scoring, traits=traits._replace(**batching))
    return EnvInfo(factory, preprocessor, trained.step_limit, job_size, scoring, logs, look)


def allow_retries(engine: Engine, factory: EnvFactory) -> None:
    """Before any step: a failed first look is tried again only if the resets, at least, repeat."""
    engine.repeats = True
    if is_user_code(factory.id) and not factory.traits.hardware:
        [engine.repeats] = engine.map(examination.resets_repeat, None, [factory])


def _examined(
    config: RunConfig,
    engine: Engine,
    training: EnvFactory,
    scoring: EnvFactory,
    is_new: bool,
    taken: int,
) -> tuple[Examination, Description, Sequence[Reading]]:
    """The examination of the environment to train in, and what an agent needs of the other."""
    allow_retries(engine, training)
    cap = config.steps or math.inf
    allowance = max(min(shares.FIRST_LOOK * cap, cap - taken), 0)
    draws_codes = registry.METHODS[config.method].draws_codes
    plan = Plan(config.observation, draws_codes, allowance, _REPEATED_STEPS, limits=config.limits)
    vet = functools.partial(Description.require_trainable, factory=scoring, method=config.method)
    if training.key == scoring.key:
        plan = plan._replace(vet=vet if is_new else None)
        [found] = engine.map(examination.examine, plan, [training])
        return found, found.description, found.readings
    scored, trained = engine.map(describe, None, [scoring, training])
    if is_new:
        vet(scored)
    alike = trained.observation_space == scored.observation_space
    factories = [training] if alike else [training, scoring]
    plan = plan._replace(allowance=allowance / len(factories))
    examined = engine.map(examination.examine, plan, factories)
    return examined[0], scored, examined[-1].readings


def _from_logs(config: RunConfig, stored: Manifest | None, logs: Mapping[str, Log]) -> EnvInfo:
    first = next(iter(logs.values()))
    spaces = first.observed, first.action_space
    read_as = functools.partial(
        Preprocessor, *spaces, config.observation, config.action_repeat, None, limits=config.limits
    )
    preprocessor = _reading(config, stored, None if stored else logged.readings_of(first), read_as)
    logged.note_in(preprocessor, logs, alone=True)
    return EnvInfo(EnvFactory(""), preprocessor, 0, config.job_size, None, logs)


def _reading(
    config: RunConfig,
    stored: Manifest | None,
    measured: Sequence[Reading] | None,
    read_as: Callable[[Sequence[Reading] | None], Preprocessor],
) -> Preprocessor:
    """Observations are read as they were for the weights that the run goes on from, if any."""
    if stored:
        try:
            return read_as(READINGS.validate_python(stored["readings"]))
        except ValidationError:
            raise InputError(
                "The run's newest checkpoint has a damaged manifest. Remove it."
            ) from None
    if earlier := _earlier_readings(config):
        with contextlib.suppress(InputError):  # the method will say how that agent differs
            return read_as(earlier)
    return read_as(measured)


def _validated(stored_look: object) -> FirstLook | None:
    try:
        return FirstLook.model_validate(stored_look)
    except ValidationError:
        return None


def _first_look(factory: EnvFactory, found: Examination) -> FirstLook:
    trained, traits = found.description, found.traits
    speed = 1 / max(found.step_seconds, 1e-9)
    endless = not (trained.own_step_limit or factory.max_steps)
    warnings = {
        f"has no time limit, so episodes end at env.max_steps = {trained.step_limit}": endless,
        "plays differently twice on one seed, so this run is not exact": not (
            traits.repeats or traits.hardware or not trained.traits.repeats
        ),
        NO_SEEDS: not trained.traits.repeats,
        "has copies that interfere, so each process plays one at a time": traits.copies_interfere,
        "has copies that share their state, so episodes that go on from one iteration to the "
        "next are played in a single copy": traits.shares_state,
        f"sleeps, and makes only {speed:.0f} steps a second": found.sleeps,
    }
    texts = [f"{factory.id} {text}." for text, applies in warnings.items() if applies]
    return FirstLook(rules=found.rules, traits=traits, warnings=(*texts, *found.findings))


def _kind(reading: Reading) -> tuple[str, bool, bool]:
    return reading.kind, bool(reading.low), bool(reading.offset)


def _earlier_readings(config: RunConfig) -> Sequence[Reading]:
    """The readings of the agent that the run starts from, unless the config says otherwise."""
    values = flatten(config.model_dump())
    name = next(filter(None, map(values.get, _EARLIER_AGENTS)), None)
    if name and not (config.observation.kind or config.observation.range):
        from reverie.agents import agent_file  # late, as it imports JAX

        with contextlib.suppress(InputError):  # the method will say which key is wrong
            earlier = agent_file.read(agent_file.locate(name))
            return earlier.bundle.preprocessor.observations.readings
    return ()
