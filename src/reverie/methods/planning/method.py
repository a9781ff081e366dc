"""What `mpc` and `famle` share: the agent's design, its transitions, and fitting its model."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal, NotRequired, TypedDict, cast

import numpy as np

from reverie.agents.policy import PolicyBundle
from reverie.agents.random_policy import RandomPolicy
from reverie.core import seeds
from reverie.core.arrays import Array
from reverie.core.errors import InputError
from reverie.core.seeds import Purpose
from reverie.data import logged, transitions
from reverie.data.replay_buffer import ReplayBuffer
from reverie.data.sampler import Sampler
from reverie.data.transitions import Transitions
from reverie.methods.common.fading import Fading
from reverie.methods.common.method import Method, RunContext, StepLog
from reverie.methods.common.network_checks import require_numbers
from reverie.methods.common.online import OnlineState
from reverie.methods.planning.config import ModelBasedConfig, RandomSettings
from reverie.methods.planning.design import ONLY_SITUATION, design
from reverie.methods.planning.dynamics import model_fitting
from reverie.methods.planning.dynamics.model_fitting import Dataset, Fitted
from reverie.methods.planning.dynamics.networks import DynamicsScales, DynamicsWeights, fitted_to
from reverie.methods.planning.dynamics.scales import first_scales, scales_of, undeclared_angles
from reverie.methods.planning.dynamics.support import Support, support_of
from reverie.methods.planning.policy import PlanningParameters
from reverie.methods.sac.policy import Guide
from reverie.nets.optimiser import AdamState, TrainState, new_train_state
from reverie.rollouts.spec import RolloutResult
from reverie.storage.episodes import Shard


class ModelBasedState(TypedDict):
    weights: DynamicsWeights
    moments: AdamState[Fitted]
    scales: DynamicsScales
    shards: list[list[str]]  # a replay buffer for each situation
    behaviour: NotRequired[OnlineState]
    support: NotRequired[Support]  # of its logs
    guide: NotRequired[Guide]  # a clone of its teacher
    fading: NotRequired[Fading]


class ModelBasedMethod(Method[ModelBasedState]):
    FITTED: ClassVar[tuple[Literal["members", "reward_head"], ...]]  # the weights that Adam trains
    DIVERGED = model_fitting.DIVERGED
    HELD_OUT = "a held-out prediction error of {:.3g} times that of guessing that nothing changes"
    warm_up: RandomSettings

    def __init__(
        self,
        config: ModelBasedConfig,
        context: RunContext,
        situations: Sequence[str] = ONLY_SITUATION,
        embedding: int = 0,
        has_behaviour: bool = False,
    ) -> None:
        self.context, self._config = context, config
        require_numbers(config.method, context.preprocessor)
        self.logged = logged.shards(context.logs, context.preprocessor)
        for log in context.logs.values():
            if (log.acted & ~log.unseen_steps).sum() < 2:
                raise InputError(f"{log.source} needs at least two steps with a next observation.")
        rewarded = not self.logged or any("reward" in shard for shard in self.logged)
        if not rewarded and config.env.id and not config.reward.function:
            raise InputError("The logs have no rewards, so to play it needs a reward.function.")
        self.policy = design(
            config.model,
            config.acting,
            context.preprocessor,
            situations,
            embedding,
            rewarded,
            has_behaviour,
            transitions.of_shards(self.logged) if self.logged and config.find_angles else None,
        )
        self.model = self.policy.model

    def init(self) -> ModelBasedState:
        weights = self.model.init(seeds.stream(self._config.seed, Purpose.WEIGHTS))
        return ModelBasedState(
            weights=weights,
            moments=_moments(new_train_state(self._fitted_part(weights))),
            scales=first_scales(self.model),
            shards=[[] for _ in self.policy.situations],
        )

    def agent(self, state: ModelBasedState) -> PolicyBundle:
        parameters = PlanningParameters(
            weights=state["weights"], scales=state["scales"], situation=np.array(0, np.int32)
        )
        if "support" in state:
            parameters["support"] = state["support"]
        if "guide" in state:
            parameters["guide"] = state["guide"]
        return PolicyBundle(self.policy, parameters, self.context.preprocessor)

    def shards(self, state: ModelBasedState) -> list[str]:
        return [name for names in state["shards"] for name in names]

    def evaluate(self, state: ModelBasedState, seeds: Array) -> RolloutResult:
        """With no environment, the score is minus the held-out error over its baseline."""
        if self._config.env.id:
            return super().evaluate(state, seeds)
        share = 1.0
        if self.shards(state):
            found = self.errors(state, self.split(state)[1])
            share = found["model_error"] / max(found["model_baseline"], 1e-30)
        return RolloutResult(np.array([-share]), np.zeros(1, int), [{}], [], {})

    def random_agent(self) -> PolicyBundle:
        settings, from_rest = self.warm_up, self._config.env.hardware
        policy = RandomPolicy(self.policy.actions, settings.persistence, settings.reach, from_rest)
        return PolicyBundle(policy, {}, self.context.preprocessor)

    def fixed_agent(self, state: ModelBasedState) -> PolicyBundle:
        return replace(self.agent(state), policy=self.policy.without_adaptation())

    def players(self, state: ModelBasedState) -> list[PolicyBundle]:
        return [self.random_agent(), self.fixed_agent(state), self.agent(state)]

    def buffers(self, state: ModelBasedState) -> list[ReplayBuffer]:
        return [ReplayBuffer(self.context.store, names) for names in state["shards"]]

    def stored(
        self, state: ModelBasedState, iteration: int, shards: list[list[Shard]]
    ) -> ModelBasedState:
        """Add episodes to the replay buffers. `shards` has a list for each situation."""
        names = [
            buffer.extended(f"played-{iteration:06d}-{at:03d}", added).names
            for at, (buffer, added) in enumerate(zip(self.buffers(state), shards, strict=True))
        ]
        return {**state, "shards": names}

    def split(self, state: ModelBasedState) -> tuple[Transitions, Transitions]:
        """Return the transitions to train on and those held out, ordered by situation."""
        parts = [
            transitions.split(Sampler(buffer).all_transitions(situation), self._config.fit.held_out)
            for situation, buffer in enumerate(self.buffers(state))
        ]
        training, held_out = map(transitions.joined, zip(*parts, strict=True))
        return training, held_out

    def _unseen(self, state: ModelBasedState) -> list[Transitions]:
        """Return, for each situation, the logged steps that have no next observation."""
        buffers = enumerate(self.buffers(state) if self.logged else ())
        return [Sampler(buffer).all_transitions(at, unseen=True) for at, buffer in buffers]

    def rescaled(
        self, state: ModelBasedState, data: Transitions, first: bool
    ) -> tuple[ModelBasedState, StepLog]:
        """Take the scales from the data. What the weights have learned is carried over."""
        unseen, weights, warnings = self._unseen(state), state["weights"], {}
        scales = scales_of(self.model, data, *unseen)
        if self.logged and "support" not in state:
            found = support_of(self.model, scales, transitions.joined([data, *unseen]))
            state = {**state, "support": found}
        if not first:
            weights = self.model.rescaled(weights, state["scales"], scales)
        elif angles := undeclared_angles(self.model, data):
            warnings["angles"] = (
                f"Features {angles} look like angles that wrap. If so, set model.angles."
            )
        notes = [
            f"Feature {at} is an angle in the logs, so the model reads its sine and cosine."
            for at in self.model.angles
            if first and self.logged and self._config.model.angles is None
        ]
        log = StepLog({}, notes=tuple(notes), warnings=warnings)
        fitted = fitted_to(scales, cast(Any, {**state["moments"], "weights": weights}))
        weights, moments = fitted["weights"], _moments(fitted)
        return {**state, "scales": scales, "weights": weights, "moments": moments}, log

    def fitted(
        self,
        state: ModelBasedState,
        data: Transitions,
        random: np.random.Generator,
        resamples: Array | None = None,
    ) -> tuple[ModelBasedState, StepLog]:
        """Fit the model. `random` stays as it is, also where jobs run in this process."""
        settings = self._config.fit
        job = model_fitting.FitJob(
            state["weights"],
            {**state["moments"], "weights": self._fitted_part(state["weights"])},
            settings.learning_rate * np.linspace(1, 0.1, settings.steps),
            settings.batch_size,
            copy.deepcopy(random),
            resamples,
            transitions.joined(self._unseen(state)) if self.logged else None,
            settings.beta,
        )
        dataset = Dataset(self.model, state["scales"], data)
        [(trained, terms)] = self.context.accelerated.map(model_fitting.fit, dataset, [job])
        weights = cast(DynamicsWeights, {**state["weights"], **trained["weights"]})
        return {**state, "weights": weights, "moments": _moments(trained)}, StepLog(terms)

    def errors(self, state: ModelBasedState, data: Transitions) -> dict[str, float]:
        dataset = Dataset(self.model, state["scales"], data)
        return self.context.engine.map(model_fitting.errors, dataset, [state["weights"]])[0]

    def _fitted_part(self, weights: DynamicsWeights) -> Fitted:
        return {name: weights[name] for name in self.FITTED}


def _moments(state: TrainState[Fitted]) -> AdamState[Fitted]:
    return {"count": state["count"], "mu": state["mu"], "nu": state["nu"]}
