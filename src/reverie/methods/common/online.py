"""Learning from a replay buffer while collecting: the iteration of `dreamer`, `sac` and `tdmpc`.

Its jobs run side by side, each on what the last iteration left. None waits for another, and the
result is still exact. Hardware collects all the time, and the iteration takes what it has played.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, ClassVar, NotRequired, TypedDict

import numpy as np

from reverie import engines
from reverie.agents.policy import AnyPolicy, PolicyBundle
from reverie.agents.random_policy import RandomPolicy
from reverie.core import seeds
from reverie.core.arrays import Columns, Tree
from reverie.core.seeds import Purpose
from reverie.data import logged
from reverie.data.replay_buffer import ReplayBuffer
from reverie.data.replay_memory import ReplayMemory
from reverie.data.sampler import Sampler
from reverie.methods.common.config import SMOOTH
from reverie.methods.common.learner import Learner, Metrics
from reverie.methods.common.method import Demand, Method, RunContext, StepLog
from reverie.methods.common.online_config import OnlineConfig
from reverie.nets.optimiser import with_average
from reverie.rollouts import segments
from reverie.rollouts.metrics import info_metrics
from reverie.rollouts.segments import CollectorState, Copies, Segment
from reverie.runtime.limits import require_memory
from reverie.storage import episodes

_WARM_UP_SHARE = 0.7  # the most of a budget of steps


class OnlineState(TypedDict):
    learner: Any  # the `Learner`'s state
    replay: list[str]
    collectors: list[CollectorState] | None
    first_observations: Columns
    average: NotRequired[dict[str, Tree]]  # of the bundles' `parameters` and `model`


class OnlineMethod(Method[OnlineState]):
    RANDOM_WARM_UP: ClassVar[bool] = True  # Otherwise the untrained agent plays it.
    copies: Copies | None = None

    def __init__(
        self, config: OnlineConfig, context: RunContext, learner: Learner[Any], purpose: Purpose
    ) -> None:
        self._config, self.context, self.learner, self._purpose = config, context, learner, purpose
        replay = config.replay
        require_memory(1e6 * replay.megabytes, "The replay buffer", "Lower replay.megabytes.")
        self.memory = ReplayMemory(replay.capacity, 1e6 * replay.megabytes)
        self._logged = logged.for_replay(context.logs, context.preprocessor)

    def init(self) -> OnlineState:
        learner = self.learner.init()
        return OnlineState(learner=learner, replay=[], collectors=None, first_observations={})

    def agent(self, state: OnlineState) -> PolicyBundle:
        latest = self.learner.agent(state["learner"])
        return replace(latest, **state["average"]) if "average" in state else latest

    def exploring(self, policy: AnyPolicy) -> AnyPolicy:
        """Return the agent's policy as it collects."""
        return policy.with_determinism(False)

    def per_update(self, iteration: int) -> float:
        return self._config.collect.per_update

    def step(self, state: OnlineState, iteration: int) -> tuple[OnlineState, StepLog]:
        config, context, learner = self._config, self.context, self.learner
        if iteration > 1:
            self._logged = []  # The replay buffer has them.
        collecting, *streams = seeds.stream(config.seed, self._purpose, iteration).spawn(3)
        buffer, learned = ReplayBuffer(context.store, state["replay"]), state["learner"]
        sampler, runner = Sampler(buffer, config.replay.recency, self.memory), context.runner
        n_steps = self._n_steps(iteration if state["replay"] else 1)

        def collectors(explorer: PolicyBundle) -> list[Callable[[], Segment]]:
            sizes = config.collect.envs, n_steps
            return runner.segment_jobs(
                explorer, *sizes, state["collectors"], collecting, copies=self.copies
            )

        metrics: Metrics = {}
        if buffer.names and context.accelerated is context.engine and not runner.actor:
            jobs = collectors(self._explorer(state, iteration))
            updates = learner.jobs(learned, sampler, streams)
            results: list[Any] = engines.run_all(context.engine, jobs + updates, len(jobs))
            learned, metrics = learner.with_results(learned, results[len(jobs) :])
            runner.note(collected := results[: len(jobs)])
        else:
            if buffer.names:
                learned, metrics = learner.learn(learned, sampler, streams, context.accelerated)
            # Hardware has played on meanwhile, and takes the newest weights.
            acting: OnlineState = {**state, "learner": learned} if runner.actor else state
            collected = runner.collect_segments(collectors(self._explorer(acting, iteration)))
        state, log = self._with_segments({**state, "learner": learned}, collected, iteration)
        if self.RANDOM_WARM_UP and iteration == 1:  # The agent takes over in mid-episode.
            carry = self._explorer(state, iteration + 1).initial_carry
            state["collectors"] = [
                {**collector, "carry": carry(collector["seeds"])}
                for collector in state["collectors"] or ()
            ]
        return self._averaged(state, iteration), log.joined(StepLog(metrics))

    def players(self, state: OnlineState) -> list[PolicyBundle]:
        return [self._random_agent(), self._exploring_agent(state), self.agent(state)]

    def _explorer(self, state: OnlineState, iteration: int) -> PolicyBundle:
        # Unlike the replay buffer, the first observations cannot be lost.
        is_random = self.RANDOM_WARM_UP and not state["first_observations"]
        if self._config.env.hardware:  # which no untrained agent drives
            is_random = iteration < self.first_useful_iteration()
        return self._random_agent() if is_random else self._exploring_agent(state)

    def _random_agent(self) -> PolicyBundle:
        preprocessor, smooth = self.context.preprocessor, self._config.env.hardware
        policy = RandomPolicy(preprocessor.actions.layout, SMOOTH * smooth, from_rest=smooth)
        return PolicyBundle(policy, {}, preprocessor)

    def _exploring_agent(self, state: OnlineState) -> PolicyBundle:
        bundle = self.learner.agent(state["learner"])
        return replace(bundle, policy=self.exploring(bundle.policy), model=None)

    def _averaged(self, state: OnlineState, iteration: int) -> OnlineState:
        bundle = self.learner.agent(state["learner"])
        new = {"parameters": bundle.parameters, "model": bundle.model}
        return with_average(state, new, self._config.averaging, iteration)

    def stage(self, iteration: int) -> str:
        return "warm-up" if iteration < self.first_useful_iteration() else self._config.method

    def first_useful_iteration(self) -> int:
        return 2

    def shards(self, state: OnlineState) -> list[str]:
        return state["replay"]

    def first_observations(self, state: OnlineState) -> Columns:
        return state["first_observations"]

    def without(self, state: OnlineState, lost: Collection[str], iteration: int) -> OnlineState:
        """New episodes begin, and so do the stored ones after each gap. With none, it warms up."""
        store, kept, after_gap = self.context.store, list[str](), False
        for name in state["replay"]:
            if name not in lost and after_gap:
                buffer = ReplayBuffer(store, [])
                prefix = f"mended-{iteration:06d}-{len(kept):06d}"
                kept += buffer.extended(prefix, [segments.begun_anew(store.read(name))]).names
            elif name not in lost:
                kept.append(name)
            after_gap = name in lost
        return {**state, "replay": kept, "collectors": None}

    def demand(self, iteration: int) -> Demand:
        envs = self._config.collect.envs
        share = _WARM_UP_SHARE if iteration == 1 else 1
        return Demand(0, self._n_steps(iteration) * envs, envs, share)

    def _n_steps(self, iteration: int) -> int:
        """Return the decisions that an iteration collects in each copy."""
        collect = self._config.collect
        total = self.per_update(iteration) * self._config.updates
        if iteration == 1:
            total = collect.warm_up - sum(map(len, map(episodes.action_rows, self._logged)))
        return max(round(total / collect.envs), 1)

    def _with_segments(
        self, state: OnlineState, collected: list[Segment], iteration: int
    ) -> tuple[OnlineState, StepLog]:
        shard = segments.with_streams(collected)
        new = [*self._logged, shard] if iteration == 1 else [shard]
        buffer = ReplayBuffer(self.context.store, state["replay"])
        buffer = self.memory.follow(buffer.extended(f"replay-{iteration:06d}", new))
        learned, starts = state["learner"], state["first_observations"]
        image = self.context.preprocessor.observations.image_shape
        for added in new:
            learned = self.learner.measure(learned, added)
            starts = episodes.with_starts(starts, added, image)
        returns = np.concatenate([segment.result.returns for segment in collected])
        metrics = {"score": float(returns.mean()), "episodes": len(returns)} if len(returns) else {}
        metrics |= info_metrics("train", *(segment.result for segment in collected))
        metrics["real_reward"] = float(shard["reward"][episodes.action_rows(shard)].mean())
        exact = all(segment.exact for segment in collected)
        warnings = {} if exact else {"replay": segments.NOT_EXACT}
        if len(buffer.names) < len(new):
            warnings["logs"] = (
                f"The replay buffer holds {len(self.memory):,} rows, and not all of the logs. To "
                "use them all, raise replay.capacity or replay.megabytes."
            )
        changed = OnlineState(
            learner=learned,
            replay=buffer.names,
            collectors=[segment.state for segment in collected],
            first_observations=starts,
        )
        log = StepLog(metrics, sum(segment.steps for segment in collected), warnings=warnings)
        return {**state, **changed}, log
