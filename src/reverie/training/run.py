"""`reverie.train`, and what it returns."""

import logging
import os
import time
from dataclasses import dataclass
from pathlib import Path

from reverie.core import registry
from reverie.core.errors import InputError
from reverie.core.settings import Values, flatten
from reverie.engines import Engine, worker
from reverie.engines.choice import open_engine
from reverie.envs.factory import EnvFunction, EnvSource, accepted
from reverie.envs.hardware.device import opened_once
from reverie.runtime import imports, step_count
from reverie.storage.logs import Row
from reverie.storage.run_folder import RunFolder
from reverie.training import env_info, identity, request, unused_settings
from reverie.training.auto import choice as auto
from reverie.training.callbacks import Callback, CallbackError
from reverie.training.request import RunRequest, SessionOptions

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """A run that has stopped. Pass it, or its path, to `load`, `evaluate` or `train`."""

    path: Path
    iteration: int
    stage: str
    score: float
    """The best agent's mean on the held-out seeds that chose it. `evaluate` gives a fair one.

    Where no evaluation fits in `steps`, it is the mean of the latest training episodes.
    """
    real_steps: int = 0
    """Every call of the environment's `step` that the run has made, for whatever purpose."""

    @property
    def metrics(self) -> list[Row]:
        """The rows of `metrics.jsonl`, one for each iteration."""
        return RunFolder(self.path).logs.read_metrics()

    def __fspath__(self) -> str:
        return str(self.path)


def train(
    source: str | os.PathLike[str],
    *,
    env: EnvSource | None = None,
    out: str | Path | None = None,
    seed: int | None = None,
    iterations: int | None = None,
    minutes: float | None = None,
    fresh: bool = False,
    engine: str | None = None,
    workers: int | None = None,
    settings: Values | None = None,
    callback: Callback | None = None,
) -> Run:
    """Train from a preset's name, a TOML file or a run folder. The same call continues the run.

    `env` is a Gymnasium id, `module:Id`, `file.py:factory`, or a function that makes the
    environment. It may also be an instance, which is then hardware: it alone is stepped, in this
    thread, and it is left open. `iterations` and `minutes` are totals for the run. `settings` holds
    any config keys, dotted or nested. With `fresh`, an earlier run in `out` is moved aside.

    `callback` is called in this process with each new row of `metrics.jsonl`. If it returns True,
    the run ends there, as it would at a budget. It cannot change the run's result. After the
    closing evaluation it gets the last row once more, with that score and with `closing` true.

    Raises `InputError` before any work if something is wrong with the request, `RunError` if the
    run fails, and `KeyboardInterrupt` after a signal. The last two leave the run ready to resume,
    as does an error in `callback`.
    """
    options = SessionOptions(time.monotonic(), fresh, callback=callback)
    with opened_once():
        env, settings = accepted(env, flatten(settings))
        named = {"iterations": iterations, "minutes": minutes, "engine": engine, "workers": workers}
        changes = request.changes_from(settings, env, seed=seed, **named)
        if callback is not None and not callable(callback):
            raise InputError(
                f"callback must be a function of one row of metrics, not {callback!r}."
            )
        function = env if callable(env) else None
        asked = request.resolve(source, out, changes, fresh, auto.Examiner(function))
        try:
            with open_engine(asked.config.engine, asked.config.engine_options) as pool:
                return train_on(pool, asked, options, function)
        except CallbackError as carried:
            error = carried.error
    raise error


def train_on(
    engine: Engine, asked: RunRequest, options: SessionOptions, function: EnvFunction | None = None
) -> Run:
    config, folder = asked.config, asked.folder
    stored = folder.checkpoints.newest_manifest() if folder.is_run() and not options.fresh else None
    if stored:
        with folder.claim():
            identity.require_same_run(stored, identity.describe(config), folder.path)
    if config.devices:
        engine.map(worker.require_gpu, config.devices, range(engine.workers), sticky=engine.workers)
    look, taken = (folder.ledger.read().first_look, folder.real_steps()) if stored else (None, 0)
    method_module = registry.METHODS[config.method].method.partition(":")[0]
    engine.import_ahead(["jax", method_module])
    engine.repeats = False  # until the environment is known to
    with step_count.counting():
        info = env_info.examine(config, function, engine, stored, look, taken)
        looked = asked.looked + step_count.total()
    engine.repeats = info.look.traits.repeats or config.env.hardware  # whose jobs only learn
    unused_settings.check_for_task(config, asked.given, info.preprocessor, info.look.rules)
    for text in info.look.warnings:
        log.warning("%s", text)
    with imports.without_collecting():
        from reverie.training.session import run_session  # after the checks, as it imports JAX

    return Run(asked.folder.path.absolute(), *run_session(asked, engine, info, options, looked))
