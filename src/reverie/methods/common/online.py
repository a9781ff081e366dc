"""Learning from a replay buffer while collecting: the iteration of `dreamer`, `sac` and `tdmpc`.

Its jobs run side by side, each on what the last iteration left. None waits for another, and the
result is still exact. Hardware collects all the time, and the iteration takes what it has played.
"""

import itertools
import math
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, ClassVar, NotRequired

import numpy as np

from reverie.agents.policy import AnyPolicy, PolicyBundle
from reverie.agents.random_policy import RandomPolicy
from reverie.core import seeds
from reverie.core.arrays import Columns, Tree
from reverie.core.errors import InputError
from reverie.core.seeds import Purpose
from reverie.data import logged
from reverie.data.replay_buffer import ReplayBuffer
from reverie.data.replay_memory import ReplayMemory
from reverie.data.sampler import Sampler
from reverie.methods.common import fading, goals, start
from reverie.methods.common.config import SMOOTH
from reverie.methods.common.exploration import Explored, Explorer
from reverie.methods.common.fading import Fading
from reverie.methods.common.learner import Learner, Metrics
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


class OnlineState(Explored):
    learner: Any  # the `Learner`'s state
    replay: list[str]
    collectors: list[CollectorState] | None
    first_observations: Columns
    fading: NotRequired[Fading]  # while it imitates
    average: NotRequired[dict[str, Tree]]  # of the bundles' `parameters` and `model`


class OnlineMethod(Method[OnlineState]):
    RANDOM_WARM_UP: ClassVar[bool] = True  # Otherwise the untrained agent plays it.
    copies: Copies | None = None

    def __init__(
        self,
        config: OnlineConfig,
        context: RunContext,
        learner: Learner[Any],
        purpose: Purpose,
        hindsight: float = 0,
    ) -> None:
        """`hindsight` is the share of transitions that get another goal, if there are goals."""
        self._config, self.context, self.learner, self._purpose = config, context, learner, purpose
        replay = config.replay
        require_memory(1e6 * replay.megabytes, "The replay buffer", "Lower replay.megabytes.")
        self._hindsight = goals.hindsight_for(context, hindsight)
        derived = self._hindsight.columns if self._hindsight else None
        self.memory = ReplayMemory(replay.capacity, 1e6 * replay.megabytes, derived)
        self._shown = logged.for_replay(context.logs, context.preprocessor)
        usable = (
            not (learner.NEEDS_REWARDS and np.isnan(one["reward"]).any()) for one in self._shown
        )
        self._logged = list(itertools.compress(self._shown, usable))
        settings, is_shown = config.demonstrations, bool(context.logs or config.start.agent)
        task = context.preprocessor, context.step_limit
        self._exploration = Explorer(*task, config.collect.novelty, is_shown)
        self._imitates = is_shown and settings.fade > 0
        # The iterations after the first that only learn.
        self._pretraining = is_shown * math.ceil(settings.pretraining / config.updates)
        if self._shown and not (self._logged or self._imitates):
            raise InputError(
                "The logs have no rewards, so they can only be imitated. Raise demonstrations.fade."
            )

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
            self._logged = self._shown = []  # The replay buffer has them.
        collecting, *streams = seeds.stream(config.seed, self._purpose, iteration).spawn(3)
        begun = StepLog({})
        if iteration == 1:
            state, begun = self._demonstrated(state, streams[0])
            if state["replay"]:
                return state, begun
        buffer, learned = ReplayBuffer(context.store, state["replay"]), state["learner"]
        # A teacher's warm-up keeps its share only while it is imitated.
        share = config.demonstrations.share if config.data or "fading" in state else None
        runner = context.runner
        if "fading" in state:
            pretrained = (iteration - 2) / max(self._pretraining, 1) - 1
            is_pretraining = iteration <= 1 + self._pretraining
            learned = learner.faded(
                learned, pretrained if is_pretraining else state["fading"]["share"]
            )
            if state["fading"]["share"] == 1:
                del (state := state.copy())["fading"]
        learned = learner.with_bonus(learned, self._exploration.strength(state))
        sampler = Sampler(buffer, config.replay.recency, self.memory, share)
        if self._hindsight and self.memory.follow(buffer).names:
            sampler = replace(sampler, hindsight=goals.relabelling(self._hindsight, self.memory)[0])
        if buffer.names and iteration <= 1 + self._pretraining:
            learned, terms = learner.learn(learned, sampler, streams, context.accelerated)
            return self._averaged({**state, "learner": learned}, iteration), StepLog(terms)
        n_steps = self._n_steps(iteration if state["replay"] else 1)

        def collectors(explorer: PolicyBundle) -> list[Callable[[], Segment]]:
            sizes = config.collect.envs, n_steps
            return runner.segment_jobs(
                explorer, *sizes, state["collectors"], collecting, copies=self.copies
            )

        metrics: Metrics = {}
        if buffer.names and not runner.actor:
            jobs = collectors(self._explorer(state, iteration))
            updates = learner.jobs(learned, sampler, streams)
            collected, results = runner.collect_beside(jobs, context.accelerated, updates)
            learned, metrics = learner.with_results(learned, results)
        else:
            if buffer.names:
                learned, metrics = learner.learn(learned, sampler, streams, context.accelerated)
            # Hardware has played on meanwhile, and takes the newest weights.
            acting: OnlineState = {**state, "learner": learned}
            collected = runner.collect_segments(collectors(self._explorer(acting, iteration)))
        state, log = self._with_segments({**state, "learner": learned}, collected, iteration)
        if self.RANDOM_WARM_UP and iteration == 1:  # The agent takes over in mid-episode.
            carry = self._explorer(state, iteration + 1).initial_carry
            state["collectors"] = [
                {**collector, "carry": carry(collector["seeds"])}
                for collector in state["collectors"] or ()
            ]
        return self._averaged(state, iteration), begun.joined(log).joined(StepLog(metrics))

    def _demonstrated(
        self, state: OnlineState, random: np.random.Generator
    ) -> tuple[OnlineState, StepLog]:
        """Let any teacher play, and imitate. Store what was shown, if that is all the warm-up."""
        config, context, taught, log = self._config, self.context, list[Shard](), StepLog({})
        returns = fading.returns_in(context.logs)
        if config.start.agent:
            played, log = start.teach(context, config.start, config.collect.warm_up, random)
            taught = [logged.as_logs(episodes.concatenated(played.shards))]
            returns = played.returns
        if self._imitates:
            places = self._hindsight.places if self._hindsight else None
            shown = start.shown_in(context, *(taught or self._shown), goals=places)
            learned, terms = self.learner.imitating(
                state["learner"], shown, random, context.accelerated
            )
            state, log = {**state, "learner": learned}, log.joined(StepLog(terms))
            state["fading"] = fading.begun(returns)
        if taught or (self._pretraining and self._unlogged() <= 0):
            state, stored = self._stored(state, [*self._logged, *taught], 1)
            log = log.joined(stored)
        return state, log

    def _unlogged(self) -> int:
        """The decisions of the warm-up that the logs leave to be played."""
        return self._config.collect.warm_up - sum(map(len, map(episodes.action_rows, self._logged)))

    def players(self, state: OnlineState) -> list[PolicyBundle]:
        return [self._random_agent(), self._exploring_agent(state), self.agent(state)]

    def _explorer(self, state: OnlineState, iteration: int) -> PolicyBundle:
        # Unlike the replay buffer, the first observations cannot be lost.
        is_random = self.RANDOM_WARM_UP and not state["first_observations"]
        if self._config.env.hardware:  # which no untrained agent drives
            is_random = iteration < self.first_useful_iteration()
        is_random &= not (self._imitates and self.RANDOM_WARM_UP)  # its clone plays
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
        if 1 < iteration <= 1 + self._pretraining:
            return "pretraining"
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
        if 1 < iteration <= 1 + self._pretraining:
            return Demand()
        envs = self._config.collect.envs
        share = _WARM_UP_SHARE if iteration == 1 else 1
        return Demand(0, self._n_steps(iteration) * envs, envs, share)

    def _n_steps(self, iteration: int) -> int:
        """Return the decisions that an iteration collects in each copy."""
        collect = self._config.collect
        total = self.per_update(iteration) * self._config.updates
        if iteration == 1:
            total = collect.warm_up if self._config.start.agent else self._unlogged()
        return max(round(total / collect.envs), 1)

    def _with_segments(
        self, state: OnlineState, collected: list[Segment], iteration: int
    ) -> tuple[OnlineState, StepLog]:
        shard = segments.with_streams(collected)
        new = [*self._logged, shard] if iteration == 1 else [shard]
        state, stored = self._stored(state, new, iteration)
        returns = np.concatenate([segment.result.returns for segment in collected])
        metrics = {"score": float(returns.mean()), "episodes": len(returns)} if len(returns) else {}
        metrics |= info_metrics("train", *(segment.result for segment in collected))
        metrics["real_reward"] = float(shard["reward"][episodes.action_rows(shard)].mean())
        if "fading" in state:
            pace = self._config.updates / self._config.demonstrations.fade
            state["fading"] = fading.advanced(state["fading"], returns, pace)
            metrics["imitation"] = 1 - state["fading"]["share"]
        warnings = {} if all(one.exact for one in collected) else {"replay": segments.NOT_EXACT}
        log = StepLog(metrics, sum(segment.steps for segment in collected), warnings=warnings)
        return {**state, "collectors": [segment.state for segment in collected]}, stored.joined(log)

    def _stored(
        self, state: OnlineState, new: list[Shard], iteration: int
    ) -> tuple[OnlineState, StepLog]:
        """The state with these shards in its replay buffer."""
        buffer = ReplayBuffer(self.context.store, state["replay"])
        buffer = self.memory.follow(buffer.extended(f"replay-{iteration:06d}", new))
        learned, starts, warnings = state["learner"], state["first_observations"], {}
        image = self.context.preprocessor.observations.image_shape
        if hindsight := self._hindsight:
            relabelling, warnings["hindsight"] = goals.relabelling(hindsight, self.memory)
        log = StepLog({}, warnings=warnings)
        for added in new:
            measured = hindsight.measured(added, relabelling) if hindsight else added
            learned = self.learner.measure(learned, measured)
            state, explored = self._exploration.advanced(state, added)
            log = log.joined(explored)
            starts = episodes.with_starts(starts, added, image)
        if len(buffer.names) < len(new):
            text = (
                f"The replay buffer holds {len(self.memory):,} rows, and not all of the logs. To "
                "use them all, raise replay.capacity or replay.megabytes."
            )
            log = log.joined(StepLog({}, warnings={"logs": text}))
        state = {**state, "learner": learned, "first_observations": starts}
        return {**state, "replay": buffer.names}, log
