"""How good an agent is, on episodes that it has never seen."""

import logging
import os
import pkgutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from reverie.agents import loading
from reverie.agents.policy import PolicyBundle
from reverie.agents.protocols import Overrides, StepFunction
from reverie.core import seeds
from reverie.core.arrays import Array
from reverie.core.errors import InputError
from reverie.core.intervals import t_interval
from reverie.core.settings import (
    Count,
    Seed,
    Settings,
    Unused,
    Values,
    Workers,
    flatten,
    nest,
    require_effect,
    validate,
)
from reverie.core.user_code import is_controller
from reverie.engines import Engine, EngineOptions
from reverie.envs import registration
from reverie.envs.factory import EnvFactory, EnvSource
from reverie.envs.probe.description import describe
from reverie.envs.time_limits import DEFAULT_STEP_LIMIT
from reverie.envs.vector.info_totals import InfoSummary
from reverie.evaluation import baseline as comparing
from reverie.evaluation import deployment, eval_env, from_logs, playing, violations
from reverie.rollouts import matches, verdicts
from reverie.rollouts.metrics import averaged, averaged_info, with_bars
from reverie.rollouts.runner import RolloutRunner
from reverie.rollouts.spec import RolloutResult
from reverie.runtime.progress import ProgressBar
from reverie.storage.final_eval_file import Comparison

_RATES = [f"{name}_rate" for name in matches.OUTCOMES]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    """An agent's scores. Episode i was played on seed `seed + i`."""

    env: str
    episodes: int
    seed: int
    mean: float
    std: float
    """The sample standard deviation of the returns."""
    ci95: float | None
    """Half the width of the mean's 95% confidence interval (Student's t). None for one episode."""
    returns: list[float]
    lengths: list[int]
    metrics: dict[str, float]
    """Means of the numbers that the environment reported in the last `info` of each episode."""
    beliefs: list[dict[str, float]] = field(default_factory=list)
    """The agent's belief in each situation, at the end of each round of a deployment."""
    cut_off: int = 0
    """How many episodes ran until `env.max_steps`, short of any limit of the environment's own."""
    violations: dict[str, dict[str, float]] = field(default_factory=dict)
    """With a constraint or limits: for "constrained" and for "unconstrained", which is the same
    agent on the same seeds without them, the `mean` return, the `decisions`, and how many of those
    broke the `constraint`, the `range` or the `rate`. Hardware never plays without them."""
    win_rate: float | None = None
    """Against an opponent: the share of games in which its return was the higher."""
    draw_rate: float | None = None
    loss_rate: float | None = None
    info: InfoSummary = field(default_factory=dict)
    """For each number in `info`: its `sum`, `mean`, `max` and `last` over an episode, averaged over
    the episodes."""
    baseline: Comparison | None = None
    """The baseline's `mean`, and the `difference` of the agent's from it with its `ci95`, paired by
    seed. Its `info` has the same three for the sum of each number in `info`."""
    success_rate: float | None = None
    """The share of episodes whose last `info` had `is_success` or `success`, if there is either."""

    def to_dict(self) -> dict[str, Any]:
        absent = [*(_RATES if self.win_rate is None else ()), "" if self.baseline else "baseline"]
        absent += ["success_rate"] if self.success_rate is None else []
        return {key: value for key, value in asdict(self).items() if key not in absent}

    def __str__(self) -> str:
        last, success = self.seed + self.episodes - 1, verdicts.success_in(self.info)
        lead = f"{self.env}: " + (f"{verdicts.of_success(*success)}. Score " if success else "")
        if self.ci95 is None:
            return f"{lead}{self.mean:.1f} in 1 episode (seed {last})"
        return (
            f"{lead}{self.mean:.1f} ± {self.std:.1f} over {self.episodes} episodes "
            f"(seeds {self.seed} to {last}); 95% interval of the mean "
            f"{self.mean - self.ci95:.1f} to {self.mean + self.ci95:.1f}"
        )


def full_summary(result: Evaluation) -> str:
    rounds = [
        f"  round {number + 1}: {deployment.summary(result.returns[number], belief)}"
        for number, belief in enumerate(result.beliefs)
    ]
    figures = {name: f"{value:.4g}" for name, value in result.metrics.items()}
    for name, totals in result.info.items():
        if name not in figures or not totals["sum"] == totals["max"] == totals["last"]:
            figures[name] = ", ".join(f"{key} {value:.4g}" for key, value in totals.items())
    metrics = [f"  {name}: {text}" for name, text in with_bars(figures)[0].items()]
    players = sum(name.startswith("return of ") for name in result.metrics)
    if result.win_rate is not None:
        rounds.append(
            f"It won {result.win_rate:.1%}, drew {result.draw_rate:.1%} and lost "
            f"{result.loss_rate:.1%}, taking each seat in turn."
        )
    elif players > 1 and not any(np.round(result.returns, 6)):
        rounds.append("The agent took every seat. To play it against another, add --opponent.")
    if result.cut_off:
        rounds.append(
            f"{result.cut_off} of {result.episodes} episodes were cut off after "
            f"{max(result.lengths):,} steps. To play on, raise env.max_steps."
        )
    kinds = len({*zip(result.returns, result.lengths, strict=True)})
    two_games = len(set(result.lengths)) == kinds == 2
    if result.win_rate is not None and result.episodes > 10 and two_games:
        rounds.append(
            "If neither side nor the game has any randomness, these are two games, repeated."
        )
    if result.episodes > 1 and kinds == 1:
        rounds.append(
            "Every episode had the same score and length. If the environment has no randomness, "
            "this is one episode, repeated."
        )
    lines = [str(result), *rounds, *violations.lines(result.violations), *metrics]
    return "\n".join(lines + (verdicts.of_comparison(result.baseline) if result.baseline else []))


class _EvalRequest(Settings):
    episodes: Annotated[Count, Field(le=1_000_000)] | None
    seed: Seed
    workers: Workers | None
    deploy: deployment.DeploySettings = deployment.DeploySettings()


def evaluate(
    agent: object,
    *,
    episodes: int | None = None,
    seed: int = seeds.FINAL,
    env: EnvSource | None = None,
    settings: Values | None = None,
    workers: int | None = None,
    progress: bool = True,
    adapt: bool = False,
    reward: StepFunction | None = None,
    constraint: StepFunction | None = None,
    opponent: object = None,
    baseline: object = None,
    data: str | os.PathLike[str] | None = None,
) -> Any:
    """Score an agent in its own, unmodified environment, or in `env`.

    `agent` is anything that `load` takes, or a controller: a function of the observation, a class
    or object with `act` and perhaps `reset`, or `file.py:name` of one. `settings` may hold
    `env.kwargs.NAME`, `env.faults.*` and `env.max_steps`, and whatever `load` accepts for this
    agent. `env` may be an instance, which is then hardware, as it is under `env.hardware`. There
    are 100 `episodes`, or 10 on hardware.

    With `adapt` it is a deployment: one agent plays every episode in turn and keeps what it learns,
    and `settings` may also hold `deploy.*`.

    With an `opponent`, "random" or another agent, the agent takes each seat of a game in turn, and
    the returns are its own. A `baseline` is another agent, which plays the same seeds.

    The result is an `Evaluation`. With `data`, nothing is played, and it is an `Estimate` from
    those logs alone. `settings` may then hold `columns.*`.
    """
    changes = flatten(settings)
    if data is not None:
        idle = {"episodes": episodes, "adapt": adapt, "opponent": opponent, "baseline": baseline}
        idle |= {"seed": seed != seeds.FINAL, "env": not is_controller(agent) and env}
        for name in (name for name, value in idle.items() if value not in (None, False)):
            raise InputError(f"--data plays nothing, so --{name} has no effect. Remove it.")
        overrides = Overrides(
            changes,
            reward,
            ["reverie", "eval", eval_env.word_for(agent), "--data", os.fspath(data)],
            constraint,
        )
        return from_logs.estimate(agent, os.fspath(data), env, overrides, workers, progress)
    deploy_keys = {key: changes.pop(key) for key in list(changes) if key.startswith("deploy.")}
    if deploy_keys and not adapt:
        raise InputError(f"{next(iter(deploy_keys))} is for a deployment. Add --adapt.")
    cases = [
        Unused("adapt.mode", not adapt, "one episode leaves nothing to the next without --adapt"),
        Unused("workers", adapt, "a deployment plays its rounds in turn", harmless=True),
    ]
    given = ["adapt.mode"] if changes.get("adapt.mode") == "episodic" else []
    require_effect(given if workers in (None, 1) else [*given, "workers"], cases)
    request = validate(
        _EvalRequest, nest(deploy_keys) | {"episodes": episodes, "seed": seed, "workers": workers}
    )
    options = EngineOptions(1, timeout=0, retries=0) if adapt else EngineOptions(request.workers)
    command = ["reverie", "eval", eval_env.word_for(agent)]
    command += ["--episodes", str(episodes)] if episodes else []
    command += ["--seed", str(seed)]
    command += ["--adapt"] if adapt else []
    command += ["--opponent", eval_env.word_for(opponent)] if opponent else []
    command += ["--baseline", eval_env.word_for(baseline)] if baseline else []
    command += eval_env.options(deploy_keys)
    prepared = eval_env.prepare(agent, env, changes, command, reward, constraint)
    factory = prepared.factory
    is_hardware = factory.traits.hardware
    chosen = request.seed + np.arange(request.episodes or (10 if is_hardware else 100))
    if is_hardware and workers not in (None, 1):
        raise InputError(
            "Hardware plays its episodes in turn, so workers has no effect. Remove it."
        )
    if chosen[0] < seeds.FINAL and chosen[-1] >= seeds.SELECTION.start:
        used = f"{seeds.SELECTION.start} to {seeds.FINAL - 1}"
        log.warning("Runs train and select on seeds %s, so this score may flatter.", used)

    drawn = bool(request.deploy.videos)

    def play(bundle: PolicyBundle) -> tuple[RolloutResult, list[dict[str, float]]]:
        if not adapt:
            return _play(runner, bundle, chosen, progress and not is_hardware, bool(free)), []
        files = {"videos": None, "transitions": None} if bundle is not ours else {}
        course = request.deploy.model_copy(update=files)
        deployed = runner.prepared(replace(saved, bundle=bundle))
        job = deployment.DeploymentJob(deployed, factory, course, chosen, progress, bool(free))
        [(rounds, shards)] = runner.play(deployment.deploy, None, [job])
        scores, steps, metrics, info, beliefs = map(list, zip(*rounds, strict=True))
        return RolloutResult(np.array(scores), np.array(steps), metrics, shards, {}, info), beliefs

    opened = playing.open_runner(prepared, options, progress, drawn, [opponent, baseline])
    with opened as (saved, runner):
        engine, ours = runner.engine, eval_env.against(saved.bundle, opponent, prepared.settings)
        free, rival = violations.unconstrained(ours), None
        if baseline is not None:
            rival = eval_env.in_env(loading.as_bundle(baseline, ours.preprocessor), factory)
            rival = eval_env.against(rival, opponent, prepared.settings)
        if "env.max_steps" in changes:
            engine.map(describe, None, [factory])[0].require_reachable(factory)
        if free or (engine.workers > 1 and len(chosen) > 1):
            playing.require_copies(runner, saved)
        played, beliefs = play(ours)
        result = summarise(engine, factory, request.seed, played, beliefs, opponent is not None)
        if free:
            others = [] if is_hardware else [play(free)[0]]
            table = violations.count_violations(engine, ours, played, *others)
            result = replace(result, violations=table)
        if rival:
            name = (
                rival.controllers[0].name
                if is_controller(baseline)
                else eval_env.word_for(baseline)
            )
            result = replace(result, baseline=comparing.compared(name, played, play(rival)[0]))
        return result


def summarise(
    engine: Engine,
    factory: EnvFactory,
    seed: int,
    played: RolloutResult,
    beliefs: Sequence[dict[str, float]] = (),
    is_match: bool = False,
) -> Evaluation:
    count, averages = len(played.returns), averaged(played.metrics)
    win, draw, loss = (averages.pop(name) if is_match else None for name in _RATES)
    runner = RolloutRunner(engine, factory, 50)
    source = registration.support_for(factory.id).baselines
    baselines = pkgutil.resolve_name(source)(factory.kwargs, averages) if source else ()
    for name, bundle, keys in baselines:
        theirs = averaged(runner.collect_episodes(bundle, seed + np.arange(count)).metrics)
        averages |= {f"{name}_{key}": theirs[key] for key in keys if key in theirs}
    std = float(played.returns.std(ddof=1)) if count > 1 else 0.0
    success = verdicts.success_in(info := averaged_info(played.info))
    return Evaluation(
        env=factory.id,
        episodes=count,
        seed=seed,
        mean=float(played.returns.mean()),
        std=std,
        ci95=t_interval(std, count),
        returns=played.returns.tolist(),
        lengths=played.steps.tolist(),
        metrics=averages,
        beliefs=list(beliefs),
        cut_off=0 if beliefs else _cut_off(engine, factory, played.steps),
        win_rate=win,
        draw_rate=draw,
        loss_rate=loss,
        info=info,
        success_rate=success[0] if success else None,
    )


def _cut_off(engine: Engine, factory: EnvFactory, lengths: Array) -> int:
    if lengths.max() < (factory.max_steps or DEFAULT_STEP_LIMIT):
        return 0
    [found] = engine.map(describe, None, [factory])
    if found.own_step_limit == found.step_limit:
        return 0
    return int((lengths >= found.step_limit).sum())


def _play(
    runner: RolloutRunner, bundle: PolicyBundle, chosen: Array, progress: bool, record: bool
) -> RolloutResult:
    returns: list[float] = []
    with ProgressBar(progress) as bar:

        def show(part: RolloutResult) -> None:
            returns.extend(part.returns)
            text = f"{len(returns)} of {len(chosen)} episodes, mean {np.mean(returns):.1f}"
            bar.show(text, len(returns) / len(chosen))

        return runner.collect_episodes(bundle, chosen, record=record, on_job=show)
