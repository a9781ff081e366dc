"""A video of one episode."""

import itertools
import math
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
    ".gif": ("gif", "pal8", ["-filter_complex", _GIF_FILTERS, "-f", "gif"]),
    ".mp4": ("libx264", "yuv420p", ["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-f", "mp4"]),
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
    first = next(frames)
    codec, pixels, options = _ENCODERS[suffix]
    writer = imageio_ffmpeg.write_frames(
        str(path),
        (first.shape[1], first.shape[0]),
        fps=fps,
        codec=codec,
        pix_fmt_out=pixels,
        quality=None,
        macro_block_size=1,
        ffmpeg_log_level="error",
        output_params=options,
    )
    next(writer)
    try:
        for frame in itertools.chain([first], frames):
            writer.send(frame)
    finally:
        writer.close()
    if not path.stat().st_size:
        raise RunError("FFmpeg wrote no video. Its own message is above.")
