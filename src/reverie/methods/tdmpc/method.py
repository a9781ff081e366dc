"""`tdmpc`: `sac`, with a model of the dynamics in which it plans a few decisions ahead.

The actor seeds the plans, and the critics value the states in which they end. That is the scheme of
TD-MPC (Hansen et al., 2022) and LOOP (Sikchi et al., 2021), with a model of the observations.
"""

import functools
from typing import Any, NotRequired, TypedDict, cast

import numpy as np

from reverie.agents.policy import AnyPolicy, PolicyBundle
from reverie.core import seeds
from reverie.core.seeds import Purpose
from reverie.data import transitions
from reverie.data.demonstrations import Demonstrations
from reverie.data.sampler import Sampler
from reverie.data.transitions import Transitions
from reverie.engines import Engine
from reverie.methods.common import start
from reverie.methods.common.exploration import Strength
from reverie.methods.common.learner import Job, Learner, Metrics, Streams
from reverie.methods.common.method import RunContext, StepLog
from reverie.methods.common.online import OnlineMethod, OnlineState
from reverie.methods.planning.design import design
from reverie.methods.planning.dynamics import model_fitting
from reverie.methods.planning.dynamics.model_fitting import Dataset, FitJob, Fitted
from reverie.methods.planning.dynamics.networks import DynamicsScales, DynamicsWeights, fitted_to
from reverie.methods.planning.dynamics.scales import first_scales, with_reward_scale
from reverie.methods.planning.policy import PlanningParameters, PlanningPolicy
from reverie.methods.sac.method import SACLearner, SACState
from reverie.methods.tdmpc import comparison
from reverie.methods.tdmpc.config import TDMPCConfig
from reverie.nets.normalisation import (
    RunningMeanStd,
    no_statistics,
    scale_of,
    statistics_behind,
    updated,
)
from reverie.nets.optimiser import TrainState, new_train_state
from reverie.rollouts import segments
from reverie.rollouts.segments import Copies, Segment
from reverie.spaces.preprocessor import Preprocessor
from reverie.storage.episodes import Shard

_SLOWING = 10_000  # steps of the model, after which its rate falls as their inverse square root
_INHERITED = 10_000  # transitions, for which an earlier model's scales count


class TDMPCState(TypedDict):
    sac: SACState
    model: TrainState[Fitted]
    model_statistics: dict[str, RunningMeanStd]
    comparison: NotRequired[comparison.Comparison]


class TDMPC(OnlineMethod):
    DIVERGED = model_fitting.DIVERGED

    def __init__(self, config: TDMPCConfig, context: RunContext) -> None:
        learner = TDMPCLearner(config, context.preprocessor, context.step_limit)
        super().__init__(config, context, learner, Purpose.OFF_POLICY, config.hindsight)
        self._explorer_policy = learner.policy.without_adaptation().with_determinism(False)
        may_differ = not (config.constraint.function or config.planner.kind == "policy")
        if config.compare_actor and may_differ and config.collect.envs >= len(comparison.ROLES):
            self.copies = Copies((), {"role": comparison.ROLES})

    def exploring(self, policy: AnyPolicy) -> AnyPolicy:
        return self._explorer_policy

    def _with_segments(
        self, state: OnlineState, collected: list[Segment], iteration: int
    ) -> tuple[OnlineState, StepLog]:
        state, log = super()._with_segments(state, collected, iteration)
        shard, learned = segments.with_streams(collected), state["learner"]
        if not (self.copies and shard["stream"].any()):
            return state, log
        compared = comparison.blank()
        if iteration > 1:  # The warm-up is played by neither.
            compared = comparison.advanced(learned.get("comparison", compared), shard)
        for name, returns in zip(("actor", "planner"), comparison.returns(compared), strict=True):
            log.metrics.update({f"{name}_score": float(returns.mean())} if len(returns) else {})
        log.metrics["plans"] = int(_plans(compared))
        return {**state, "learner": {**learned, "comparison": compared}}, log


class TDMPCLearner(Learner[TDMPCState]):
    def __init__(self, config: TDMPCConfig, preprocessor: Preprocessor, step_limit: int) -> None:
        self.config, self.sac = config, SACLearner(config, preprocessor, step_limit)
        self.policy = design(config.model, config.acting, preprocessor, has_behaviour=True)
        self.model = self.policy.model

    def init(self) -> TDMPCState:
        weights = self.model.init(seeds.stream(self.config.seed, Purpose.WEIGHTS, index=1))
        sizes = {"inputs": self.model.inputs, "change": self.model.state}
        statistics = {name: no_statistics(size) for name, size in sizes.items()}
        earlier = start.earlier(self.config.start, self.policy.kind, self.sac.preprocessor)
        theirs = earlier.parameters if earlier else {}
        if earlier and cast(PlanningPolicy, earlier.policy).model == self.model:
            weights = theirs["weights"]
            statistics = {
                name: statistics_behind(theirs["scales"][name], _INHERITED) for name in sizes
            }
        return TDMPCState(
            sac=self.sac.first_state(theirs.get("behaviour")),
            model=new_train_state(_fitted(weights)),
            model_statistics=statistics,
        )

    def imitating(
        self, state: TDMPCState, shown: Demonstrations, random: np.random.Generator, engine: Engine
    ) -> tuple[TDMPCState, Metrics]:
        """An earlier agent's actor is cloned further, as its plans were better than that."""
        sac, terms = self.sac.cloned(state["sac"], shown, random, engine)
        return {**state, "sac": sac}, terms

    def faded(self, state: TDMPCState, share: float) -> TDMPCState:
        return {**state, "sac": self.sac.faded(state["sac"], share)}

    def with_bonus(self, state: TDMPCState, strength: Strength | None) -> TDMPCState:
        return {**state, "sac": self.sac.with_bonus(state["sac"], strength)}

    def measure(self, state: TDMPCState, shard: Shard) -> TDMPCState:
        table, before = transitions.of_shards([shard]), state["model_statistics"]
        rows = {
            "inputs": self.model.features(table["obs"], table["action"]),
            "change": self.model.change(table["obs"], table["next_obs"]),
        }
        after: TDMPCState = {
            **state,
            "sac": self.sac.measure(state["sac"], shard),
            "model_statistics": {key: updated(before[key], np.asarray(rows[key])) for key in rows},
        }
        model, scales = state["model"], self._scales(after)
        if model["count"]:
            weights = self.model.rescaled(_whole(model["weights"]), self._scales(state), scales)
            model = {**model, "weights": _fitted(weights)}
        return {**after, "model": fitted_to(scales, model)}

    def jobs(self, state: TDMPCState, sampler: Sampler, streams: Streams) -> list[Job]:
        """One job trains the actor and the critics, and another fits the model."""
        settings, random = self.config.fit, streams[1]
        count = settings.steps * settings.batch_size
        drawn = sampler.transitions(count, random)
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
        orders = np.array([random.permutation(count) for _ in range(self.model.members)])
        rates = np.full(settings.steps, rate)
        weights = _whole(state["model"]["weights"])
        job = FitJob(
            weights, state["model"], rates, settings.batch_size, random, orders, beta=settings.beta
        )
        dataset = Dataset(self.model, self._scales(state), table)
        if self.config.data:
            dataset, job = model_fitting.last_steps_apart(dataset, job)
        fit = functools.partial(model_fitting.fit, dataset, job)
        lead = comparison.lead(state["comparison"]) if "comparison" in state else 1
        imitation = float(np.clip(lead or 0, 0, 1))
        return [*self.sac.jobs(state["sac"], sampler, streams, imitation), fit]

    def with_results(self, state: TDMPCState, results: list[Any]) -> tuple[TDMPCState, Metrics]:
        sac, metrics = self.sac.with_results(state["sac"], results[:1])
        model, terms = results[1]
        return {**state, "sac": sac, "model": model}, metrics | terms

    def agent(self, state: TDMPCState) -> PolicyBundle:
        parameters = PlanningParameters(
            weights=_whole(state["model"]["weights"]),
            scales=self._scales(state),
            situation=np.array(0, np.int32),
            behaviour=self.sac.behaviour(state["sac"]),
        )
        if "comparison" in state:
            parameters["trust"] = np.array(_plans(state["comparison"]), np.float32)
        return PolicyBundle(self.policy, parameters, self.sac.preprocessor)

    def _scales(self, state: TDMPCState) -> DynamicsScales:
        scales: DynamicsScales = {
            **first_scales(self.model),
            "inputs": scale_of(state["model_statistics"]["inputs"]),
            "change": scale_of(state["model_statistics"]["change"]),
        }
        return with_reward_scale(scales, state["sac"]["statistics"]["rewards"])


def _plans(compared: comparison.Comparison) -> bool:
    """The actor has to be ahead by more than chance."""
    return (comparison.lead(compared) or 0) > -1


def _fitted(weights: DynamicsWeights) -> Fitted:
    return {"members": weights["members"], "reward_head": weights["reward_head"]}


def _whole(fitted: Fitted) -> DynamicsWeights:
    return DynamicsWeights(
        members=fitted["members"],
        reward_head=fitted["reward_head"],
        embeddings=np.zeros((1, 0), np.float32),
    )
