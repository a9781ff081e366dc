"""A video of one episode."""

import contextlib
import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from reverie.agents import agent_file
from reverie.agents.agent import Agent
from reverie.agents.policy import Brain
from reverie.arrays import Array
from reverie.engines import Terms
from reverie.engines.local import LocalEngine
from reverie.envs.batch import GymnasiumBatch
from reverie.envs.recipe import Recipe, picture_of
from reverie.errors import InputError
from reverie.reporting import minds_eye, pictures, screens, venue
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


class _Scene(NamedTuple):
    recipe: Recipe
    brain: Brain
    seed: int
    dream: bool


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
    saved = agent_file.read(source)
    if dream:
        minds_eye.require_model(saved.brain)
    scene = _Scene(venue.recipe_for(saved.env, env, settings, command), saved.brain, seed, dream)
    window = {**os.environ, "PYGAME_HIDE_SUPPORT_PROMPT": "1"} if live else None
    with _reserved(out) as file, LocalEngine(Terms(workers=1, timeout=0, retries=0)) as engine:
        [(score, steps)] = engine.map(_film, scene, [screens.Screens(file, suffix, window)])
    return Film(out, scene.recipe.id, score, steps)


@contextlib.contextmanager
def _reserved(out: Path | None) -> Iterator[Path | None]:
    if out is None:
        yield None
        return
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with files.replacing(out.absolute()) as partial:
            partial.touch()
            yield partial
    except OSError as error:
        raise InputError(f"Cannot write {out}: {error.strerror}. Choose another --out.") from None


def _film(scene: _Scene, outlets: screens.Screens) -> tuple[float, int]:
    with contextlib.closing(GymnasiumBatch(scene.recipe, drawn=not scene.dream)) as batch:
        interface = scene.brain.interface.fitted_to(
            scene.recipe.id, batch.observation_space, batch.action_space
        )
        brain = replace(scene.brain, interface=interface)
        eye = minds_eye.MindsEye(brain, scene.seed) if scene.dream else None
        fps = batch.envs[0].metadata.get("render_fps") or 30
        stride = math.ceil(fps / screens.GIF_FPS) if outlets.suffix == ".gif" else 1
        stride = interface.action_repeat if eye else stride
        rewards: list[float] = []

        def picture(observation: Any) -> Array:
            if (rendered := picture_of(batch.envs[0])) is not None:
                return rendered
            if not interface.observations.channels:
                raise InputError(
                    f'{scene.recipe.id} has no image to show. It needs render_mode="rgb_array".'
                )
            return pictures.of_image(interface.observations.encode([observation])["image"][0])

        def frames() -> Iterator[Array]:
            agent, ended = Agent(brain), False
            agent.reset(scene.seed)
            observation = batch.reset([scene.seed])[0]
            while not ended:
                action = agent.act(observation)
                if len(rewards) % stride == 0:
                    yield eye.look(observation, action) if eye else picture(observation)
                step = batch.step(np.array([0]), np.array([action]), 1)
                observation, ended = step.observations[0], step.terminated[0] or step.truncated[0]
                rewards.append(float(step.rewards[0]))
            if not eye:
                yield picture(observation)

        screens.show(frames(), fps / stride, outlets)
    return sum(rewards), len(rewards)
