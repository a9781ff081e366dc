"""A video of one episode."""

import contextlib
import functools
import itertools
import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from reverie.agents import agent_file
from reverie.core.arrays import Array
from reverie.core.errors import InputError
from reverie.core.settings import Seed, Settings, Values, validate
from reverie.engines import EngineOptions
from reverie.envs.factory import EnvFactory
from reverie.envs.rendering import NoPicture
from reverie.envs.vector.parallel_vec_env import open_vec_env
from reverie.evaluation import eval_env, playing
from reverie.evaluation.episode_stepper import EpisodeStepper
from reverie.evaluation.video import imagination, output
from reverie.storage import files
from reverie.storage.run_folder import RunFolder


class RecordedEpisode(NamedTuple):
    path: Path | None
    env: str
    score: float
    steps: int


class _WatchRequest(Settings):
    seed: Seed


class VideoJob(NamedTuple):
    factory: EnvFactory
    saved: agent_file.SavedAgent
    seed: int
    dream: bool
    most_frames: int | None = None


def watch(
    agent: str,
    seed: int,
    env: str | None,
    settings: Values,
    out: Path | None,
    dream: bool,
    live: bool,
    opponent: str | None = None,
) -> RecordedEpisode:
    seed = validate(_WatchRequest, {"seed": seed}).seed
    command = ["reverie", "watch", agent, "--seed", str(seed)]
    command += ["--dream"] if dream else []
    command += ["--live"] if live else []
    command += ["--out", str(out)] if out else []
    command += ["--opponent", opponent] if opponent else []
    if out and (out.suffix.lower() not in output.ENCODERS or out.is_dir()):
        raise InputError(f"--out must be a file that ends in .gif or .mp4, not {out}.")
    prepared = eval_env.prepare(agent, env, settings, command)
    factory = prepared.factory
    if out is None and not live:
        out = _usual_path(prepared, f"{'dream-' if dream else ''}seed{seed}.gif")
    if live and factory.traits.hardware:
        raise InputError("A window could hold up the steps of hardware. Leave out --live.")
    window = {**os.environ, "PYGAME_HIDE_SUPPORT_PROMPT": "1"} if live else None
    place = files.reserved(out) if out else contextlib.nullcontext()
    options = EngineOptions(workers=1, timeout=0, retries=0)
    opened = playing.open_runner(prepared, options, drawn=not dream)
    with place as file, opened as (saved, runner):
        saved = replace(saved, bundle=eval_env.against(saved.bundle, opponent, prepared.settings))
        if dream:
            imagination.require_model(saved.bundle)
        job = VideoJob(factory, runner.prepared(saved), seed, dream)
        targets = output.VideoTargets(file, out.suffix.lower() if out else "", window)
        [(score, steps)] = runner.play(_record, job, [targets])
    return RecordedEpisode(out, factory.id, score, steps)


def _usual_path(prepared: eval_env.Prepared, name: str) -> Path:
    if isinstance(prepared.agent, agent_file.SavedAgent):
        run = RunFolder(agent_file.locate(prepared.name).parent)
        if run.is_run():
            return run.path / "videos" / name
    return Path(f"{playing.stem_of(prepared)}-{name}")


def clip(_: None, job: VideoJob) -> bytes:
    """A job that returns the episode as an MP4, or nothing if the environment has no picture."""
    with tempfile.TemporaryDirectory(prefix="reverie-clip-") as folder:
        path = Path(folder, "clip.mp4")
        try:
            _record(job, output.VideoTargets(path, ".mp4"))
        except NoPicture:
            return b""
        return path.read_bytes()


def _record(job: VideoJob, outputs: output.VideoTargets) -> tuple[float, int]:
    with contextlib.closing(open_vec_env(job.factory, drawn=not job.dream)) as vec_env:
        stepper = EpisodeStepper(job.saved, job.factory, vec_env)
        imagined = imagination.ImaginationVideo(stepper.bundle, job.seed) if job.dream else None
        light = outputs.suffix == ".gif" or bool(job.most_frames)
        stride = stepper.preprocessor.action_repeat if imagined else stepper.stride(light)
        rewards: list[float] = []

        def drawings() -> Iterator[Callable[[], Array]]:
            stepper.begin(job.seed)
            while not stepper.ended:
                shown = len(rewards) % stride == 0
                if shown and not imagined:
                    yield stepper.picture().copy().view
                step = stepper.step()
                if shown and imagined:
                    yield functools.partial(imagined.frame, step.observation, step.action)
                rewards.append(step.reward)
            if not imagined:
                yield stepper.picture().view

        wanted = itertools.islice(drawings(), job.most_frames)
        # Hardware waits neither for the model's frames nor for the encoder.
        frames = (draw() for draw in (list(wanted) if job.factory.traits.hardware else wanted))
        output.show(frames, stepper.fps / stride, outputs)
    return sum(rewards), len(rewards)
