"""`eval --adapt`: one agent, which keeps what it learns, in rounds under a schedule of faults."""

import contextlib
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
from gymnasium.wrappers import TimeLimit

from reverie.agents.agent_file import SavedAgent
from reverie.agents.planning_agent import PlanningAgent
from reverie.agents.protocols import Adaptive
from reverie.core.arrays import Array
from reverie.core.errors import InputError
from reverie.core.settings import Count, Series, Settings
from reverie.data.logs import npz
from reverie.data.logs.log import Log
from reverie.envs import faults
from reverie.envs.factory import EnvFactory
from reverie.envs.faults import Change
from reverie.envs.time_limits import wrappers_of
from reverie.envs.vector.info_totals import InfoSummary, InfoTotals
from reverie.envs.vector.parallel_vec_env import open_vec_env
from reverie.evaluation.episode_stepper import EnvStep, EpisodeStepper
from reverie.evaluation.video import output
from reverie.storage import files
from reverie.storage.episodes import Shard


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


class DeploymentJob(NamedTuple):
    saved: SavedAgent
    factory: EnvFactory
    settings: DeploySettings
    seeds: Array  # one for each round
    progress: bool
    record: bool = False


class RoundResult(NamedTuple):
    score: float
    steps: int
    metrics: dict[str, float]
    info: InfoSummary
    belief: dict[str, float]


def summary(score: float, belief: dict[str, float]) -> str:
    if len(belief) < 2:
        return f"{score:.1f}"
    likeliest = max(belief, key=belief.__getitem__)
    return f"{score:.1f}, believing {belief[likeliest]:.0%} in {likeliest}"


def deploy(_: None, job: DeploymentJob) -> tuple[list[RoundResult], list[Shard]]:
    """A job that plays every round. With `record`, it returns its episodes too."""
    settings = job.settings
    with contextlib.ExitStack() as stack:
        vec_env = open_vec_env(job.factory, drawn=bool(settings.videos))
        stack.callback(vec_env.close)
        stepper = EpisodeStepper(job.saved, job.factory, vec_env)
        for wrapper in wrappers_of(vec_env.envs[0]):
            if isinstance(wrapper, TimeLimit):  # It may be the user's own instance.
                stack.callback(setattr, wrapper, "_max_episode_steps", wrapper._max_episode_steps)
        deployment = _Deployment(job, stepper)
        path = settings.transitions
        log = path and stack.enter_context(files.reserved(Path(path)))
        rounds = [deployment.round(number) for number in range(len(job.seeds))]
        if log:
            files.write_durably(log, npz.pack(deployment.log()))
    return rounds, [deployment.shard()] if job.record else []


class _Deployment:
    def __init__(self, job: DeploymentJob, stepper: EpisodeStepper) -> None:
        self._job, self._settings, self._stepper = job, job.settings, stepper
        adapts = isinstance(stepper.bundle.policy, Adaptive)
        self._adaptive = cast(PlanningAgent, stepper.agent) if adapts else None
        self._schedule = {change.step: change for change in job.settings.schedule}
        self._seeds, self._time, self._now = itertools.count(int(job.seeds[0])), 0, Change()
        self._episodes: list[list[EnvStep]] = []  # a step for each decision
        self._finals: list[Array] = []
        self._goals: list[Array] = []  # of each recorded decision
        if len(self._schedule) < len(job.settings.schedule):
            raise InputError("Two entries of deploy.schedule have the same step.")
        if stepper.vec_env.team:
            raise InputError("--adapt deploys one agent, and this environment has several.")
        if self._settings.transitions and stepper.preprocessor.observations.channels:
            raise InputError("deploy.transitions needs observations that are numbers.")
        if self._settings.transitions and stepper.preprocessor.actions.nested:
            raise InputError("deploy.transitions cannot hold Tuple or Dict actions.")
        for change in self._schedule.values():
            faults.check(change, stepper.vec_env.observation_space, stepper.vec_env.action_space)
            if change.kwargs and job.factory.traits.hardware:
                raise InputError("Hardware is opened once, so deploy.schedule can have no kwargs.")
            if change.goal and not self._adaptive:
                raise InputError("A goal in deploy.schedule needs an agent that plans.")

    def round(self, number: int) -> RoundResult:
        rewards: list[float] = []
        totals = InfoTotals()
        steps = self._steps(rewards, totals)
        if self._settings.videos:
            stride = self._stepper.stride(light=True)
            frames = (self._stepper.picture() for _ in steps if (len(rewards) - 1) % stride == 0)
            with files.reserved(Path(self._settings.videos, f"round-{number + 1:03d}.gif")) as file:
                drawn = iter(list(frames)) if self._job.factory.traits.hardware else frames
                output.show(drawn, self._stepper.fps / stride, output.VideoTargets(file, ".gif"))
        for _ in steps:
            pass
        belief, adaptive = {}, self._adaptive
        if adaptive:
            belief = dict(zip(adaptive.situations, adaptive.belief.tolist(), strict=True))
        if self._job.progress:
            total = len(self._job.seeds)
            print(f"{number + 1} of {total} | {summary(sum(rewards), belief)}", file=sys.stderr)
        metrics = self._stepper.vec_env.metrics(0)
        return RoundResult(sum(rewards), len(rewards), metrics, totals.summary(), belief)

    def _steps(self, rewards: list[float], totals: InfoTotals) -> Iterator[None]:
        stepper, length = self._stepper, self._settings.round_steps
        while True:
            self._follow_schedule()
            self._record(step := stepper.step())
            rewards.append(step.reward)
            totals.add(stepper.vec_env.metrics(0))
            self._time += 1
            yield
            if len(rewards) == length if length else stepper.ended:
                return

    def _follow_schedule(self) -> None:
        stepper, change = self._stepper, self._schedule.get(self._time)
        self._now = change or self._now
        if change and change.goal and self._adaptive:
            self._adaptive.goal = change.goal
        if stepper.ended:
            stepper.begin(next(self._seeds), self._now.keywords if self._schedule else {})
            self._episodes.append([])
            self._finals.append(stepper.observation)
            self._began = self._time
        for wrapper in wrappers_of(stepper.vec_env.envs[0]):
            if change and isinstance(wrapper, faults.Faulty):
                wrapper.set_faults(self._job.factory.faults(change.keywords))
            if self._settings.round_steps and isinstance(wrapper, TimeLimit):
                wrapper._max_episode_steps = sys.maxsize
        if self._settings.round_steps:
            stepper.vec_env.step_limit = sys.maxsize

    def _record(self, step: EnvStep) -> None:
        stepper, episode = self._stepper, self._episodes[-1]
        if (self._time - self._began) % stepper.preprocessor.action_repeat:
            held = episode.pop()
            step = held._replace(reward=held.reward + step.reward, terminated=step.terminated)
        elif self._job.record and self._adaptive:
            self._goals.append(self._adaptive.goal)
        if not (self._settings.transitions or self._job.record):
            episode.clear()
        episode.append(step)
        self._finals[-1] = stepper.observation
        if stepper.ended and self._adaptive:
            self._adaptive.observe(step.observation, step.action, stepper.observation)

    def _rows(self) -> list[EnvStep]:
        return [
            row
            for episode, final in zip(self._episodes, self._finals, strict=True)
            for row in [*episode, EnvStep(final, episode[-1].action, 0.0, False)]
        ]

    def shard(self) -> Shard:
        observations, actions, *_ = zip(*self._rows(), strict=True)
        preprocessor = self._stepper.preprocessor
        lengths = [len(episode) for episode in self._episodes]
        return preprocessor.observations.encode(observations) | {
            "action": preprocessor.actions.encode(actions),
            "goal": np.insert(self._goals, np.cumsum(lengths), 0, axis=0),
            "lengths": np.add(lengths, 1),
        }

    def log(self) -> Log:
        observations, actions, rewards, terminated = zip(*self._rows(), strict=True)
        preprocessor = self._stepper.preprocessor
        vectors = preprocessor.observations.encode(observations)["vector"]
        offset, observed = preprocessor.observations.offset, preprocessor.observations.observed_size
        return Log(
            (vectors + offset if offset.any() else vectors)[:, :observed],
            np.reshape(actions, (len(actions), -1)),
            np.concatenate([np.arange(len(episode) + 1) == 0 for episode in self._episodes]),
            preprocessor.actions.space,
            np.array(rewards, np.float32),
            np.array(terminated),
        )
