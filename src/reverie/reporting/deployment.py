"""`eval --adapt`: one agent, which keeps what it learns, in rounds under a schedule of faults."""

import contextlib
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from gymnasium.wrappers import TimeLimit

from reverie.agents.adapting import PlanningAgent
from reverie.agents.agent_file import SavedAgent
from reverie.arrays import Array
from reverie.envs import faults, robot_logs
from reverie.envs.recipe import Recipe, wrappers_of
from reverie.errors import InputError
from reverie.reporting import screens
from reverie.reporting.outing import Moment, Outing
from reverie.settings import Count, Number, Series, Settings, Whole
from reverie.storage import files


class Change(faults.Situation):
    step: Whole = 0
    goal: Series[Number] = ()


class DeploySettings(Settings):
    """The course of a deployment."""

    schedule: Series[Change] = ()
    """Tables of faults, each in force from its `step` on. Its `kwargs` wait for the next reset."""
    round_steps: Count | None = None
    """A round is this many steps, with no time limit and no reset between. Unset: an episode."""
    videos: str | None = None
    """A folder for a GIF of each round."""
    transitions: str | None = None
    """A .npz file for all that was seen and done, which `data` can train on."""


class Course(NamedTuple):
    saved: SavedAgent
    recipe: Recipe
    settings: DeploySettings
    seeds: Array  # one for each round
    progress: bool


class Round(NamedTuple):
    score: float
    steps: int
    metrics: dict[str, float]
    belief: dict[str, float]


def summary(score: float, belief: dict[str, float]) -> str:
    if len(belief) < 2:
        return f"{score:.1f}"
    likeliest = max(belief, key=belief.__getitem__)
    return f"{score:.1f}, believing {belief[likeliest]:.0%} in {likeliest}"


def deploy(_: None, course: Course) -> list[Round]:
    """A job."""
    settings = course.settings
    with contextlib.ExitStack() as stack:
        outing = Outing(course.saved, course.recipe, drawn=bool(settings.videos))
        stack.callback(outing.close)
        deployment = _Deployment(course, outing)
        log = settings.transitions and stack.enter_context(
            files.reserved(Path(settings.transitions))
        )
        rounds = [deployment.round(number) for number in range(len(course.seeds))]
        if log:
            files.write_durably(log, robot_logs.pack(deployment.log()))
    return rounds


class _Deployment:
    def __init__(self, course: Course, outing: Outing) -> None:
        self._course, self._settings, self._outing = course, course.settings, outing
        self._planner = outing.agent if isinstance(outing.agent, PlanningAgent) else None
        self._schedule = {change.step: change for change in course.settings.schedule}
        self._seeds, self._time, self._now = itertools.count(int(course.seeds[0])), 0, Change()
        self._episodes: list[list[Moment]] = []  # a moment for each decision
        self._finals: list[Array] = []
        if len(self._schedule) < len(course.settings.schedule):
            raise InputError("Two entries of deploy.schedule have the same step.")
        if outing.batch.team:
            raise InputError("--adapt deploys one agent, and this environment has several.")
        if self._settings.transitions and outing.interface.observations.channels:
            raise InputError("deploy.transitions needs observations that are numbers.")
        for change in self._schedule.values():
            faults.check(change, outing.batch.observation_space, outing.batch.action_space)
            if change.goal and not self._planner:
                raise InputError("A goal in deploy.schedule needs an agent that plans.")

    def round(self, number: int) -> Round:
        rewards: list[float] = []
        steps = self._steps(rewards)
        if self._settings.videos:
            stride = self._outing.stride(light=True)
            frames = (self._outing.picture() for _ in steps if (len(rewards) - 1) % stride == 0)
            with files.reserved(Path(self._settings.videos, f"round-{number + 1:03d}.gif")) as file:
                screens.show(frames, self._outing.fps / stride, screens.Screens(file, ".gif", None))
        for _ in steps:
            pass
        belief, planner = {}, self._planner
        if planner:
            belief = dict(zip(planner.situations, planner.belief.tolist(), strict=True))
        if self._course.progress:
            total = len(self._course.seeds)
            print(f"{number + 1} of {total} | {summary(sum(rewards), belief)}", file=sys.stderr)
        return Round(sum(rewards), len(rewards), self._outing.batch.metrics(0), belief)

    def _steps(self, rewards: list[float]) -> Iterator[None]:
        outing, length = self._outing, self._settings.round_steps
        while True:
            self._follow_schedule()
            self._note(moment := outing.step())
            rewards.append(moment.reward)
            self._time += 1
            yield
            if len(rewards) == length if length else outing.ended:
                return

    def _follow_schedule(self) -> None:
        outing, change = self._outing, self._schedule.get(self._time)
        self._now = change or self._now
        if change and change.goal and self._planner:
            self._planner.goal = change.goal
        if outing.ended:
            outing.begin(next(self._seeds), self._now.keywords if self._schedule else {})
            self._episodes.append([])
            self._finals.append(outing.observation)
            self._began = self._time
        for wrapper in wrappers_of(outing.batch.envs[0]):
            if change and isinstance(wrapper, faults.Faulty):
                wrapper.suffer(self._course.recipe.faults(change.keywords))
            if self._settings.round_steps and isinstance(wrapper, TimeLimit):
                wrapper._max_episode_steps = sys.maxsize
        if self._settings.round_steps:
            outing.batch.step_limit = sys.maxsize

    def _note(self, moment: Moment) -> None:
        outing, episode = self._outing, self._episodes[-1]
        if (self._time - self._began) % outing.interface.action_repeat:
            held = episode.pop()
            moment = held._replace(reward=held.reward + moment.reward, terminated=moment.terminated)
        if not self._settings.transitions:
            episode.clear()
        episode.append(moment)
        self._finals[-1] = outing.observation
        if outing.ended and self._planner:
            self._planner.observe(moment.observation, moment.action, outing.observation)

    def log(self) -> robot_logs.Log:
        rows, starts = list[Moment](), list[bool]()
        for episode, final in zip(self._episodes, self._finals, strict=True):
            rows += [*episode, Moment(final, episode[-1].action, 0.0, False)]
            starts += [True] + [False] * len(episode)
        observations, actions, rewards, terminated = zip(*rows, strict=True)
        interface = self._outing.interface
        return robot_logs.Log(
            interface.observations.encode(observations)["vector"],
            np.reshape(actions, (len(rows), -1)),
            np.array(starts),
            interface.actions.space,
            np.array(rewards, np.float32),
            np.array(terminated),
        )
