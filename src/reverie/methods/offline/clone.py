"""`clone`: behaviour cloning. An iteration is some gradient steps on the logged actions."""

from typing import TypedDict, TypeVar, cast

import numpy as np

from reverie.agents.policy import PolicyBundle
from reverie.core import seeds
from reverie.core.arrays import Array, Tree
from reverie.core.errors import InputError
from reverie.core.seeds import Purpose
from reverie.data import logged
from reverie.data.demonstrations import Demonstrations
from reverie.methods.common import cloning, network_checks
from reverie.methods.common.cloning import CloneState, CloningJob
from reverie.methods.common.method import Demand, Method, RunContext, StepLog
from reverie.methods.offline.config import FromLogsConfig, ImitatingPolicySettings
from reverie.methods.ppo.imitation import ActorCloning, actor_part, with_actor
from reverie.methods.ppo.networks import ActorCritic, ActorCriticScales
from reverie.methods.ppo.policy import ActorCriticPolicy
from reverie.nets.normalisation import scale_of
from reverie.rollouts.spec import RolloutResult
from reverie.spaces.goal_places import GoalPlaces
from reverie.spaces.preprocessor import Preprocessor


class Cloned(TypedDict):
    clone: CloneState
    scales: ActorCriticScales


S = TypeVar("S", bound=Cloned)


def network_for(settings: ImitatingPolicySettings, preprocessor: Preprocessor) -> ActorCritic:
    seen = preprocessor.observations
    layers = network_checks.patch_layers(
        "policy", settings.patches, settings.channels, seen.image_shape
    )
    return ActorCritic(
        *(preprocessor.actions.layout, seen.vector_size, seen.image_shape, *layers),
        hidden=settings.hidden,
        shared_trunk=False,
        layer_norm=False,
        memory=settings.memory,
        activation=settings.activation,
    )


class Clone(Method[S]):
    HELD_OUT = "an error of {:.3g} on the held-out actions"

    def __init__(
        self, config: FromLogsConfig, context: RunContext, goals: GoalPlaces | None = None
    ) -> None:
        if not context.logs:
            raise InputError(f"{config.method} learns from logs. Name them: --set data=LOGS")
        self._config, self.context, fit = config, context, context.preprocessor
        self.net = network_for(ImitatingPolicySettings(**config.policy.model_dump()), fit)
        shards = logged.shards(context.logs, fit)
        self.shown = Demonstrations.of(
            shards, fit.observations.image_shape, config.fit.held_out, goals
        )
        self._first = self.net.init(seeds.stream(config.seed, Purpose.WEIGHTS), log_std=-1)

    def init(self) -> S:
        scales = self._first["scales"].copy()
        if self.net.vector:
            scales["vector"] = scale_of(self.shown.statistics())
        return cast(
            S, Cloned(clone=cloning.new_clone(actor_part(self._first["weights"])), scales=scales)
        )

    def step(self, state: S, iteration: int) -> tuple[S, StepLog]:
        settings, loss = self._config.fit, ActorCloning(self.net)
        job = CloningJob(
            *(loss, state["clone"], state["scales"]),
            random=seeds.stream(self._config.seed, Purpose.OFFLINE, iteration),
            steps=settings.steps,
            batch_size=settings.batch_size,
            learning_rate=settings.learning_rate,
            window=loss.window,
        )
        [(clone, metrics)] = self.context.accelerated.map(cloning.fit, self.shown, [job])
        return cast(S, {**state, "clone": clone}), StepLog(metrics)

    def stage(self, iteration: int) -> str:
        return "cloning"

    def demand(self, iteration: int) -> Demand:
        return Demand()

    def actor(self, state: S) -> Tree:
        return state["clone"]["best"]

    def agent(self, state: S) -> PolicyBundle:
        weights = with_actor(self._first["weights"], self.actor(state))
        parameters = {"networks": [{"weights": weights, "scales": state["scales"]}]}
        policy = ActorCriticPolicy((self.net,), deterministic=True)
        return PolicyBundle(policy, parameters, self.context.preprocessor)

    def evaluate(self, state: S, seeds: Array) -> RolloutResult:
        """With no environment, the score is minus the held-out error. `offline` then has none."""
        if self._config.env.id:
            return super().evaluate(state, seeds)
        error = state["clone"]["error"]
        result = RolloutResult(np.array([-(error or 0)]), np.zeros(1, int), [{}], [], {})
        return result._replace(cut=error is None or not self.HELD_OUT)
