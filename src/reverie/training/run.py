"""`reverie.train`, and what it returns."""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reverie import stopping
from reverie.engines import Engine
from reverie.engines.choice import open_engine
from reverie.envs.recipe import Factory
from reverie.methods.run_config import RunConfig
from reverie.storage.run_folder import RunFolder
from reverie.training import environment, request


@dataclass(frozen=True)
class Run:
    """A run that has stopped. Pass it, or its path, to `load`, `evaluate` or `train`."""

    path: Path
    iteration: int
    stage: str
    score: float
    """The best agent's mean on the held-out seeds that chose it. `evaluate` gives a fair one."""

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """The rows of `metrics.jsonl`, one for each iteration."""
        return RunFolder(self.path).logs.read_metrics()

    def __fspath__(self) -> str:
        return str(self.path)


def train(
    source: str | os.PathLike[str],
    *,
    env: str | Factory | None = None,
    out: str | Path | None = None,
    seed: int | None = None,
    iterations: int | None = None,
    minutes: float | None = None,
    fresh: bool = False,
    engine: str | None = None,
    workers: int | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Run:
    """Train from a preset's name, a TOML file or a run folder. The same call continues the run.

    `env` is a Gymnasium id, `module:Id`, `file.py:factory`, or a function that makes the
    environment. `iterations` and `minutes` are totals for the run. `settings` holds any config
    keys, dotted or nested. With `fresh`, an earlier run in `out` is moved aside.

    Raises `InputError` before any work if something is wrong with the request, `RunError` if the
    run fails, and `KeyboardInterrupt` after a signal. The last two leave the run ready to resume.
    """
    turn = request.Turn(time.monotonic(), fresh)
    with stopping.deferred():
        changes = request.changes_from(
            settings,
            env,
            seed=seed,
            iterations=iterations,
            minutes=minutes,
            engine=engine,
            workers=workers,
        )
        config, folder = request.resolve(source, out, changes)
        with open_engine(config.engine, config.terms) as workforce:
            return train_on(workforce, config, folder, turn, env if callable(env) else None)


def train_on(
    engine: Engine,
    config: RunConfig,
    folder: RunFolder,
    turn: request.Turn,
    factory: Factory | None = None,
) -> Run:
    meeting = environment.meet(config, factory, engine)
    from reverie.training.session import conduct  # after the checks, as it imports JAX

    return Run(folder.path.absolute(), *conduct(config, folder, engine, meeting, turn))
