"""Learning from a replay buffer while collecting: the iteration of `dreamer`, `sac` and `tdmpc`.

Its jobs run side by side, each on what the last iteration left. None waits for another, and the
result is still exact.
"""

from abc import abstractmethod
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, NotRequired, TypedDict, TypeVar, cast

import numpy as np

from reverie import engines
from reverie.agents.policy import PolicyBundle
from reverie.core import seeds
from reverie.core.arrays import Columns, Tree
from reverie.core.seeds import Purpose
from reverie.data import logged
from reverie.data.replay_buffer import ReplayBuffer
from reverie.data.replay_memory import ReplayMemory
from reverie.methods.common.method import Demand, Method, RunContext, StepLog
from reverie.methods.common.online_config import OnlineConfig
from reverie.nets.optimiser import with_average
from reverie.rollouts import segments
from reverie.rollouts.metrics import info_metrics
from reverie.rollouts.segments import CollectorState, Copies, Segment
from reverie.runtime.limits import require_memory
from reverie.storage import episodes
from reverie.storage.episodes import Shard

_WARM_UP_SHARE = 0.7  # the most of a budget of steps


class OnlineState(TypedDict):
    replay: list[str]
    collectors: list[CollectorState] | None
    first_observations: Columns
    average: NotRequired[dict[str, Tree]]  # of the bundles' `parameters` and `model`


S = TypeVar("S", bound=OnlineState)
Job = Callable[[], Any]


def nothing_collected() -> OnlineState:
    return OnlineState(replay=[], collectors=None, first_observations={})


class OnlineMethod(Method[S]):
    copies: Copies | None = None

    def __init__(self, config: OnlineConfig, context: RunContext, purpose: Purpose) -> None:
        self._config, self.context, self._purpose = config, context, purpose
        replay = config.replay
        require_memory(1e6 * replay.megabytes, "The replay buffer", "Lower replay.megabytes.")
        self.memory = ReplayMemory(replay.capacity, 1e6 * replay.megabytes)
        self._logged = logged.for_replay(context.logs, context.preprocessor)

    @abstractmethod
    def updates(
        self, state: S, first: np.random.Generator, second: np.random.Generator
    ) -> list[Job]:
        """The jobs that learn, given two random streams. They may sample from `memory`."""

    @abstractmethod
    def learned(self, state: S, results: list[Any]) -> tuple[S, StepLog]:
        """With what those jobs returned."""

    @abstractmethod
    def measured(self, state: S, shard: Shard) -> S:
        """With its statistics of the data brought up to date."""

    @abstractmethod
    def latest(self, state: S) -> PolicyBundle:
        """The agent with the weights as the last update left them."""

    def agent(self, state: S) -> PolicyBundle:
        latest = self.latest(state)
        return replace(latest, **state["average"]) if "average" in state else latest

    def explorer(self, state: S) -> PolicyBundle:
        bundle = self.latest(state)
        return replace(bundle, policy=bundle.policy.with_determinism(False), model=None)

    def per_update(self, iteration: int) -> float:
        return self._config.collect.per_update

    def step(self, state: S, iteration: int) -> tuple[S, StepLog]:
        config, context = self._config, self.context
        if iteration > 1:
            self._logged = []  # the replay buffer has them
        collecting, *learning = seeds.stream(config.seed, self._purpose, iteration).spawn(3)
        collectors = context.runner.segment_jobs(
            self.explorer(state),
            config.collect.envs,
            self._n_steps(iteration if state["replay"] else 1),
            state["collectors"],
            collecting,
            copies=self.copies,
        )
        self.memory.follow(ReplayBuffer(context.store, state["replay"]))
        updates = self.updates(state, *learning) if state["replay"] else []
        results: list[Any]
        if context.accelerated is context.engine:
            results = engines.run_all(context.engine, collectors + updates, len(collectors))
        else:
            results = engines.run_all(context.engine, collectors, len(collectors))
            results += engines.run_all(context.accelerated, updates)
        log = StepLog({})
        if updates:
            state, log = self.learned(state, results[len(collectors) :])
        state, collected = self._with_segments(state, results[: len(collectors)], iteration)
        return self._averaged(state, iteration), collected.joined(log)

    def _averaged(self, state: S, iteration: int) -> S:
        bundle = self.latest(state)
        new = {"parameters": bundle.parameters, "model": bundle.model}
        return with_average(state, new, self._config.averaging, iteration)

    def stage(self, iteration: int) -> str:
        return "warm-up" if iteration < self.first_useful_iteration() else self._config.method

    def first_useful_iteration(self) -> int:
        return 2

    def shards(self, state: S) -> list[str]:
        return state["replay"]

    def first_observations(self, state: S) -> Columns:
        return state["first_observations"]

    def has_played(self, state: S) -> bool:
        """It may have done so and lost its replay buffer."""
        return bool(state["first_observations"])

    def without(self, state: S, lost: Collection[str], iteration: int) -> S:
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
        return cast(S, {**state, "replay": kept, "collectors": None})

    def demand(self, iteration: int) -> Demand:
        envs = self._config.collect.envs
        share = _WARM_UP_SHARE if iteration == 1 else 1
        return Demand(0, self._n_steps(iteration) * envs, envs, share)

    def _n_steps(self, iteration: int) -> int:
        """The decisions that an iteration collects in each copy."""
        collect = self._config.collect
        total = self.per_update(iteration) * self._config.updates
        if iteration == 1:
            total = collect.warm_up - sum(len(episodes.action_rows(own)) for own in self._logged)
        return max(round(total / collect.envs), 1)

    def _with_segments(
        self, state: S, collected: list[Segment], iteration: int
    ) -> tuple[S, StepLog]:
        shard = segments.with_streams(collected)
        new = [*self._logged, shard] if iteration == 1 else [shard]
        buffer = ReplayBuffer(self.context.store, state["replay"])
        buffer = self.memory.follow(buffer.extended(f"replay-{iteration:06d}", new))
        starts, image = (
            state["first_observations"],
            self.context.preprocessor.observations.image_shape,
        )
        for own in new:
            state, starts = self.measured(state, own), episodes.with_starts(starts, own, image)
        returns = np.concatenate([own.result.returns for own in collected])
        self.context.runner.note(collected)
        metrics = {"score": float(returns.mean()), "episodes": len(returns)} if len(returns) else {}
        metrics |= info_metrics("train", *(own.result for own in collected))
        metrics["real_reward"] = float(shard["reward"][episodes.action_rows(shard)].mean())
        warnings = {} if all(own.exact for own in collected) else {"replay": segments.NOT_EXACT}
        if len(buffer.names) < len(new):
            warnings["logs"] = (
                f"The replay buffer holds {len(self.memory):,} rows, and not all of the logs. To "
                "use them all, raise replay.capacity or replay.megabytes."
            )
        changed = OnlineState(
            replay=buffer.names,
            collectors=[own.state for own in collected],
            first_observations=starts,
        )
        log = StepLog(metrics, sum(own.steps for own in collected), warnings=warnings)
        return cast(S, {**state, **changed}), log
