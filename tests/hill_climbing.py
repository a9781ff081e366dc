"""A whole method, as `docs/architecture.md` describes one. Only its registry entry is missing."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from reverie.agents.policy import PolicyBundle
from reverie.core import seeds
from reverie.core.settings import Positive
from reverie.methods.common.config import RunConfig
from reverie.methods.common.method import Method, StepLog
from reverie.nets.distributions import choose
from reverie.spaces.actions import ActionLayout


class HillClimbingConfig(RunConfig):
    step_size: Positive = 0.5
    """The spread of the noise on each weight."""


@dataclass(frozen=True)
class LinearPolicy:
    kind: ClassVar[str] = "linear"

    actions: ActionLayout

    def with_determinism(self, deterministic):
        return self

    def initial_carry(self, seeds):
        return None

    def step(self, parameters, carry, observation):
        outputs = (observation["vector"][:, :, None] * parameters["weights"]).sum(axis=1)
        return choose(self.actions, outputs), carry, {}


class HillClimbing(Method):
    def __init__(self, config, context):
        self.config, self.context = config, context

    def init(self):
        spaces = self.context.preprocessor
        shape = spaces.observations.vector_size, spaces.actions.layout.size
        return {"weights": np.zeros(shape, np.float32)}

    def step(self, state, iteration):
        random = seeds.stream(self.config.seed, "hill climbing", iteration)
        noise = random.normal(0, self.config.step_size, (8, *state["weights"].shape))
        candidates = np.float32(state["weights"] + noise)
        episodes = seeds.for_training(random, 1).repeat(len(candidates))
        result = self.context.runner.collect_episodes(
            self.agent(state), episodes, members={"weights": candidates}
        )
        log = StepLog({"score": float(result.returns.mean())}, int(result.steps.sum()))
        return {"weights": candidates[result.returns.argmax()]}, log

    def stage(self, iteration):
        return "climbing"

    def agent(self, state):
        preprocessor = self.context.preprocessor
        return PolicyBundle(LinearPolicy(preprocessor.actions.layout), state, preprocessor)
