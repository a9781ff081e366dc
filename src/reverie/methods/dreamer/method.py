"""`dreamer`. An iteration runs three jobs side by side, each on what the last iteration left.

One collects with the agent, one trains the model on the replay buffer, and one trains the actor and
the critic in the model's imagination. None waits for another, and the result is still exact.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypedDict

import numpy as np

from reverie import engines, seeds
from reverie.agents.dreamer_policy import DreamerParameters
from reverie.agents.policy import PolicyBundle
from reverie.arrays import Array, Columns
from reverie.learning.replay_buffer import ReplayBuffer
from reverie.learning.replay_memory import ReplayMemory
from reverie.methods.common.method import Method, RunContext, StepLog
from reverie.methods.dreamer import build, statistics
from reverie.methods.dreamer.behaviour_update import (
    Behaviour,
    BehaviourJob,
    Dynamics,
    new_behaviour,
    train_behaviour,
)
from reverie.methods.dreamer.config import DreamerConfig
from reverie.methods.dreamer.model_update import ModelJob, Starts, train_model
from reverie.models.rssm_model import Networks, RSSMModelWeights
from reverie.nets.soap import SoapState, new_soap_state
from reverie.rollouts import segments
from reverie.rollouts.segments import CollectorState, Segment
from reverie.seeds import Purpose
from reverie.storage import episodes

_GROWTH, _GROWTH_WITH_PATCHES = 1.0, 0.02
_RECENT = 8  # episodes whose lengths foretell the closing evaluation's


class DreamerState(TypedDict):
    model: SoapState[Networks]
    behaviour: Behaviour
    starts: Starts | None
    statistics: statistics.Statistics
    replay: list[str]
    collectors: list[CollectorState] | None
    first_observations: Columns
    lengths: list[int]  # of the newest episodes, in steps


class Dreamer(Method[DreamerState]):
    def __init__(self, config: DreamerConfig, context: RunContext) -> None:
        self.config, self.context = config, context
        self.policy = build.design(config, context.preprocessor)
        self._memory = ReplayMemory(config.replay.capacity, 1e6 * config.replay.megabytes)

    def init(self) -> DreamerState:
        random = seeds.stream(self.config.seed, Purpose.WEIGHTS)
        return DreamerState(
            model=new_soap_state(self.policy.model.init(random)),
            behaviour=new_behaviour(self.policy, self.config.imagination, random),
            starts=None,
            statistics=statistics.blank(self.policy.model),
            replay=[],
            collectors=None,
            first_observations={},
            lengths=[],
        )

    def step(self, state: DreamerState, iteration: int) -> tuple[DreamerState, StepLog]:
        config, context = self.config, self.context
        collecting, *learning = seeds.stream(config.seed, Purpose.DREAMER, iteration).spawn(3)
        sampling = replace(
            self.agent(state), policy=self.policy.with_determinism(False), model=None
        )
        collectors = context.runner.segment_jobs(
            sampling,
            config.collect.envs,
            self._n_steps(iteration),
            state["collectors"],
            collecting,
        )
        updates = self.updates(state, *learning)
        results: list[Any]
        if context.accelerated is context.engine:
            results = engines.run_all(context.engine, collectors + updates, len(collectors))
        else:
            results = engines.run_all(context.engine, collectors, len(collectors))
            results += engines.run_all(context.accelerated, updates)

        state, log = self._with_segments(state, results[: len(collectors)], iteration)
        for model, starts, metrics in results[len(collectors) :][:1]:
            state, log = {**state, "model": model, "starts": starts}, log.joined(StepLog(metrics))
        for behaviour, metrics in results[len(collectors) + 1 :]:
            state, log = {**state, "behaviour": behaviour}, log.joined(StepLog(metrics))
        return state, log

    def stage(self, iteration: int) -> str:
        return "warm-up" if iteration < self.first_useful_iteration() else "dreamer"

    def first_useful_iteration(self) -> int:
        return 3

    def agent(self, state: DreamerState) -> PolicyBundle:
        networks, scales = state["model"]["weights"], statistics.scales(state["statistics"])
        parameters = DreamerParameters(
            scales=scales,
            encoder=networks["encoder"],
            rssm=networks["rssm"],
            actor=state["behaviour"]["train_state"]["weights"]["actor"],
        )
        model = RSSMModelWeights(networks=networks, scales=scales)
        return PolicyBundle(self.policy, parameters, self.context.preprocessor, model)

    def shards(self, state: DreamerState) -> list[str]:
        return state["replay"]

    def first_observations(self, state: DreamerState) -> Columns:
        return state["first_observations"]

    def steps_needed(self, state: DreamerState, iteration: int) -> int:
        config = self.config
        collected = self._n_steps(iteration) * config.collect.envs * config.action_repeat
        guess = (config.steps or 0) / 4 / config.eval.episodes  # while no episode has ended
        closing = min(1.25 * max(state["lengths"], default=guess), self.context.step_limit)
        return collected + int(config.eval.episodes * closing) if iteration > 1 else 1

    def _n_steps(self, iteration: int) -> int:
        """The decisions that an iteration collects in each copy."""
        collect, updates = self.config.collect, self.config.updates
        usual = _GROWTH_WITH_PATCHES if self.policy.model.patches else _GROWTH
        growth = usual if collect.growth is None else collect.growth
        each = collect.per_update + growth * ((iteration - 1) * updates / 1000) ** 1.5
        later = min(each, collect.most_per_update) * updates
        return max(round((collect.warm_up if iteration == 1 else later) / collect.envs), 1)

    def updates(
        self, state: DreamerState, for_model: np.random.Generator, for_dreams: np.random.Generator
    ) -> list[Callable[[], Any]]:
        """Those for which there are data: none, the model's, or that and the behaviour's."""
        if not state["replay"]:
            return []
        config, scales = self.config, statistics.scales(state["statistics"])
        weights = statistics.error_weights(state["statistics"], config.model.observation_nats)
        sequences, may_start = self._sample(state, for_model)
        job = ModelJob(state["model"], scales, weights, sequences, may_start, for_model)
        updates: list[Callable[[], Any]] = [
            functools.partial(train_model, self.policy.model, config, job)
        ]
        if starts := state["starts"]:
            networks = state["model"]["weights"]
            best = np.array(state["statistics"]["high"] / scales["reward_unit"], np.float32)
            dynamics = Dynamics(networks["rssm"], networks["outcome"], scales, best)
            dreams = BehaviourJob(state["behaviour"], dynamics, starts, for_dreams)
            updates.append(functools.partial(train_behaviour, self.policy, config, dreams))
        return updates

    def _sample(self, state: DreamerState, random: np.random.Generator) -> tuple[Columns, Array]:
        """An iteration's batches, and whether a dream may start at each of their rows.

        Each column of a batch goes on where it stopped in the batch before, until its sequence
        ends. They do so at different times.
        """
        config, settings = self.config, self.config.model
        size, context, length = (
            settings.batch_size,
            settings.context,
            config.updates * settings.window,
        )
        each = math.ceil(length / context) + 1
        self._memory.follow(ReplayBuffer(self.context.store, state["replay"]))
        sample = self._memory.sample_sequences(size * each, context, random, config.replay.recency)
        times = np.arange(length)[:, None]
        places = times + random.integers(context, size=size) + np.arange(size) * each * context
        columns = {key: own.reshape(-1, *own.shape[2:])[places] for key, own in sample.items()}
        columns["first"][0] = True

        # After a jump into mid-episode, the model does not yet know what is going on.
        since = np.minimum(places % context, times)
        begun = np.maximum.accumulate(np.where(columns["first"] & (since > 0), times, -1))
        may_start = (since >= config.imagination.burn_in) | (begun > times - since)
        may_start &= ~columns["terminated"] | columns["terminated"][may_start].all()

        shape = config.updates, settings.window, size
        columns = {key: own.reshape(*shape, *own.shape[2:]) for key, own in columns.items()}
        if "image" in columns:
            columns["image"] = np.array([b"".join(own.flat) for own in columns["image"]], object)
        return columns, may_start.reshape(shape)

    def _with_segments(
        self, state: DreamerState, collected: list[Segment], iteration: int
    ) -> tuple[DreamerState, StepLog]:
        shard = segments.with_streams(collected)
        buffer = ReplayBuffer(self.context.store, state["replay"])
        buffer = self._memory.follow(buffer.extended(f"replay-{iteration:06d}", [shard]))
        returns = np.concatenate([own.result.returns for own in collected])
        lengths = state["lengths"] + [int(n) for own in collected for n in own.result.steps]
        metrics = {"score": float(returns.mean()), "episodes": len(returns)} if len(returns) else {}
        metrics["real_reward"] = float(shard["reward"][episodes.action_rows(shard)].mean())
        warnings = {} if all(own.exact for own in collected) else {"replay": segments.NOT_EXACT}
        return {
            **state,
            "statistics": statistics.updated(state["statistics"], self.policy.model, shard),
            "replay": buffer.names,
            "collectors": [own.state for own in collected],
            "first_observations": episodes.with_starts(
                state["first_observations"], shard, self.policy.model.image
            ),
            "lengths": lengths[-_RECENT:],
        }, StepLog(metrics, sum(own.steps for own in collected), warnings=warnings)
