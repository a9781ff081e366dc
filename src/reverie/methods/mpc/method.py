"""Model-predictive control after PETS (Chua et al., 2018): play an episode, refit, and again."""

import math
from collections.abc import Collection
from typing import cast

import numpy as np

from reverie.agents.policy import PolicyBundle
from reverie.core import seeds
from reverie.core.arrays import Array
from reverie.core.seeds import Purpose
from reverie.data import transitions
from reverie.data.sampler import Sampler
from reverie.methods.common import fading, start
from reverie.methods.common.method import Demand, RunContext, StepLog
from reverie.methods.mpc.config import MPCConfig
from reverie.methods.planning.method import ModelBasedMethod, ModelBasedState
from reverie.methods.planning.policy import PlanningParameters, PlanningPolicy
from reverie.methods.sac import prior
from reverie.methods.sac.networks import new_actor
from reverie.methods.sac.policy import Guide
from reverie.rollouts.metrics import info_metrics
from reverie.rollouts.spec import RolloutResult
from reverie.storage.episodes import Shard

_GUIDE_HIDDEN = 64, 64
_REACH = 0.02, 2  # how far plans may be from a teacher's, at first and at last
_PACE = 0.05  # the share of the imitation that fades in an episode
_EPISODE_SHARE = 0.25  # the most of a budget of steps, so that the model is fitted a few times


class MPC(ModelBasedMethod):
    FITTED = "members", "reward_head"

    def __init__(self, config: MPCConfig, context: RunContext) -> None:
        self.config, self.warm_up = config, config.collect
        super().__init__(config, context)

    def init(self) -> ModelBasedState:
        state = super().init()
        if earlier := self._earlier():
            state["weights"], state["scales"] = earlier["weights"], earlier["scales"]
            if "guide" in earlier:
                state["guide"] = earlier["guide"]
        return state

    def stage(self, iteration: int) -> str:
        first = "warm-up" if self.config.start.agent else "random"
        return "fitting" if self.logged else first if iteration == 1 else "planning"

    def demand(self, iteration: int) -> Demand:
        if self.logged:
            return Demand()
        if not self.config.env.hardware:
            return Demand(episodes=1, share=_EPISODE_SHARE)
        if iteration > 1:
            return Demand(0, self.config.collect.per_fit, 1)
        return Demand(0, math.ceil(self.config.collect.steps / self.config.action_repeat), 2, 0.5)

    def without(
        self, state: ModelBasedState, lost: Collection[str], iteration: int
    ) -> ModelBasedState:
        if self.logged:
            return self.stored({**state, "shards": [[]]}, iteration, [self.logged])
        return {**state, "shards": [[name for name in self.shards(state) if name not in lost]]}

    def step(self, state: ModelBasedState, iteration: int) -> tuple[ModelBasedState, StepLog]:
        random, first = seeds.stream(self.config.seed, Purpose.MPC, iteration), iteration == 1
        if self.logged:
            state = self.stored(state, iteration, [self.logged]) if first else state
            (data, held_out), log = self.split(state), StepLog({})
            typical = data
        else:
            played, steps = self._play(state, iteration, random)
            shards = [shard for episode in played for shard in episode.shards]
            returns = np.concatenate([episode.returns for episode in played])
            metrics = {"score": float(returns.mean())} if len(returns) else {}
            metrics |= info_metrics("train", *played)
            metrics |= {} if first else self.errors(state, transitions.of_shards(shards))
            log = StepLog(metrics, steps)
            if self.config.start.agent and len(returns):
                state = self._guided(state, shards, returns, first)
                shards = [{key: rows[key] for key in rows if key != "meant"} for rows in shards]
            state = self.stored(state, iteration, [shards])
            [buffer] = self.buffers(state)
            data = Sampler(buffer).all_transitions()
            rows = [shard["lengths"] for shard in buffer.shards("lengths")]
            typical = transitions.by_episode(data, np.hstack(rows) - 1)

        state, scaling = self.rescaled(state, typical, first and not self.config.start.agent)
        state, fitting = self.fitted(state, data, random, self._resamples(len(data["obs"])))
        if self.logged:
            log = StepLog(self.errors(state, held_out))
        return state, fitting.joined(scaling).joined(log)

    def _guided(
        self, state: ModelBasedState, shards: list[Shard], returns: Array, first: bool
    ) -> ModelBasedState:
        """Clone the teacher. Plans may stray further from it as imitation fades."""
        if first and not self._earlier():
            random, layout = seeds.stream(self.config.seed, Purpose.TEACHER), self.policy.actions
            actor = new_actor(random, self.model.state, _GUIDE_HIDDEN, layout.size)
            shown = start.shown_in(self.context, *shards)
            clone, _ = prior.cloned(layout, actor, shown, random, self.context.accelerated)
            state = {**state, "guide": cast(Guide, clone)}
        if "guide" not in state:
            return state
        faded = fading.begun(returns) if first else fading.advanced(state["fading"], returns, _PACE)
        reach = np.array(_REACH[0] * (_REACH[1] / _REACH[0]) ** faded["share"], np.float32)
        return {**state, "guide": {**state["guide"], "reach": reach}, "fading": faded}

    def _earlier(self) -> PlanningParameters | None:
        earlier = start.earlier(self.config.start, self.policy.kind, self.context.preprocessor)
        fits = earlier and cast(PlanningPolicy, earlier.policy).model == self.model
        return earlier.parameters if earlier and fits else None

    def _play(
        self, state: ModelBasedState, iteration: int, random: np.random.Generator
    ) -> tuple[list[RolloutResult], int]:
        """Play an episode. Hardware gives a segment, and plays on while the model is fitted."""
        if iteration == 1 and self.config.start.agent:
            decisions = math.ceil(self.config.collect.steps / self.config.action_repeat)
            taught, log = start.teach(self.context, self.config.start, decisions, random)
            return [taught], log.env_steps
        agent = self.random_agent() if iteration == 1 else self.fixed_agent(state)
        if (runner := self.context.runner).actor:
            decisions = self.demand(iteration).decisions
            jobs = runner.segment_jobs(agent, 1, decisions, None, random.spawn(1)[0])
            [segment] = runner.collect_segments(jobs)
            return [segment.result], segment.steps
        played = self._warm_up(random) if iteration == 1 else [self._episode(agent, random)]
        return played, sum(int(episode.steps.sum()) for episode in played)

    def _warm_up(self, random: np.random.Generator) -> list[RolloutResult]:
        bundle, played, steps = self.random_agent(), list[RolloutResult](), 0
        runner, repeat = self.context.runner, self.config.action_repeat
        while steps < self.config.collect.steps and (not played or runner.left >= repeat):
            played.append(self._episode(bundle, random))
            steps += int(played[-1].steps.sum())
        return played

    def _episode(self, bundle: PolicyBundle, random: np.random.Generator) -> RolloutResult:
        return self.context.runner.collect_episodes(
            bundle, seeds.for_training(random, 1), record=True
        )

    def _resamples(self, count: int) -> Array:
        """Draw a bootstrap for each member, which stays much the same as the data grow."""
        streams = (
            seeds.stream(self.config.seed, Purpose.BOOTSTRAP, index=member)
            for member in range(self.model.members)
        )
        copies = (random.poisson(1, count) + (np.arange(count) == 0) for random in streams)
        rows = [np.repeat(np.arange(count), each) for each in copies]
        return np.array([drawn[np.arange(count) * len(drawn) // count] for drawn in rows])
