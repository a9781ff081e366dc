"""`reverie record`: an agent's episodes, as a log that `data` reads."""

import contextlib
import logging
import os
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from reverie.agents.agent_file import SavedAgent
from reverie.core import seeds
from reverie.core.arrays import AnySpace, Columns
from reverie.core.errors import InputError, plural
from reverie.core.settings import Count, Seed, Settings, Share, Values, Workers, validate
from reverie.data.logs import recorded, recorded_csv
from reverie.engines import EngineOptions
from reverie.envs.episode_log import EpisodeLog
from reverie.envs.factory import EnvFactory, EnvSource
from reverie.envs.vector.vec_env_cache import stepped_vec_env
from reverie.evaluation import eval_env, playing
from reverie.evaluation.episode_stepper import EpisodeStepper
from reverie.runtime.progress import ProgressBar
from reverie.storage import files

_PACKERS = {".csv": recorded_csv.pack, ".npz": recorded.pack}

log = logging.getLogger(__name__)


class _RecordRequest(Settings):
    episodes: Annotated[Count, Field(le=1_000_000)]
    seed: Seed
    noise: Share
    workers: Workers | None


class _Job(NamedTuple):
    saved: SavedAgent
    factory: EnvFactory
    noise: float


class _Recorded(NamedTuple):
    seed: int
    columns: Columns
    spaces: tuple[AnySpace, AnySpace]


def record(
    agent: object,
    *,
    out: str | os.PathLike[str],
    episodes: int = 10,
    env: EnvSource | None = None,
    seed: int = seeds.TRAINING.start,
    noise: float = 0,
    settings: Values | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> Path:
    """Play episodes, write them to a new .csv or .npz file that `data` reads, and return its path.

    `agent`, `env` and `settings` are as in `evaluate`. `noise` is the deviation that is added to
    each action, as a share of half its range, or for choices the chance of a random one. If it is
    stopped, or fails, the episodes that were finished are written.
    """
    asked = {"episodes": episodes, "seed": seed, "noise": noise, "workers": workers}
    request, path = validate(_RecordRequest, asked), Path(out).expanduser()
    if not (pack := _PACKERS.get(path.suffix.lower())) or path.is_dir():
        raise InputError(f"--out must be a file that ends in .csv or .npz, not {path}.")
    command = ["reverie", "record", eval_env.word_for(agent), "--episodes", str(episodes)]
    command += ["--seed", str(seed), "--noise", str(noise), "--out", str(path)]
    prepared = eval_env.prepare(agent, env, settings or {}, command)
    options, done = EngineOptions(request.workers), list[_Recorded]()
    with files.reserved(path) as file, contextlib.ExitStack() as stack:
        saved, runner = stack.enter_context(playing.open_runner(prepared, options, progress))
        bar = stack.enter_context(ProgressBar(progress and not runner.actor))
        _require_recordable(saved, pack is recorded_csv.pack)
        if runner.engine.workers > 1 and request.episodes > 1:
            playing.require_copies(runner, saved)

        def keep(episode: _Recorded) -> None:
            done.append(episode)
            bar.show(f"{len(done)} of {request.episodes} episodes", len(done) / request.episodes)

        failure, job = None, _Job(runner.prepared(saved), prepared.factory, request.noise)
        try:
            runner.play(_episode, job, range(request.seed, request.seed + request.episodes), keep)
        except BaseException as error:
            if not done:
                raise
            failure = error
        stack.close()
        done.sort(key=lambda episode: episode.seed)
        columns = recorded.joined([episode.columns for episode in done])
        files.write_durably(file, pack(columns, *done[0].spaces))
        if path.exists():
            log.warning("The earlier %s is now %s.", path, files.move_aside(path))
    mean = np.mean([episode.columns["rewards"].sum() for episode in done])
    steps = plural(len(columns["rewards"]) - len(done), "step")
    ProgressBar(progress).say(f"{plural(len(done), 'episode')}, {steps}, mean return {mean:.1f}.")
    if failure:
        raise failure
    return path


def _require_recordable(saved: SavedAgent, as_csv: bool) -> None:
    fit = saved.bundle.preprocessor
    if fit.team:
        raise InputError("A log holds the steps of one agent, and this environment has several.")
    if as_csv and fit.observations.channels:
        raise InputError("A CSV file cannot hold images. Record to a file that ends in .npz.")


def _episode(job: _Job, seed: int) -> _Recorded:
    stepper = EpisodeStepper(job.saved, job.factory, stepped_vec_env(job.factory), job.noise)
    stepper.begin(seed)
    episode = EpisodeLog([stepper.observation])
    while not stepper.ended:
        step = stepper.step()
        episode.observations.append(stepper.observation)
        episode.actions.append(step.action)
        episode.rewards.append(step.reward)
        episode.terminated = step.terminated
    spaces = stepper.vec_env.observation_space, stepper.vec_env.action_space
    return _Recorded(seed, recorded.columns_of(episode, *spaces), spaces)
