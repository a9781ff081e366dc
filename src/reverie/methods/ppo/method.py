"""`ppo`, whose iteration is one update."""

from dataclasses import replace
from typing import TypedDict, TypeVar, cast

from reverie.agents.match_policy import matched
from reverie.agents.policy import PolicyBundle
from reverie.core import seeds
from reverie.core.errors import InputError
from reverie.core.seeds import Purpose
from reverie.envs.probe.description import describe
from reverie.methods.common.method import Demand, Method, RunContext, StepLog
from reverie.methods.ppo import metrics, rating
from reverie.methods.ppo.config import PPOConfig
from reverie.methods.ppo.learner import Learner, LearnerState
from reverie.rollouts.spec import RolloutResult
from reverie.spaces.preprocessor import agents_per_env


class Rated(TypedDict, total=False):
    anchors: list[rating.Anchor]


class PPOState(LearnerState, Rated):
    pass


S = TypeVar("S", bound=Rated)

_SHORTEST_SEGMENT = 8  # decisions


class OnPolicyMethod(Method[S]):
    def __init__(self, config: PPOConfig, context: RunContext) -> None:
        self.context, self.seed = context, config.seed
        self.learner = Learner.design(
            config, context.preprocessor, context.rules, context.step_limit
        )
        factory = context.runner.factory
        stages = [
            replace(factory, kwargs={**factory.kwargs, **one.kwargs})
            for one in config.curriculum.stages
        ]
        for stage in context.engine.map(describe, None, stages):
            if agents_per_env(stage) > context.preprocessor.agents:
                raise InputError("A stage of the curriculum has more agents than env.kwargs gives.")
            context.preprocessor.fitted_to("a stage of the curriculum", stage)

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
        anchors, rated = rating.rated(
            self.context.runner, agent, cast(Rated, state).get("anchors", []), held_out, result
        )
        return cast(S, {**state, "anchors": anchors}), log.joined(rated)


class PPO(OnPolicyMethod[PPOState]):
    def init(self) -> PPOState:
        return cast(PPOState, self.learner.init(seeds.stream(self.seed, Purpose.WEIGHTS)))

    def step(self, state: PPOState, iteration: int) -> tuple[PPOState, StepLog]:
        random, context = seeds.stream(self.seed, Purpose.PPO, iteration), self.context
        learned, log = self.learner.update(
            state, iteration - 1, random, context.runner, context.accelerated, {}
        )
        return {**state, **learned}, log

    def stage(self, iteration: int) -> str:
        return "ppo"

    def agent(self, state: PPOState) -> PolicyBundle:
        return self.learner.agent(state)
