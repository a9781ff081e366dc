"""A video of one episode."""

import contextlib
import itertools
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from reverie.agents import agent_file
from reverie.core.arrays import Array
from reverie.core.errors import InputError
from reverie.core.settings import Seed, Settings, Values, validate
from reverie.engines import EngineOptions
from reverie.engines.local import LocalEngine
from reverie.envs.factory import EnvFactory
from reverie.envs.rendering import NoPicture
from reverie.evaluation import eval_env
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
    source = agent_file.locate(agent)
    command = ["reverie", "watch", agent, "--seed", str(seed)]
    command += ["--dream"] if dream else []
    command += ["--live"] if live else []
    command += ["--out", str(out)] if out else []
    command += ["--opponent", opponent] if opponent else []
    if out is None and not live:
        run, name = RunFolder(source.parent), f"{'dream-' if dream else ''}seed{seed}.gif"
        out = run.path / "videos" / name if run.is_run() else Path(f"{source.stem}-{name}")
    suffix = out.suffix.lower() if out else ""
    if out and (suffix not in output.ENCODERS or out.is_dir()):
        raise InputError(f"--out must be a file that ends in .gif or .mp4, not {out}.")
    saved, factory = eval_env.prepare(agent, env, settings, command, opponent=opponent)
    if dream:
        imagination.require_model(saved.bundle)
    job = VideoJob(factory, saved, seed, dream)
    window = {**os.environ, "PYGAME_HIDE_SUPPORT_PROMPT": "1"} if live else None
    place = files.reserved(out) if out else contextlib.nullcontext()
    with place as file, LocalEngine(EngineOptions(workers=1, timeout=0, retries=0)) as engine:
        [(score, steps)] = engine.map(_record, job, [output.VideoTargets(file, suffix, window)])
    return RecordedEpisode(out, job.factory.id, score, steps)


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
    with contextlib.closing(EpisodeStepper(job.saved, job.factory, drawn=not job.dream)) as stepper:
        imagined = imagination.ImaginationVideo(stepper.bundle, job.seed) if job.dream else None
        light = outputs.suffix == ".gif" or bool(job.most_frames)
        stride = stepper.preprocessor.action_repeat if imagined else stepper.stride(light)
        rewards: list[float] = []

        def frames() -> Iterator[Array]:
            stepper.begin(job.seed)
            while not stepper.ended:
                shown = len(rewards) % stride == 0
                if shown and not imagined:
                    yield stepper.picture()
                step = stepper.step()
                if shown and imagined:
                    yield imagined.frame(step.observation, step.action)
                rewards.append(step.reward)
            if not imagined:
                yield stepper.picture()

        output.show(itertools.islice(frames(), job.most_frames), stepper.fps / stride, outputs)
    return sum(rewards), len(rewards)
