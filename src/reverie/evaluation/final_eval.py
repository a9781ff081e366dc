"""What a run plays when it ends, for its report: a fair score, random play, and videos."""

import contextlib
import hashlib
import math
import time
from dataclasses import replace
from typing import NamedTuple, Protocol, cast, runtime_checkable

import numpy as np

from reverie.agents import agent_file, loading
from reverie.agents.agent_file import SavedAgent
from reverie.agents.match_policy import MatchPolicy, random_play
from reverie.agents.policy import AnyPolicy, PolicyBundle
from reverie.agents.protocols import model_weights
from reverie.core import seeds
from reverie.core.errors import InputError, OutOfSteps, RunError
from reverie.core.intervals import t_interval
from reverie.engines import Engine
from reverie.envs.factory import EnvFactory
from reverie.envs.faults import Change
from reverie.evaluation import (
    baseline,
    deployment,
    eval_env,
    from_logs,
    model_errors,
    scores,
    violations,
)
from reverie.evaluation.video import watch
from reverie.methods.common.config import ReportSettings
from reverie.methods.common.method import AnyMethod
from reverie.rollouts import spec
from reverie.rollouts.metrics import averaged, averaged_info
from reverie.rollouts.runner import RolloutRunner
from reverie.rollouts.spec import RolloutResult
from reverie.runtime import step_count
from reverie.storage import episodes, files, final_eval_file
from reverie.storage.final_eval_file import VIDEOS, FinalEval, Scores, Source
from reverie.storage.run_folder import RunFolder

_FRAMES, _PAIRS = 300, 100
_RECORDED = 16  # episodes, on which a model is evaluated


@runtime_checkable
class HasFaultSchedule(Protocol):
    def fault_schedule(self) -> tuple[list[Change], int]:
        """The faults under which the report shows the agent adapting, and for how long."""


class Scored(NamedTuple):
    """An agent's file, and the score that its run has for it, if any."""

    agent: bytes
    iteration: int
    score: float = math.nan
    episodes: int = 0
    rating: float | None = None
    source: Source | None = None
    std: float = 0  # of those episodes, not as an estimate
    played: RolloutResult | None = None  # its evaluation, if that has just been played


def record(
    folder: RunFolder,
    iteration: int,
    method: AnyMethod,
    policy: AnyPolicy,
    factory: EnvFactory | None,
    settings: ReportSettings,
    known: Scored | None = None,
    steps_left: float = math.inf,
) -> str:
    """Mark the run as finished, and evaluate its best agent unless that has been done.

    `policy` is the method's own, which holds the code that the agent's file only names. With a
    `known` score, only a baseline is played against, within `steps_left`. A run on logs alone
    gets an estimate from them. Returns what kept it from being complete, if anything did.
    """
    subject = {"agent": hashlib.sha256(folder.agent.read_bytes()).hexdigest()}
    subject |= {"settings": settings.model_dump_json(exclude={"baseline", "estimate"})}
    subject |= {"baseline": settings.baseline} if settings.baseline else {}
    subject |= {} if factory else {"estimate": str(settings.estimate)}
    found, engine = final_eval_file.read(folder), method.context.engine
    folder.report_files.mkdir(exist_ok=True)
    failure, scored = "", factory and settings.page and settings.episodes
    is_fair = "score" in found and "source" not in found["score"]
    if found.get("subject") != subject or (scored and not known and not is_fair):
        found = {"subject": subject}
        for name in VIDEOS:
            (folder.report_files / name).unlink(missing_ok=True)
        saved = agent_file.read(folder.agent)
        saved = replace(saved, bundle=replace(saved.bundle, policy=policy))
        if not factory and settings.estimate and iteration:
            found |= from_logs.of_run(saved.bundle, method.context)
        if factory and settings.page:
            untrained = method.as_scored(random_play(saved.bundle))
            saved = replace(saved, bundle=method.as_scored(saved.bundle))
            try:
                if known:
                    found |= _known_results(known, saved.bundle, factory, engine)
                elif settings.episodes:
                    found |= _scores(saved, untrained, factory, engine, settings)
                    if isinstance(method, HasFaultSchedule):
                        found |= _beliefs(saved, factory, engine, *method.fault_schedule())
                if settings.baseline:
                    rival = loading.as_bundle(settings.baseline, saved.bundle.preprocessor)
                    rival = method.as_scored(eval_env.in_env(rival, factory))
                    runner = RolloutRunner(engine, factory, 1)
                    runner.allow(steps_left)
                    found |= _beside(runner, saved.bundle, rival, settings)
                if settings.video and not known:
                    _videos(folder, saved, factory, engine)
            except (InputError, RunError) as error:
                failure, found["subject"] = str(error), {}
    final_eval_file.write(folder, found | {"iteration": iteration, "env_steps": step_count.total()})
    return failure


def _known_results(
    known: Scored, bundle: PolicyBundle, factory: EnvFactory, engine: Engine
) -> FinalEval:
    if known.source is None:
        return {}
    count, played = known.episodes, known.played
    std = known.std * math.sqrt(count / (count - 1)) if count > 1 else 0.0
    ci95 = t_interval(std, count)
    score = Scores(
        mean=known.score, std=std, ci95=ci95, episodes=count, metrics={}, source=known.source
    )
    found: FinalEval = {"score": score, "threshold": _threshold(factory)}
    if played:
        score["metrics"], score["info"] = averaged(played.metrics), averaged_info(played.info)
        found |= _model_results(played, bundle, engine)
    return found


def _beside(
    runner: RolloutRunner,
    agent: PolicyBundle,
    rival: PolicyBundle,
    settings: ReportSettings,
) -> FinalEval:
    """Play both on a seed at a time, for as long as the steps and the seconds last."""
    pairs, deadline = list[list[RolloutResult]](), math.inf
    with contextlib.suppress(OutOfSteps):
        while len(pairs) < _PAIRS and time.monotonic() < deadline:
            seed = np.array([seeds.FINAL + len(pairs)])
            if pairs and runner.left < sum(int(one.steps[0]) for one in pairs[-1]):
                break
            pair = [runner.collect_episodes(bundle, seed) for bundle in (agent, rival)]
            if any(one.cut for one in pair):
                break
            pairs.append(pair)
            deadline = time.monotonic() + 2 * settings.seconds if len(pairs) == 2 else deadline
    if not pairs:
        return {}
    return {
        "baseline": baseline.compared(
            str(settings.baseline), *map(spec.joined, zip(*pairs, strict=True))
        )
    }


def _threshold(factory: EnvFactory) -> float | None:
    return factory.spec.reward_threshold if factory.spec else None


def _model_results(played: RolloutResult, bundle: PolicyBundle, engine: Engine) -> FinalEval:
    if not played.shards:
        return {}
    shard = episodes.concatenated(played.shards[:_RECORDED])
    return {"model": engine.map(model_errors.evaluate, bundle, [shard])[0]}


def _scores(
    saved: SavedAgent,
    untrained: PolicyBundle,
    factory: EnvFactory,
    engine: Engine,
    settings: ReportSettings,
) -> FinalEval:
    runner, is_match = RolloutRunner(engine, factory, 1), isinstance(untrained.policy, MatchPolicy)
    free = violations.unconstrained(saved.bundle) if factory.traits.repeats else None
    recorded = _RECORDED if model_weights(saved.bundle) is not None else 0
    recorded = settings.episodes if free else recorded
    played = _play_within(runner, saved.bundle, settings.episodes, settings.seconds, recorded)
    random = _play_within(runner, untrained, len(played.returns), settings.seconds / 2).returns
    score = scores.summarise(engine, factory, seeds.FINAL, played, is_match=is_match)
    found: FinalEval = {
        "score": cast(Scores, score.to_dict()),
        "random": {"mean": random.mean(), "episodes": len(random)},
        "threshold": _threshold(factory),
    }
    if free:
        chosen = seeds.FINAL + np.arange(len(played.returns))
        theirs = runner.collect_episodes(free, chosen, record=True)
        table = violations.count_violations(engine, saved.bundle, played, theirs)
        found["score"]["violations"] = table
    return found | _model_results(played, saved.bundle, engine)


def _play_within(
    runner: RolloutRunner, bundle: PolicyBundle, most: int, seconds: float, recorded: int = 0
) -> RolloutResult:
    """Double the episodes while there is time. The first two, which compile, are not charged."""
    parts, count, deadline = list[RolloutResult](), 0, math.inf
    while count < most:
        began, more = time.monotonic(), min(max(count, 2), most - count)
        chosen = seeds.FINAL + count + np.arange(more)
        parts.append(runner.collect_episodes(bundle, chosen, record=count < recorded))
        count, now = count + more, time.monotonic()
        deadline = min(deadline, now + seconds)
        if now + (now - began) * min(count, most - count) / more > deadline:
            break
    return spec.joined(parts)


def _beliefs(
    saved: SavedAgent, factory: EnvFactory, engine: Engine, schedule: list[Change], steps: int
) -> FinalEval:
    """The agent's beliefs in a deployment with no reset, in rounds of one step."""
    if not schedule:
        return {}
    settings = deployment.DeploySettings(schedule=tuple(schedule), round_steps=1)
    job = deployment.DeploymentJob(saved, factory, settings, seeds.FINAL + np.arange(steps), False)
    [(rounds, _)] = engine.map(deployment.deploy, None, [job])
    beliefs = {name: [round(step.belief[name], 3) for step in rounds] for name in rounds[0].belief}
    return {"beliefs": beliefs, "truth": [(change.step, change.name) for change in schedule]}


def _videos(folder: RunFolder, saved: SavedAgent, factory: EnvFactory, engine: Engine) -> None:
    dreams = [False, True] if saved.bundle.model else [False]
    jobs = [
        watch.VideoJob(factory, saved, seeds.FINAL, dream, _FRAMES // (1 + dream))
        for dream in dreams
    ]
    for name, content in zip(VIDEOS, engine.map(watch.clip, None, jobs), strict=False):
        if content:
            files.write_atomically(folder.report_files / name, content)
