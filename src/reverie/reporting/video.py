"""A video of one episode."""

import contextlib
import itertools
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from reverie.agents import agent_file
from reverie.arrays import Array
from reverie.engines import Terms
from reverie.engines.local import LocalEngine
from reverie.envs.recipe import Recipe
from reverie.errors import InputError
from reverie.reporting import minds_eye, screens, venue
from reverie.reporting.outing import NoPicture, Outing
from reverie.settings import Seed, Settings, validate
from reverie.storage import files
from reverie.storage.run_folder import RunFolder


class Film(NamedTuple):
    path: Path | None
    env: str
    score: float
    steps: int


class _Request(Settings):
    seed: Seed


class Scene(NamedTuple):
    recipe: Recipe
    saved: agent_file.SavedAgent
    seed: int
    dream: bool
    most_frames: int | None = None


def watch(
    agent: str,
    seed: int,
    env: str | None,
    settings: Mapping[str, Any],
    out: Path | None,
    dream: bool,
    live: bool,
) -> Film:
    seed = validate(_Request, {"seed": seed}).seed
    source = agent_file.locate(agent)
    command = [
        "reverie",
        "watch",
        agent,
        "--seed",
        str(seed),
        *["--dream"] * dream,
        *["--live"] * live,
    ]
    command += ["--out", str(out)] if out else []
    if out is None and not live:
        run, name = RunFolder(source.parent), f"{'dream-' * dream}seed{seed}.gif"
        out = run.path / "videos" / name if run.is_run() else Path(f"{source.stem}-{name}")
    suffix = out.suffix.lower() if out else ""
    if out and (suffix not in screens.ENCODERS or out.is_dir()):
        raise InputError(f"--out must be a file that ends in .gif or .mp4, not {out}.")
    saved, recipe = venue.prepare(agent, env, settings, command)
    if dream:
        minds_eye.require_model(saved.brain)
    scene = Scene(recipe, saved, seed, dream)
    window = {**os.environ, "PYGAME_HIDE_SUPPORT_PROMPT": "1"} if live else None
    place = files.reserved(out) if out else contextlib.nullcontext()
    with place as file, LocalEngine(Terms(workers=1, timeout=0, retries=0)) as engine:
        [(score, steps)] = engine.map(_film, scene, [screens.Screens(file, suffix, window)])
    return Film(out, scene.recipe.id, score, steps)


def clip(_: None, scene: Scene) -> bytes:
    """A job: the scene as an MP4, or nothing if the environment has no picture."""
    with tempfile.TemporaryDirectory(prefix="reverie-clip-") as folder:
        path = Path(folder, "clip.mp4")
        try:
            _film(scene, screens.Screens(path, ".mp4", None))
        except NoPicture:
            return b""
        return path.read_bytes()


def _film(scene: Scene, outlets: screens.Screens) -> tuple[float, int]:
    with contextlib.closing(Outing(scene.saved, scene.recipe, drawn=not scene.dream)) as outing:
        eye = minds_eye.MindsEye(outing.brain, scene.seed) if scene.dream else None
        stride = (
            outing.interface.action_repeat
            if eye
            else outing.stride(outlets.suffix == ".gif" or bool(scene.most_frames))
        )
        rewards: list[float] = []

        def frames() -> Iterator[Array]:
            outing.begin(scene.seed)
            while not outing.ended:
                shown = len(rewards) % stride == 0
                if shown and not eye:
                    yield outing.picture()
                moment = outing.step()
                if shown and eye:
                    yield eye.look(moment.observation, moment.action)
                rewards.append(moment.reward)
            if not eye:
                yield outing.picture()

        screens.show(itertools.islice(frames(), scene.most_frames), outing.fps / stride, outlets)
    return sum(rewards), len(rewards)
