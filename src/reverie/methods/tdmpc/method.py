"""`tdmpc`: `sac`, with a model of the dynamics in which it plans a few decisions ahead.

The actor seeds the plans, and the critics value the states in which they end. That is the scheme of
TD-MPC (Hansen et al., 2022) and LOOP (Sikchi et al., 2021), with a model of the observations.
"""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from reverie.agents.policy import PolicyBundle
from reverie.core import seeds
from reverie.core.seeds import Purpose
from reverie.data import transitions
from reverie.data.transitions import Transitions
from reverie.methods.common.method import RunContext, StepLog
from reverie.methods.common.online import Job
from reverie.methods.planning import design as planning_design
from reverie.methods.planning.dynamics import last_steps, model_fitting
from reverie.methods.planning.dynamics import networks as dynamics
from reverie.methods.planning.dynamics.model_fitting import Dataset, FitJob, Fitted
from reverie.methods.planning.dynamics.networks import DynamicsScales, DynamicsWeights
from reverie.methods.planning.dynamics.scales import first_scales, with_reward_scale
from reverie.methods.planning.policy import PlanningParameters
from reverie.methods.sac.method import SAC, SACState
from reverie.methods.tdmpc.config import TDMPCConfig
from reverie.nets.normalisation import RunningMeanStd, no_statistics, scale_of, updated
from reverie.nets.optimiser import TrainState, new_train_state
from reverie.storage.episodes import Shard

_SLOWING = 10_000  # steps of the model, after which its rate falls as their inverse square root


class TDMPCState(SACState):
    model: TrainState[Fitted]
    model_statistics: dict[str, RunningMeanStd]


class TDMPC(SAC[TDMPCState]):
    DIVERGED = model_fitting.DIVERGED
    config: TDMPCConfig

    def __init__(self, config: TDMPCConfig, context: RunContext) -> None:
        super().__init__(config, context)
        self.policy = planning_design.design(
            config.model, config.acting, context.preprocessor, has_behaviour=True
        )
        self.model = self.policy.model

    def init(self) -> TDMPCState:
        weights = self.model.init(seeds.stream(self.config.seed, Purpose.WEIGHTS, index=1))
        sizes = {"inputs": self.model.inputs, "change": self.model.state}
        return {
            **super().init(),
            "model": new_train_state(_fitted(weights)),
            "model_statistics": {name: no_statistics(size) for name, size in sizes.items()},
        }

    def latest(self, state: TDMPCState) -> PolicyBundle:
        parameters = PlanningParameters(
            weights=_whole(state["model"]["weights"]),
            scales=self._scales(state),
            situation=np.array(0, np.int32),
            behaviour=self.behaviour(state),
        )
        return PolicyBundle(self.policy, parameters, self.context.preprocessor)

    def explorer(self, state: TDMPCState) -> PolicyBundle:
        bundle = super().explorer(state)
        if not self.has_played(state):
            return bundle
        return replace(bundle, policy=self.policy.without_adaptation().with_determinism(False))

    def updates(
        self, state: TDMPCState, first: np.random.Generator, second: np.random.Generator
    ) -> list[Job]:
        settings = self.config.fit
        count = settings.steps * settings.batch_size
        drawn = self.memory.sample_transitions(count, second, self.config.replay.recency)
        table = Transitions(
            obs=drawn["obs"],
            action=drawn["action"],
            next_obs=drawn["next_obs"],
            reward=drawn["reward"],
            has_reward=np.ones(count, np.float32),
            terminated=1 - drawn["discount"],
            situation=np.zeros(count, np.int32),
        )
        rate = settings.learning_rate / np.sqrt(1 + state["model"]["count"] / _SLOWING)
        orders = np.array([second.permutation(count) for _ in range(self.model.members)])
        job = FitJob(
            state["model"], np.full(settings.steps, rate), settings.batch_size, second, orders
        )
        dataset = Dataset(self.model, self._scales(state), table)
        fit = functools.partial(model_fitting.fit, dataset, job)
        if self.config.data:
            weights = _whole(state["model"]["weights"])
            fit = functools.partial(last_steps.fit, *last_steps.apart(dataset, weights, job))
        return [*super().updates(state, first, second), fit]

    def learned(self, state: TDMPCState, results: list[Any]) -> tuple[TDMPCState, StepLog]:
        (state, log), (model, terms) = super().learned(state, results), results[1]
        return {**state, "model": model}, log.joined(StepLog(terms))

    def measured(self, state: TDMPCState, shard: Shard) -> TDMPCState:
        """The model's weights follow its scales, so what it has learned is carried over."""
        table, before = transitions.of_shards([shard]), state["model_statistics"]
        rows = {
            "inputs": self.model.features(table["obs"], table["action"]),
            "change": self.model.change(table["obs"], table["next_obs"]),
        }
        found = {key: updated(before[key], np.asarray(rows[key])) for key in rows}
        after: TDMPCState = {**super().measured(state, shard), "model_statistics": found}
        model, scales = state["model"], self._scales(after)
        if model["count"]:
            weights = self.model.rescaled(_whole(model["weights"]), self._scales(state), scales)
            model = {**model, "weights": _fitted(weights)}
        return {**after, "model": dynamics.fitted_to(scales, model)}

    def _scales(self, state: TDMPCState) -> DynamicsScales:
        scales: DynamicsScales = {
            **first_scales(self.model),
            "inputs": scale_of(state["model_statistics"]["inputs"]),
            "change": scale_of(state["model_statistics"]["change"]),
        }
        return with_reward_scale(scales, state["statistics"]["rewards"])


def _fitted(weights: DynamicsWeights) -> Fitted:
    return {"members": weights["members"], "reward_head": weights["reward_head"]}


def _whole(fitted: Fitted) -> DynamicsWeights:
    return DynamicsWeights(
        members=fitted["members"],
        reward_head=fitted["reward_head"],
        embeddings=np.zeros((1, 0), np.float32),
    )
