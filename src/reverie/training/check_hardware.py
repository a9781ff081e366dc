"""What `reverie check` finds out about hardware: its period, and which methods act in time."""

import tempfile
from pathlib import Path
from typing import NamedTuple

from reverie.core import registry
from reverie.core.errors import InputError
from reverie.core.settings import Values, nest
from reverie.engines.inline import InlineEngine
from reverie.envs.factory import EnvFactory
from reverie.envs.hardware.timing import Timing, milliseconds
from reverie.envs.probe.examination import Examination
from reverie.envs.probe.random_play import RandomPlay
from reverie.envs.vector.parallel_vec_env import open_vec_env
from reverie.methods.common.config import parse_config
from reverie.methods.common.method import RunContext, build_method
from reverie.presets import reading
from reverie.rollouts.real_time import RealTime, decision_seconds
from reverie.rollouts.runner import RolloutRunner
from reverie.runtime import compile_cache, stopping
from reverie.spaces.action_limits import LimitSettings
from reverie.spaces.preprocessor import Preprocessor
from reverie.storage.run_folder import RunFolder
from reverie.training.auto import choice as auto

_STEPS = 20


class Clock(NamedTuple):
    timing: Timing
    steps: int
    masked: bool

    def __str__(self) -> str:
        how = f"in one episode of {self.steps} steps at rest"
        if period := self.timing.period:
            longest = milliseconds(max(self.timing.intervals))
            return f"{milliseconds(period)} ({1 / period:.3g} Hz), and at most {longest}, {how}"
        return f"none, as it does not wait {how}. If it has one, set env.period."


def clock_of(factory: EnvFactory, limits: LimitSettings) -> Clock:
    """Reset it, take a few steps with the action nearest to none, and close it."""
    play = RandomPlay(open_vec_env(factory), factory.id, _STEPS, limits=limits, resting=True)
    play.advance()
    while not (play.ended or play.spent):
        stopping.check()
        play.advance()
    (device := factory.device()).shut()
    return Clock(device.timing, play.steps, play.masked)


def verdicts(factory: EnvFactory, found: Examination, clock: Clock, settings: Values) -> list[str]:
    """A line for each method that can train on it."""
    names = [name for name, entry in registry.METHODS.items() if entry.hardware]
    with tempfile.TemporaryDirectory(prefix="reverie-check-") as scratch, compile_cache.for_jax():
        folder = RunFolder(Path(scratch))
        lines = [_verdict(name, factory, found, clock, settings, folder) for name in names]
    playing = [name for name, entry in registry.METHODS.items() if entry.real_steps != "none"]
    others = ", ".join(name for name in playing if name not in names)
    return [*lines, f"  - {others}: not suited, as they play many episodes side by side."]


def _verdict(
    name: str,
    factory: EnvFactory,
    found: Examination,
    clock: Clock,
    settings: Values,
    folder: RunFolder,
) -> str:
    stopping.check()
    described, engine, said = found.description, InlineEngine(), list[str]()
    spaces = described.observation_space, described.action_space
    try:
        asked = reading.read(name, Path.cwd()).under({"env.id": factory.id, **settings}, Path.cwd())
        config = parse_config(nest(auto.with_inherited(asked).values))
        described.require_trainable(factory, name)
        seen, repeat = config.observation, config.action_repeat
        fit = Preprocessor(*spaces, seen, repeat, None, found.readings, clock.masked, config.limits)
        runner = RolloutRunner(engine, factory, 1)
        context = RunContext(fit, described.step_limit, engine, engine, runner, folder.episodes)
        method = build_method(config, context)
        bundle = method.agent(method.init())
    except InputError as error:
        return f"  - {name}: not suited. {error}"
    played = RealTime(clock.timing, said.append).prepared(bundle)
    took = f"A decision takes {milliseconds(decision_seconds(played))}."
    return f"  - {name}: {' '.join(said) or took}"
