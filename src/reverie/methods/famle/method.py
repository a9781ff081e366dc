"""FAMLE (Kaushik, Anne and Mouret, 2020): collect in every situation, then meta-train by Reptile.

The rest of the method happens in deployment, in `planning/adaptation.py`.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from gymnasium.spaces import Box

from reverie.agents.policy import PolicyBundle
from reverie.core import seeds
from reverie.core.arrays import Array, Columns
from reverie.core.errors import InputError
from reverie.core.seeds import Purpose
from reverie.core.settings import at
from reverie.envs import faults
from reverie.envs.faults import Change, Situation
from reverie.methods.common.method import Demand, RunContext, StepLog
from reverie.methods.common.rounds import Position, Rounds
from reverie.methods.famle import update
from reverie.methods.famle.behaviour import SituatedSAC, contexts
from reverie.methods.famle.config import FAMLEConfig
from reverie.methods.planning.dynamics.model_fitting import Dataset
from reverie.methods.planning.method import ModelBasedMethod, ModelBasedState
from reverie.nets.layers import new_orthogonal
from reverie.rollouts.metrics import info_metrics
from reverie.rollouts.spec import Members
from reverie.runtime.limits import require_memory

_LONGEST_STAY = 300  # steps in each situation that the report shows


class FAMLE(ModelBasedMethod):
    FITTED = ("reward_head",)

    def __init__(self, config: FAMLEConfig, context: RunContext) -> None:
        self.config, self.warm_up, preprocessor = config, config.collect, context.preprocessor
        if config.data:
            self.situations = [Situation(name=name) for name in context.logs]
        elif config.env.hardware:  # No fault is applied to it unasked.
            self.situations = list(config.situations) or [Situation(name="healthy")]
        else:
            self.situations = list(config.situations) or _motor_faults(preprocessor.actions.space)
        for situation in self.situations:
            faults.check(situation, preprocessor.observations.space, preprocessor.actions.space)
        names = [one.name or f"situation {at}" for at, one in enumerate(self.situations)]
        if len(set(names)) < len(names):
            raise InputError(f"Situations need names of their own, and these are {names}.")
        learns = config.behaviour.iterations > 0 and not config.data
        super().__init__(config, context, names, config.model.embedding, learns)
        self.sac = SituatedSAC(config, context, self.situations) if learns else None
        stages = {
            "behaviour": (config.behaviour.iterations * learns, 0),
            "collect": (1,),
            "joint training": (config.joint.iterations,),
            "meta-training": config.meta.iterations,
        }
        self.rounds = Rounds(stages, 1 if self.logged else config.rounds)

        turns = range(min(config.rounds, 10_000))
        episodes = sum(at(config.collect.episodes, turn) for turn in turns)
        length = min(context.step_limit, config.collect.cap or context.step_limit)
        count = float(len(names) * episodes * length * (not config.data))
        remedy = "Lower collect.episodes, or set collect.cap."
        require_memory(count * 32 * self.model.inputs, "The transitions", remedy)
        rows, remedy = config.meta.inner_steps * config.meta.batch_size, "Lower meta.inner_steps."
        require_memory(rows * (160.0 + 8 * self.model.inputs), "A meta-update", remedy)

    def init(self) -> ModelBasedState:
        state = super().init()
        if self.config.joint.iterations and not self.logged:
            state["weights"]["embeddings"] = self._embedded_faults()
        return {**state, "behaviour": self.sac.init()} if self.sac else state

    def _embedded_faults(self) -> Array:
        """Situations that share a fault start alike, and so share what is learned about it."""
        numbers = contexts(self.situations)
        random = seeds.stream(self.config.seed, Purpose.WEIGHTS, index=2)
        projection = new_orthogonal(random, numbers.shape[1], self.model.embedding, 1)
        return numbers @ projection["weights"]

    def agent(self, state: ModelBasedState) -> PolicyBundle:
        bundle = super().agent(state)
        learned = {"behaviour": self.sac.behaviour(state["behaviour"])} if self.sac else {}
        return replace(bundle, parameters=bundle.parameters | learned)

    def shards(self, state: ModelBasedState) -> list[str]:
        return super().shards(state) + (state["behaviour"]["replay"] if self.sac else [])

    def without(
        self, state: ModelBasedState, lost: Collection[str], iteration: int
    ) -> ModelBasedState | None:
        """Each situation that has been played needs some episodes."""
        if self.logged:
            blank: ModelBasedState = {**state, "shards": [[] for _ in self.logged]}
            return self.stored(blank, iteration, [[log] for log in self.logged])
        shards = [[name for name in names if name not in lost] for names in state["shards"]]
        if any(state["shards"]) and not all(shards):
            return None
        state = {**state, "shards": shards}
        if self.sac and state["behaviour"]["replay"]:
            state["behaviour"] = self.sac.without(state["behaviour"], lost, iteration)
        return state

    def demand(self, iteration: int) -> Demand:
        now = self.rounds.position(iteration)
        if self.sac and now.stage == "behaviour":
            decisions = self.sac.demand(iteration).decisions
            return Demand(0, decisions, decisions)
        if now.stage == "collect" and not self.logged:
            return Demand(len(self.situations) * at(self.config.collect.episodes, now.round))
        is_past = now.done >= at(self.config.meta.iterations, now.round)
        return Demand(endless=now.stage == "meta-training" and is_past)

    def first_observations(self, state: ModelBasedState) -> Columns:
        if self.sac:
            return self.sac.first_observations(state["behaviour"])
        return super().first_observations(state)

    def first_useful_iteration(self) -> int:
        return self.rounds.first_of("meta-training")

    def stage(self, iteration: int) -> str:
        return str(self.rounds.position(iteration))

    def step(self, state: ModelBasedState, iteration: int) -> tuple[ModelBasedState, StepLog]:
        now = self.rounds.position(iteration)
        random = seeds.stream(self.config.seed, Purpose.FAMLE, iteration)
        if self.sac and now.stage == "behaviour":
            learned, log = self.sac.step(state["behaviour"], iteration)
            if self.rounds.position(iteration + 1).stage != now.stage:
                learned = self.sac.without_replay(learned)
            return {**state, "behaviour": learned}, log
        if now.stage != "collect":
            return self._train(state, now, random)
        if self.logged:
            state, log = self.stored(state, iteration, [[log] for log in self.logged]), StepLog({})
        else:
            state, log = self._collect(state, now, random)
        state, scaling = self.rescaled(state, self.split(state)[0], first=now.round == 0)
        return state, log.joined(scaling)

    def fault_schedule(self) -> tuple[list[Change], int]:
        """Choose a few of its situations, between which the robot needs no reset."""
        situations = [] if self.logged else self.situations
        places = [at for at, one in enumerate(situations) if one.kwargs == situations[0].kwargs]
        if len(places) < 2:
            return [], 0
        # The belief follows the whole window, so it settles only once that has been replaced.
        stay = min(self.config.adapt.window * 3 // 2, _LONGEST_STAY)
        shown = dict.fromkeys([places[0], places[len(places) // 2 + (len(places) > 3)], places[1]])
        changes = [
            Change(
                **situations[at].model_dump(exclude={"name"}),
                name=self.policy.situations[at],
                step=turn * stay,
            )
            for turn, at in enumerate(shown)
        ]
        return changes, len(changes) * stay

    def _collect(
        self, state: ModelBasedState, now: Position, random: np.random.Generator
    ) -> tuple[ModelBasedState, StepLog]:
        settings = self.config.collect
        episodes = at(settings.episodes, now.round)
        which = np.repeat(np.arange(len(self.situations), dtype=np.int32), episodes)
        player, members = self._player(state, now, which, random)
        played = self.context.runner.collect_episodes(
            player,
            seeds.for_training(random, len(which)),
            members=members,
            keywords=[self.situations[one].keywords for one in which.tolist()],
            cap=settings.cap,
            record=True,
            group=episodes,
        )
        each = len(played.shards) // len(self.situations)
        shards = [played.shards[at : at + each] for at in range(0, len(played.shards), each)]
        metrics = {"score": float(played.returns.mean())} | info_metrics("train", played)
        log = StepLog(metrics, int(played.steps.sum()))
        return self.stored(state, now.iteration, shards), log

    def _player(
        self, state: ModelBasedState, now: Position, which: Array, random: np.random.Generator
    ) -> tuple[PolicyBundle, Members]:
        if now.round > 0:
            return self.fixed_agent(state), {"situation": which}
        if not self.sac:
            return self.random_agent(), None
        # The model must also tell what happens while the agent believes in the wrong situation.
        assumed = np.where(np.arange(len(which)) % 2, random.permutation(which), which)
        actor = self.sac.agent(state["behaviour"])
        actor = replace(actor, policy=actor.policy.with_determinism(False))
        return actor, {"context": self.sac.contexts[assumed]}

    def _train(
        self, state: ModelBasedState, now: Position, random: np.random.Generator
    ) -> tuple[ModelBasedState, StepLog]:
        """Fit the reward head, and then the rest: to all situations at once, or by Reptile."""
        (data, held_out), jointly = self.split(state), now.stage == "joint training"
        state, log = self.fitted(state, data, random)
        if jointly or self.config.meta.updates:
            train = update.train_jointly if jointly else update.meta_train
            job = update.StageJob(state["weights"], self.config, now, random)
            dataset = Dataset(self.model, state["scales"], data)
            [(weights, terms)] = self.context.accelerated.map(train, dataset, [job])
            state, log = {**state, "weights": weights}, log.joined(StepLog(terms))
        return state, log.joined(StepLog(self.errors(state, held_out)))


def _motor_faults(space: object) -> list[Situation]:
    if not isinstance(space, Box):
        raise InputError(
            f"Faults of the motors need a Box of actions, not {space}. Set situations."
        )
    motors = range(space.low.size)
    return [Situation(name="healthy")] + [
        Situation(
            name=f"motor {motor + 1} {fault}",
            gains=tuple(gain if other == motor else 1 for other in motors),
        )
        for fault, gain in (("dead", 0), ("reversed", -1))
        for motor in motors
    ]
