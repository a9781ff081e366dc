"""`ppo`. An iteration collects a segment with the newest weights, and then learns from it.

With `ppo.overlap`, it learns from the segment before, while it collects.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypedDict, TypeVar, cast

import numpy as np

from reverie.agents.match_policy import matched
from reverie.agents.policy import PolicyBundle
from reverie.core import seeds
from reverie.core.errors import InputError
from reverie.core.seeds import Purpose
from reverie.data import logged
from reverie.engines import Engine, run_all
from reverie.envs.factory import Keywords
from reverie.envs.probe.description import describe
from reverie.methods.common import fading, start
from reverie.methods.common.method import Demand, Method, RunContext, StepLog
from reverie.methods.ppo import games, metrics
from reverie.methods.ppo.config import PPOConfig, StageSettings
from reverie.methods.ppo.learner import PPOLearner, PPOLearnerState, newest
from reverie.rollouts import spec
from reverie.rollouts.runner import RolloutRunner
from reverie.rollouts.segments import NOT_EXACT, Segment, with_streams
from reverie.rollouts.spec import RolloutResult
from reverie.spaces.preprocessor import agents_per_env
from reverie.storage import episodes
from reverie.storage.episodes import Shard


class Rated(TypedDict, total=False):
    anchors: list[games.Anchor]


class PPOState(PPOLearnerState, Rated):
    pass


S = TypeVar("S", bound=Rated)

_SHORTEST_SEGMENT = 8  # decisions


def iterate(
    learner: PPOLearner,
    state: PPOLearnerState,
    done: int,
    random: np.random.Generator,
    runner: RolloutRunner,
    engine: Engine,
    factors: Mapping[str, float],
) -> tuple[PPOLearnerState, StepLog]:
    """Make iteration number `done` + 1. `factors` multiply some of the learner's rates."""
    state, jobs = _collecting(learner, state, done, random, runner)
    players, terms = newest(state), list[dict[str, float]]()
    if waiting := state.get("waiting"):
        updates = learner.jobs(state, waiting["shard"], done, random, factors, waiting["players"])
        segments, results = runner.collect_beside(jobs, engine, updates)
        state, terms = learner.with_results(state, results, done)
    else:
        segments = runner.collect_segments(jobs)
    state = {**state, "collectors": [segment.state for segment in segments]}
    result = spec.joined([segment.result for segment in segments])
    shard, explored = episodes.concatenated(result.shards), StepLog({})
    if not (learner.self_play or learner.turn_based) and state.get("exploration", True):
        state, explored = learner.exploration.advanced(state, shard := with_streams(segments))
        state, shard = learner.with_bonus(state, shard, done, random, engine)
    shard = _own_decisions(learner, shard)
    if learner.config.ppo.overlap and not runner.actor:
        state["waiting"] = {"shard": shard, "players": players}
    else:
        updates = learner.jobs(state, shard, done, random, factors)
        state, terms = learner.with_results(state, run_all(engine, updates), done)

    log = metrics.of_update(result, shard, terms, learner.policy.networks[0])
    if "fading" in state:
        pace = 1 / learner.config.demonstrations.fade
        state["fading"] = fading.advanced(state["fading"], result.returns, pace)
        log.metrics["imitation"] = 1 - state["fading"]["share"]
        if not log.metrics["imitation"]:
            state.pop("taught", None)
            del state["fading"]
    if not all(segment.exact for segment in segments):
        log = log._replace(warnings={"replay": NOT_EXACT})
    if learner.self_play:  # the players' sum says nothing
        log.metrics.pop("score", None)
    steps = sum(segment.steps for segment in segments)
    return state, log._replace(env_steps=steps).joined(explored)


def _collecting(
    learner: PPOLearner,
    state: PPOLearnerState,
    done: int,
    random: np.random.Generator,
    runner: RolloutRunner,
) -> tuple[PPOLearnerState, list[Callable[[], Segment]]]:
    config, players = learner.config, learner.explorer(state)
    parameters = players.parameters
    if learner.self_play:
        pool = games.renewed_pool(config.self_play, state.get("pool", []), parameters, done, random)
        opponent = replace(players, parameters=pool[random.integers(len(pool))])
        players = matched(players, opponent, config.self_play.share)
        state = {**state, "pool": pool}
    jobs = runner.segment_jobs(
        players,
        config.ppo.envs,
        config.ppo.n_steps,
        state["collectors"],
        random,
        _stage_keywords(config.curriculum, done),
        central=learner.central,
        on_policy=True,
    )
    return state, jobs


def _stage_keywords(curriculum: StageSettings, done: int) -> list[Keywords]:
    """The environment's keywords, from which each new episode draws one set."""
    stages = sorted(curriculum.stages, key=lambda stage: stage.update)
    reached: list[Keywords] = [stage.kwargs for stage in stages if stage.update <= done]
    return (reached if curriculum.random else reached[-1:]) or [{}]


def _own_decisions(learner: PPOLearner, shard: Shard) -> Shard:
    """The shard without the decisions of past selves, and without the waits between turns."""
    if learner.self_play:
        shard = episodes.only(shard, shard["own"][episodes.first_rows(shard)])
    return games.own_turns(shard) if learner.turn_based and len(shard["lengths"]) else shard


class OnPolicyMethod(Method[S]):
    """The base of `ppo` and `pbt`."""

    def __init__(self, config: PPOConfig, context: RunContext) -> None:
        self.context, self.seed = context, config.seed
        if context.logs and context.preprocessor.team:
            raise InputError(
                "A log holds the steps of one agent, and this environment has several."
            )
        shards = logged.shards(context.logs, context.preprocessor)
        shown = start.shown_in(context, *shards) if shards else None
        self.learner = PPOLearner(
            config, context.preprocessor, context.rules, context.step_limit, shown
        )
        factory = context.runner.factory
        stages = [
            replace(factory, kwargs={**factory.kwargs, **stage.kwargs})
            for stage in config.curriculum.stages
        ]
        for stage in context.engine.map(describe, None, stages):
            if agents_per_env(stage) > context.preprocessor.agents:
                raise InputError("A stage of the curriculum has more agents than env.kwargs gives.")
            context.preprocessor.fitted_to("a stage of the curriculum", stage)

    def cloned(self, state: PPOLearnerState) -> tuple[PPOLearnerState, StepLog]:
        """Let any teacher play, and clone that or else the logs."""
        learner, log, shown = self.learner, StepLog({}), self.learner.shown
        random, settings = seeds.stream(self.seed, Purpose.TEACHER), learner.config.start
        returns = fading.returns_in(self.context.logs)
        if settings.agent:
            played, log = start.teach(self.context, settings, settings.warm_up, random)
            shown, returns = start.shown_in(self.context, *played.shards), played.returns
        assert shown is not None
        state, terms = learner.cloned(state, shown, random, self.context.accelerated)
        if learner.config.demonstrations.fade:
            state["fading"] = fading.begun(returns)
            if settings.agent:
                state["taught"] = shown.shard
        return state, log.joined(StepLog(terms))

    def as_scored(self, agent: PolicyBundle) -> PolicyBundle:
        return matched(agent, None) if self.learner.self_play else agent

    def demand(self, iteration: int) -> Demand:
        settings = self.learner.config.ppo
        fewest = settings.envs * min(settings.n_steps, _SHORTEST_SEGMENT)
        return Demand(0, settings.envs * settings.n_steps, fewest)

    def games(self, state: S) -> int:
        return 1 + len(cast(Rated, state).get("anchors", []))

    def on_eval(self, state: S, result: RolloutResult) -> tuple[S, StepLog]:
        log = metrics.of_episodes(result, "eval")
        if not self.learner.self_play:
            return state, log
        agent, held_out = self.agent(state), seeds.for_selection(len(result.returns))
        anchors, rated = games.rated(
            self.context.runner, agent, cast(Rated, state).get("anchors", []), held_out, result
        )
        return cast(S, {**state, "anchors": anchors}), log.joined(rated)


class PPO(OnPolicyMethod[PPOState]):
    def init(self) -> PPOState:
        return cast(PPOState, self.learner.init(seeds.stream(self.seed, Purpose.WEIGHTS)))

    def step(self, state: PPOState, iteration: int) -> tuple[PPOState, StepLog]:
        if state.get("to_clone"):
            cloned, log = self.cloned(state)
            return cast(PPOState, cloned), log
        random, context = seeds.stream(self.seed, Purpose.PPO, iteration), self.context
        learned, log = iterate(
            self.learner, state, iteration - 1, random, context.runner, context.accelerated, {}
        )
        return cast(PPOState, learned), log

    def stage(self, iteration: int) -> str:
        return "ppo"

    def agent(self, state: PPOState) -> PolicyBundle:
        return self.learner.agent(state)

    def players(self, state: PPOState) -> list[PolicyBundle]:
        return [self.learner.explorer(state), self.agent(state)]
