"""Where an agent plays: in workers, or on hardware in this process."""

import contextlib
import logging
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from reverie.agents import agent_file, loading, withheld
from reverie.agents.agent_file import SavedAgent
from reverie.agents.controller import Controller
from reverie.agents.protocols import Overrides
from reverie.core.errors import InputError
from reverie.core.user_code import is_controller
from reverie.engines import EngineOptions
from reverie.engines.inline import InlineEngine
from reverie.engines.local import LocalEngine
from reverie.envs.factory import is_user_code, without_digest
from reverie.envs.hardware.device import opened_once
from reverie.envs.probe import examination
from reverie.envs.probe.description import describe
from reverie.evaluation.eval_env import Prepared
from reverie.evaluation.hardware import HardwareSession
from reverie.rollouts.runner import RolloutRunner
from reverie.runtime import compile_cache, step_count
from reverie.runtime.progress import ProgressBar

log = logging.getLogger(__name__)


@contextlib.contextmanager
def open_runner(
    prepared: Prepared,
    options: EngineOptions,
    progress: bool = True,
    drawn: bool = False,
    others: Sequence[object] = (),
) -> Iterator[tuple[SavedAgent, RolloutRunner]]:
    """It plays one episode a job, so that an episode's result cannot depend on its neighbours.

    If the agent or one of the `others` is an object from Python, that is in this process.
    """
    factory, agent = prepared.factory, prepared.agent
    with opened_once(), contextlib.ExitStack() as stack:
        if factory.traits.hardware:
            stack.enter_context(compile_cache.for_jax())
            stack.enter_context(step_count.counting())
            runner = stack.enter_context(_on_hardware(prepared, progress, drawn))
        elif any(map(_is_object, (prepared.name, *others))):
            runner = RolloutRunner(InlineEngine(), factory, 1)
        else:
            runner = RolloutRunner(stack.enter_context(LocalEngine(options)), factory, 1)
            runner.engine.repeats = not is_user_code(factory.id)
        if isinstance(agent, Controller):
            [spaces] = runner.engine.map(describe, None, [factory])
            agent = loading.configured(loading.around(agent, spaces), Overrides(prepared.settings))
        yield agent, runner


def _is_object(agent: object) -> bool:
    return agent is not None and not isinstance(agent, str | os.PathLike)


@contextlib.contextmanager
def _on_hardware(prepared: Prepared, progress: bool, drawn: bool) -> Iterator[RolloutRunner]:
    factory, say, period = prepared.factory, ProgressBar(progress).say, None
    if (
        isinstance(prepared.agent, SavedAgent)
        and (fit := prepared.agent.bundle.preprocessor).period
    ):
        period = fit.period / fit.action_repeat
    logs = _log_folder(prepared)
    factory.maker(drawn)()
    session = HardwareSession(factory, logs, say, log.warning, period)
    try:
        yield RolloutRunner(InlineEngine(), factory, 1, session.actor)
    finally:
        session.actor.device.shut()
        for line in session.summary():
            say(line)


def require_copies(runner: RolloutRunner, saved: SavedAgent) -> None:
    """Before several copies play, see that they are copies, unless training has seen to it."""
    factory = runner.factory
    is_known = without_digest(factory.id) == without_digest(saved.env.id or "")
    if factory.traits.hardware or not is_user_code(factory.id):
        return
    if saved.env.hardware or not is_known:
        limits = saved.bundle.preprocessor.limits
        [traits] = runner.engine.map(examination.traits_of, limits, [factory])
        runner.factory, runner.engine.repeats = replace(factory, traits=traits), traits.repeats


def stem_of(prepared: Prepared) -> str:
    """A name for the files that the agent's play leaves."""
    if isinstance(prepared.agent, Controller):
        return re.split(r"\W+", prepared.agent.name.strip(">"))[-1]
    return agent_file.locate(prepared.name).stem


def _log_folder(prepared: Prepared) -> Path:
    """In the agent's run, or else in the present folder."""
    run = (
        None if is_controller(prepared.name) else withheld.run_of(agent_file.locate(prepared.name))
    )
    is_ours = run and os.access(run.path, os.W_OK)
    folder = run.eval_logs if run and is_ours else Path(f"{stem_of(prepared)}-logs")
    if not os.access(folder if folder.exists() else folder.parent, os.W_OK):
        raise InputError(f"Hardware's steps are logged in {folder}, which cannot be written.")
    return folder.absolute()
