"""What a run plays when it ends, for its report: a fair score, random play, and videos."""

import hashlib
import json
import logging
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from reverie import seeds
from reverie.agents import agent_file
from reverie.agents.agent_file import SavedAgent
from reverie.agents.planning import PlanningPolicy
from reverie.agents.policy import Brain
from reverie.agents.wandering import Wandering
from reverie.engines import Engine
from reverie.envs.faults import Situation
from reverie.envs.recipe import Recipe
from reverie.errors import InputError, RunError
from reverie.methods.run_config import ReportSettings
from reverie.reporting import deployment, evaluation, video
from reverie.reporting.dossier import VERDICT, VERDICT_FILE, VIDEOS, read_verdict
from reverie.rollouts.arena import Arena, joined
from reverie.rollouts.player import Played
from reverie.storage import files
from reverie.storage.run_folder import RunFolder

_FRAMES = 300
_LONGEST_STAY = 300  # steps in each situation

log = logging.getLogger(__name__)


def record(
    folder: RunFolder,
    reached: dict[str, int],
    present: Brain,
    recipe: Recipe | None,
    engine: Engine,
    settings: ReportSettings,
    situations: Sequence[Situation],
) -> None:
    """Mark the run as finished, and judge its best agent unless that has been done.

    `reached` has the iteration, and the steps with those of the last check, which no row logs.
    `present` is the method's own agent, whose policy holds the code that a file only names.
    """
    subject = {"agent": hashlib.sha256(folder.agent.read_bytes()).hexdigest()}
    subject |= {"settings": settings.model_dump_json()}
    verdict = read_verdict(folder)
    folder.exhibits.mkdir(exist_ok=True)
    if verdict.get("subject") != subject:
        verdict = {"subject": subject}
        for name in VIDEOS:
            (folder.exhibits / name).unlink(missing_ok=True)
        if recipe and settings.page:
            saved = agent_file.read(folder.agent)
            saved = replace(saved, brain=replace(saved.brain, policy=present.policy))
            try:
                verdict |= _scores(saved, recipe, engine, settings)
                verdict |= _beliefs(saved, recipe, engine, situations if settings.episodes else ())
                if settings.video:
                    _videos(folder, saved, recipe, engine)
            except (InputError, RunError) as error:
                log.warning("The run is saved, but its report is incomplete. %s", error)
    content = json.dumps(verdict | VERDICT.stamp() | reached, sort_keys=True)
    files.write_atomically(folder.exhibits / VERDICT_FILE, content.encode())


def _scores(
    saved: SavedAgent, recipe: Recipe, engine: Engine, settings: ReportSettings
) -> dict[str, Any]:
    if not settings.episodes:
        return {}
    arena, interface = Arena(engine, recipe, job_size=1), saved.brain.interface
    played = _for_a_while(arena, saved.brain, settings.episodes, settings.seconds)
    aimless = Brain(Wandering(interface.actions.layout), {}, interface)
    random = _for_a_while(arena, aimless, len(played.returns), settings.seconds / 2).returns
    return {
        "score": evaluation.summarised(engine, recipe, seeds.FINAL, played).to_dict(),
        "random": {"mean": random.mean(), "episodes": len(random)},
        "threshold": recipe.spec and recipe.spec.reward_threshold,
    }


def _for_a_while(arena: Arena, brain: Brain, most: int, seconds: float) -> Played:
    """Double the episodes while there is time. The first two, which compile, are not charged."""
    parts, count, deadline = list[Played](), 0, math.inf
    while count < most:
        began, more = time.monotonic(), min(max(count, 2), most - count)
        parts.append(arena.play(brain, seeds.FINAL + count + np.arange(more)))
        count, now = count + more, time.monotonic()
        deadline = min(deadline, now + seconds)
        if now + (now - began) * min(count, most - count) / more > deadline:
            break
    return joined(parts)


def _beliefs(
    saved: SavedAgent, recipe: Recipe, engine: Engine, situations: Sequence[Situation]
) -> dict[str, Any]:
    """A deployment that passes through a few of the situations, with no reset."""
    places = [at for at, one in enumerate(situations) if one.kwargs == situations[0].kwargs]
    policy = saved.brain.policy
    if len(places) < 2 or not isinstance(policy, PlanningPolicy):
        return {}
    # The belief follows the whole window, so it settles only once that has been replaced.
    stay = min(policy.conduct.adapt.window * 3 // 2, _LONGEST_STAY)
    places = list(
        dict.fromkeys([places[0], places[len(places) // 2 + (len(places) > 3)], places[1]])
    )
    schedule = tuple(
        deployment.Change(step=turn * stay, **situations[at].model_dump())
        for turn, at in enumerate(places)
    )
    plan = deployment.DeploySettings(schedule=schedule, round_steps=1)
    rounds = seeds.FINAL + np.arange(len(places) * stay)
    [course] = engine.map(
        deployment.deploy, None, [deployment.Course(saved, recipe, plan, rounds, False)]
    )
    names = list(course[0].belief)
    return {
        "beliefs": {name: [round(one.belief[name], 3) for one in course] for name in names},
        "truth": [[change.step, names[at]] for change, at in zip(schedule, places, strict=True)],
    }


def _videos(folder: RunFolder, saved: SavedAgent, recipe: Recipe, engine: Engine) -> None:
    dreams = [False, True] if saved.brain.model else [False]
    scenes = [
        video.Scene(recipe, saved, seeds.FINAL, dream, _FRAMES // (1 + dream)) for dream in dreams
    ]
    for name, content in zip(VIDEOS, engine.map(video.clip, None, scenes), strict=False):
        if content:
            files.write_atomically(folder.exhibits / name, content)
