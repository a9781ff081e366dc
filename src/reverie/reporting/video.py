"""A video of one episode."""

import itertools
import math
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import imageio_ffmpeg
import numpy as np

from reverie.agents import agent_file
from reverie.agents.agent import Agent
from reverie.agents.policy import Brain
from reverie.arrays import Array
from reverie.engines.local import LocalEngine
from reverie.envs.recipe import Env, Recipe
from reverie.errors import InputError, RunError
from reverie.reporting import venue
from reverie.settings import Seed, Settings, validate
from reverie.storage import files
from reverie.storage.run_folder import RunFolder

_GIF_FPS = 17  # at most: frames are dropped to stay below it
_GIF_FILTERS = (
    "scale='min(420,iw)':-1:flags=area,split[a][b];"
    "[a]palettegen=max_colors=64[colours];[b][colours]paletteuse=dither=none"
)
_ENCODERS = {
    ".gif": f"-filter_complex {_GIF_FILTERS} -f gif",
    ".mp4": "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2 -c:v libx264 -pix_fmt yuv420p -f mp4",
}


class Film(NamedTuple):
    path: Path
    env: str
    score: float
    steps: int


class _Request(Settings):
    seed: Seed


def watch(
    agent: str, seed: int, env: str | None, settings: Mapping[str, Any], out: Path | None
) -> Film:
    seed = validate(_Request, {"seed": seed}).seed
    source = agent_file.locate(agent)
    if out is None:
        run = RunFolder(source.parent)
        out = (
            run.path / "videos" / f"seed{seed}.gif"
            if run.is_run()
            else Path(f"{source.stem}-seed{seed}.gif")
        )
    if out.suffix.lower() not in _ENCODERS or out.is_dir():
        raise InputError(f"--out must be a file that ends in .gif or .mp4, not {out}.")
    saved = agent_file.read(source)
    command = ["reverie", "watch", agent, "--seed", str(seed), "--out", str(out)]
    recipe = venue.recipe_for(saved.env, env, settings, command)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with files.replacing(out.absolute()) as partial, LocalEngine(1) as engine:
            partial.touch()
            [(score, steps)] = engine.map(
                _film, (recipe, saved.brain), [(seed, partial, out.suffix.lower())]
            )
    except OSError as error:
        raise InputError(f"Cannot write {out}: {error.strerror}. Choose another --out.") from None
    return Film(out, recipe.id, score, steps)


def _film(cast: tuple[Recipe, Brain], job: tuple[int, Path, str]) -> tuple[float, int]:
    (recipe, brain), (seed, path, suffix) = cast, job
    env = _renderable(recipe)
    interface = brain.interface.fitted_to(recipe.id, env.observation_space, env.action_space)
    agent, rewards = Agent(replace(brain, interface=interface)), []
    fps = env.metadata.get("render_fps") or 30
    stride = math.ceil(fps / _GIF_FPS) if suffix == ".gif" else 1

    def frames() -> Iterator[Array]:
        observation, _ = env.reset(seed=seed)
        agent.reset(seed)
        yield _picture(env, recipe)
        for step in range(1, recipe.step_limit(env) + 1):
            observation, reward, terminated, truncated, _ = env.step(agent.act(observation))
            rewards.append(float(reward))
            if step % stride == 0 or terminated or truncated:
                yield _picture(env, recipe)
            if terminated or truncated:
                break

    try:
        _encode(frames(), path, suffix, fps / stride)
    finally:
        env.close()
    return sum(rewards), len(rewards)


def _renderable(recipe: Recipe) -> Env:
    try:
        return recipe.make(render_mode="rgb_array")
    except InputError:  # a factory need not take the keyword
        return recipe.make()


def _picture(env: Env, recipe: Recipe) -> Array:
    try:
        frame = np.asarray(env.render())
    except NotImplementedError:
        frame = np.zeros(0)
    if frame.ndim != 3 or frame.shape[2] != 3:
        raise InputError(f'{recipe.id} draws no pictures. It needs render_mode="rgb_array".')
    return np.ascontiguousarray(frame, np.uint8)


def _encode(frames: Iterator[Array], path: Path, suffix: str, fps: float) -> None:
    # Not through imageio's writer: that forks, which is unsafe once JAX has started its threads.
    first = next(frames)
    source = f"-f rawvideo -pix_fmt rgb24 -s {first.shape[1]}x{first.shape[0]} -r {fps} -i -"
    options = f"-y -loglevel error {source} {_ENCODERS[suffix]}".split()
    with subprocess.Popen(
        [imageio_ffmpeg.get_ffmpeg_exe(), *options, path], stdin=subprocess.PIPE
    ) as ffmpeg:
        assert ffmpeg.stdin is not None
        for frame in itertools.chain([first], frames):
            ffmpeg.stdin.write(frame.tobytes())
    if ffmpeg.returncode:
        raise RunError("FFmpeg could not write the video. Its own message is above.")
