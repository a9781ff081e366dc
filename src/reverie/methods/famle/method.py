"""FAMLE (Kaushik, Anne and Mouret, 2020): collect in every situation, then meta-train by Reptile.

The rest of the method happens in deployment, in `agents.planning.adaptation`.
"""

import itertools

import numpy as np
from gymnasium.spaces import Box

from reverie import seeds
from reverie.envs import faults
from reverie.envs.faults import Change, Situation
from reverie.errors import InputError
from reverie.learning.model_fitting import Dataset
from reverie.limits import require_memory
from reverie.methods.common.method import RunContext, StepLog
from reverie.methods.common.model_based import ModelBasedMethod, ModelBasedState
from reverie.methods.common.rounds import Position, position
from reverie.methods.famle import reptile
from reverie.methods.famle.config import FAMLEConfig
from reverie.methods.famle.reptile import ReptileJob
from reverie.seeds import Purpose
from reverie.settings import at

_LONGEST_STAY = 300  # steps in each situation that the report shows


class FAMLE(ModelBasedMethod):
    FITTED = ("reward_head",)

    def __init__(self, config: FAMLEConfig, context: RunContext) -> None:
        self.config, preprocessor = config, context.preprocessor
        if config.data:
            self.situations = [Situation(name=name) for name in context.logs]
        else:
            self.situations = list(config.situations) or _motor_faults(preprocessor.actions.space)
        for situation in self.situations:
            faults.check(situation, preprocessor.observations.space, preprocessor.actions.space)
        names = [one.name or f"situation {at}" for at, one in enumerate(self.situations)]
        if len(set(names)) < len(names):
            raise InputError(f"Situations need names of their own, and these are {names}.")
        super().__init__(config, context, names, embedding=config.model.embedding)

        episodes = sum(
            at(config.collect.episodes, turn) for turn in range(min(config.rounds, 10_000))
        )
        length = min(context.step_limit, config.collect.cap or context.step_limit)
        count = float(len(names) * episodes * length * (not config.data))
        remedy = "Lower collect.episodes, or set collect.cap."
        require_memory(count * 32 * self.model.inputs, "The transitions", remedy)
        rows, remedy = config.meta.inner_steps * config.meta.batch_size, "Lower meta.inner_steps."
        require_memory(rows * (160.0 + 8 * self.model.inputs), "A meta-update", remedy)

    def _position(self, iteration: int) -> Position:
        stages = {"collect": (1,), "meta-training": self.config.meta.iterations}
        return position(stages, 1 if self.logged else self.config.rounds, iteration)

    def first_useful_iteration(self) -> int:
        return next(one for one in itertools.count(1) if self._position(one).stage != "collect")

    def stage(self, iteration: int) -> str:
        return str(self._position(iteration))

    def step(self, state: ModelBasedState, iteration: int) -> tuple[ModelBasedState, StepLog]:
        now, random = (
            self._position(iteration),
            seeds.stream(self.config.seed, Purpose.FAMLE, iteration),
        )
        if now.stage != "collect":
            return self._meta_train(state, now, random)
        if self.logged:
            state, log = self.stored(state, iteration, [[own] for own in self.logged]), StepLog({})
        else:
            state, log = self._collect(state, now, random)
        state, scaling = self.rescaled(state, self.split(state)[0], first=iteration == 1)
        return state, log.joined(scaling)

    def fault_schedule(self) -> tuple[list[Change], int]:
        """A few of its situations, between which the robot needs no reset."""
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
        episodes, planned = at(settings.episodes, now.round), now.round > 0
        which = np.repeat(np.arange(len(self.situations), dtype=np.int32), episodes)
        played = self.context.runner.collect_episodes(
            self.fixed_agent(state) if planned else self.random_agent(settings),
            seeds.for_training(random, len(which)),
            members={"situation": which} if planned else None,
            keywords=[self.situations[one].keywords for one in which.tolist()],
            cap=settings.cap,
            record=True,
            group=episodes,
        )
        each = len(played.shards) // len(self.situations)
        shards = [played.shards[at : at + each] for at in range(0, len(played.shards), each)]
        log = StepLog({"score": float(played.returns.mean())}, int(played.steps.sum()))
        return self.stored(state, now.iteration, shards), log

    def _meta_train(
        self, state: ModelBasedState, now: Position, random: np.random.Generator
    ) -> tuple[ModelBasedState, StepLog]:
        settings, (data, held_out) = self.config.meta, self.split(state)
        state, log = self.fitted(state, data, random)
        if settings.updates:
            through = now.done + np.arange(settings.updates) / settings.updates
            through = np.minimum(through / max(at(settings.iterations, now.round), 1), 1)
            fading = 1 - (1 - settings.final_share) * through
            job = ReptileJob(
                state["weights"], settings, random, fading, now.iteration * settings.updates
            )
            dataset = Dataset(self.model, state["scales"], data)
            [(weights, terms)] = self.context.accelerated.map(reptile.meta_train, dataset, [job])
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
