"""`ppo`, whose iteration is one update."""

from dataclasses import replace
from typing import TypeVar

from reverie import seeds
from reverie.agents.policy import PolicyBundle
from reverie.envs import checker
from reverie.envs.preprocessor import agents_per_env
from reverie.errors import InputError
from reverie.methods.common.method import Method, RunContext, StepLog
from reverie.methods.ppo import metrics
from reverie.methods.ppo.config import PPOConfig
from reverie.methods.ppo.learner import Learner, LearnerState
from reverie.rollouts.spec import RolloutResult
from reverie.seeds import Purpose

S = TypeVar("S")


class OnPolicyMethod(Method[S]):
    def __init__(self, config: PPOConfig, context: RunContext) -> None:
        self.context, self.seed = context, config.seed
        self.learner = Learner.design(config, context.preprocessor)
        factory = context.runner.factory
        stages = [
            replace(factory, kwargs={**factory.kwargs, **one.kwargs})
            for one in config.curriculum.stages
        ]
        for stage in context.engine.map(checker.describe, None, stages):
            if agents_per_env(stage) > context.preprocessor.agents:
                raise InputError("A stage of the curriculum has more agents than env.kwargs gives.")
            context.preprocessor.fitted_to("a stage of the curriculum", stage)

    def on_eval(self, state: S, result: RolloutResult) -> tuple[S, StepLog]:
        return state, metrics.of_episodes(result, "eval")


class PPO(OnPolicyMethod[LearnerState]):
    def init(self) -> LearnerState:
        return self.learner.init(seeds.stream(self.seed, Purpose.WEIGHTS))

    def step(self, state: LearnerState, iteration: int) -> tuple[LearnerState, StepLog]:
        random, context = seeds.stream(self.seed, Purpose.PPO, iteration), self.context
        return self.learner.update(
            state, iteration - 1, random, context.runner, context.accelerated, {}
        )

    def stage(self, iteration: int) -> str:
        return "ppo"

    def agent(self, state: LearnerState) -> PolicyBundle:
        return self.learner.agent(state)
