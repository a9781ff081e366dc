"""Where a saved agent plays: in workers, or on hardware in this process."""

import contextlib
import logging
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from reverie.agents import agent_file, withheld
from reverie.agents.agent_file import SavedAgent
from reverie.core.errors import InputError
from reverie.engines import EngineOptions
from reverie.engines.inline import InlineEngine
from reverie.engines.local import LocalEngine
from reverie.envs.factory import EnvFactory, is_user_code, without_digest
from reverie.envs.hardware.device import opened_once
from reverie.envs.probe import examination
from reverie.evaluation.hardware import HardwareSession
from reverie.rollouts.runner import RolloutRunner
from reverie.runtime import compile_cache, step_count
from reverie.runtime.progress import ProgressBar

log = logging.getLogger(__name__)


@contextlib.contextmanager
def open_runner(
    agent: str | os.PathLike[str],
    saved: SavedAgent,
    factory: EnvFactory,
    options: EngineOptions,
    progress: bool = True,
    drawn: bool = False,
) -> Iterator[RolloutRunner]:
    """It plays one episode a job, so that an episode's result cannot depend on its neighbours."""
    with opened_once():
        if not factory.traits.hardware:
            with LocalEngine(options) as engine:
                engine.repeats = not is_user_code(factory.id)
                yield RolloutRunner(engine, factory, 1)
            return
        fit, say, logs = saved.bundle.preprocessor, ProgressBar(progress).say, _log_folder(agent)
        period = fit.period / fit.action_repeat if fit.period else None
        with compile_cache.for_jax(), step_count.counting():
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


def _log_folder(agent: str | os.PathLike[str]) -> Path:
    """In the agent's run, or else in the present folder."""
    run = withheld.run_of(path := agent_file.locate(agent))
    folder = run.eval_logs if run and os.access(run.path, os.W_OK) else Path(f"{path.stem}-logs")
    if not os.access(folder if folder.exists() else folder.parent, os.W_OK):
        raise InputError(f"Hardware's steps are logged in {folder}, which cannot be written.")
    return folder.absolute()
