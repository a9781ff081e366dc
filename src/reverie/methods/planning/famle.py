"""FAMLE (Kaushik, Anne and Mouret, 2020): collect in every situation, then meta-train by Reptile.

The rest of the method happens in deployment, in `agents.adaptation`.
"""

from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box

from reverie import seeds
from reverie.envs import faults, robot_logs
from reverie.envs.faults import Situation
from reverie.errors import InputError
from reverie.limits import require_memory
from reverie.methods.method import Report, Workshop
from reverie.methods.planning import fitting
from reverie.methods.planning.config import FAMLEConfig
from reverie.methods.planning.planner import Planner, State
from reverie.settings import at


class Position(NamedTuple):
    round: int
    done: int  # meta-training iterations before this one in the round. -1 while collecting.


class FAMLE(Planner):
    FITTED = ("judge",)

    def __init__(self, config: FAMLEConfig, workshop: Workshop) -> None:
        self.config, interface = config, workshop.interface
        if config.data:
            self.situations = [
                Situation(name=path.stem) for path in robot_logs.files_in(config.data)
            ]
        else:
            self.situations = list(config.situations) or _motor_faults(interface.actions.space)
        for situation in self.situations:
            faults.check(situation, interface.observations.space, interface.actions.space)
        names = [one.name or f"situation {at}" for at, one in enumerate(self.situations)]
        if len(set(names)) < len(names):
            raise InputError(f"Situations need names of their own, and these are {names}.")
        super().__init__(config, workshop, names, embedding=config.model.embedding)
        episodes = sum(
            at(config.collect.episodes, turn) for turn in range(min(config.rounds, 10_000))
        )
        length = min(workshop.step_limit, config.collect.cap or workshop.step_limit)
        transitions = float(len(names) * episodes * length * (not config.data))
        remedy = "Lower collect.episodes, or set collect.cap."
        require_memory(transitions * 32 * self.model.inputs, "The transitions", remedy)
        rows, remedy = config.meta.inner_steps * config.meta.batch_size, "Lower meta.inner_steps."
        require_memory(rows * (160.0 + 8 * self.model.inputs), "A meta-update", remedy)

    def _position(self, iteration: int) -> Position:
        left, rounds = iteration - 1, 1 if self.logged else self.config.rounds
        for turn in range(rounds - 1):
            if left <= (length := at(self.config.meta.iterations, turn)):
                return Position(turn, left - 1)
            left -= length + 1
        return Position(rounds - 1, left - 1)

    def stage(self, iteration: int) -> str:
        now = self._position(iteration)
        return f"round {now.round + 1} {'collect' if now.done < 0 else 'meta-training'}"

    def step(self, state: State, iteration: int) -> tuple[State, Report]:
        now, random = self._position(iteration), seeds.stream(self.config.seed, "famle", iteration)
        if now.done >= 0:
            return self._meta_train(state, now, iteration, random)
        if self.logged:
            state, report = (
                self.stored(state, iteration, [[log] for log in self.logged]),
                Report({}),
            )
        else:
            state, report = self._collect(state, now, iteration, random)
        state, measuring = self.measured(state, self.tables(state)[0], first=iteration == 1)
        return state, report.joined(measuring)

    def _collect(
        self, state: State, now: Position, iteration: int, random: np.random.Generator
    ) -> tuple[State, Report]:
        settings = self.config.collect
        episodes, planned = at(settings.episodes, now.round), now.round > 0
        which = np.repeat(np.arange(len(self.situations), dtype=np.int32), episodes)
        played = self.workshop.arena.play(
            self.steady(state) if planned else self.wanderer(settings),
            seeds.for_training(random, len(which)),
            members={"situation": which} if planned else None,
            keywords=[self.situations[one].keywords for one in which.tolist()],
            cap=settings.cap,
            record=True,
            group=episodes,
        )
        each = len(played.shards) // len(self.situations)
        shards = [played.shards[at : at + each] for at in range(0, len(played.shards), each)]
        report = Report({"score": float(played.returns.mean())}, int(played.steps.sum()))
        return self.stored(state, iteration, shards), report

    def _meta_train(
        self, state: State, now: Position, iteration: int, random: np.random.Generator
    ) -> tuple[State, Report]:
        settings, (table, held_out) = self.config.meta, self.tables(state)
        state, report = self.fitted(state, table, random)
        if settings.updates:
            through = now.done + np.arange(settings.updates) / settings.updates
            through = np.minimum(through / max(at(settings.iterations, now.round), 1), 1)
            job = fitting.Reptile(
                {name: state["weights"][name] for name in ("members", "embeddings")},
                settings,
                random,
                1 - (1 - settings.final_share) * through,
                first=iteration * settings.updates,
            )
            material = fitting.Material(self.model, state["scales"], table)
            [(weights, terms)] = self.workshop.accelerated.map(fitting.reptile, material, [job])
            state, report = (
                {**state, "weights": state["weights"] | weights},
                report.joined(Report(terms)),
            )
        return state, report.joined(Report(self.errors(state, held_out)))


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
