"""What `mpc` and `famle` share: the agent's design, its transitions, and the verdict on logs."""

import math
from dataclasses import replace
from typing import Any, TypedDict

import numpy as np

from reverie import seeds
from reverie.agents import tuning
from reverie.agents.planning import PlanningPolicy
from reverie.agents.policy import Brain
from reverie.agents.wandering import Wandering
from reverie.arrays import Array, Tree
from reverie.envs import robot_logs
from reverie.envs.spaces import angles_in
from reverie.errors import InputError
from reverie.methods.method import Method, Report, Workshop
from reverie.methods.planning import fitting, transitions
from reverie.methods.planning.config import PlanningConfig, RandomSettings
from reverie.methods.planning.transitions import Table
from reverie.nets.descent import new_learner
from reverie.nets.dynamics import Dynamics
from reverie.rollouts.player import Played
from reverie.storage.episodes import Shard


class State(TypedDict):
    weights: Tree
    moments: Tree  # the rest of Adam's learner
    scales: Tree
    shards: list[list[str]]  # by situation


class Planner(Method):
    FITTED: tuple[str, ...]  # the weights that Adam trains

    def __init__(
        self, config: PlanningConfig, workshop: Workshop, names: list[str], **kind: Any
    ) -> None:
        self.workshop, self._config = workshop, config
        seen, actions = workshop.interface.observations, workshop.interface.actions
        if seen.channels:
            raise InputError(
                f"{config.method} needs observations that are numbers, and these are {seen}. For "
                "images, use dream or world-model."
            )
        angles = angles_in(seen.space)
        if config.model.angles is not None:
            turn = 360.0 if config.model.degrees else math.tau
            angles = {at: angles.get(at, (-turn / 2, turn)) for at in config.model.angles}
        if max(angles, default=0) >= seen.vector_size:
            raise InputError(f"model.angles must be places from 0 to {seen.vector_size - 1}.")
        self.model = Dynamics(
            seen.vector_size,
            actions.layout.size,
            config.model.hidden,
            config.model.judge,
            config.model.activation,
            situations=len(names),
            angles=tuple(angles),
            lowest=tuple(low for low, _ in angles.values()),
            turns=tuple(turn for _, turn in angles.values()),
            **kind,
        )
        logs = robot_logs.read_all(config.data) if config.data else {}
        self.logged = [transitions.shard_of(*log, workshop.interface) for log in logs.items()]
        rewarded = not logs or any("reward" in shard for shard in self.logged)
        if not rewarded and config.env.id and not config.reward.function:
            raise InputError("The logs have no rewards, so to play it needs a reward.function.")
        policy = PlanningPolicy(
            self.model, actions.layout, actions.bounds, tuple(names), config.conduct, rewarded
        )
        self.policy = tuning.conducted(policy, config.conduct)

    def start(self) -> State:
        weights = self.model.new(seeds.stream(self._config.seed, "weights"))
        moments = new_learner({name: weights[name] for name in self.FITTED})
        del moments["weights"]
        return State(
            weights=weights,
            moments=moments,
            scales=transitions.first_scales(self.model),
            shards=[[] for _ in self.policy.situations],
        )

    def agent(self, state: State) -> Brain:
        parameters = {"weights": state["weights"], "scales": state["scales"]}
        return Brain(
            self.policy, parameters | {"situation": np.array(0, np.int32)}, self.workshop.interface
        )

    def shards(self, state: State) -> list[str]:
        return [name for names in state["shards"] for name in names]

    def trial(self, state: State, seeds: Array) -> Played:
        """With no environment, the score is minus the held-out error over its baseline."""
        if self._config.env.id:
            return super().trial(state, seeds)
        share = 1.0
        if self.shards(state):
            found = self.errors(state, self.tables(state)[1])
            share = found["model_error"] / max(found["model_baseline"], 1e-30)
        return Played(np.array([-share]), np.zeros(1, int), [{}], [], {})

    def wanderer(self, settings: RandomSettings) -> Brain:
        policy = Wandering(self.policy.actions, settings.persistence, settings.reach)
        return Brain(policy, {}, self.workshop.interface)

    def steady(self, state: State) -> Brain:
        """The agent, with adaptation off."""
        conduct = self.policy.conduct
        off = conduct.model_copy(update={"adapt": conduct.adapt.model_copy(update={"mode": "off"})})
        return replace(self.agent(state), policy=replace(self.policy, conduct=off))

    def stored(self, state: State, iteration: int, shards: list[list[Shard]]) -> State:
        """`shards` has a list for each situation."""
        names = [list(known) for known in state["shards"]]
        for situation, own in enumerate(shards):
            for index, shard in enumerate(own):
                names[situation].append(f"played-{iteration:06d}-{situation:03d}-{index:04d}")
                self.workshop.store.write(names[situation][-1], shard)
        return {**state, "shards": names}

    def tables(self, state: State) -> tuple[Table, Table]:
        """The transitions to train on and those held out, in the order of their situations."""
        parts = [
            transitions.split(table, self._config.fit.held_out)
            for situation, names in enumerate(state["shards"])
            for table in [self.table([self.workshop.store.read(name) for name in names], situation)]
        ]
        return transitions.joined([kept for kept, _ in parts]), transitions.joined(
            [held for _, held in parts]
        )

    def table(self, shards: list[Shard], situation: int = 0) -> Table:
        table = transitions.joined([transitions.of_shard(shard) for shard in shards])
        return table | {"situation": np.full(len(table["state"]), situation, np.int32)}

    def measured(self, state: State, table: Table, first: bool) -> tuple[State, Report]:
        """Take the scales from the table. What the weights have learned is carried over."""
        scales, weights = transitions.scales_of(self.model, table), state["weights"]
        notes: tuple[str, ...] = ()
        if not first:
            weights = self.model.rescaled(weights, state["scales"], scales)
        elif angles := transitions.undeclared_angles(self.model, table):
            notes = (f"Features {angles} look like angles that wrap. If so, set model.angles.",)
        return {**state, "scales": scales, "weights": weights}, Report({}, notes=notes)

    def fitted(
        self,
        state: State,
        table: Table,
        random: np.random.Generator,
        resamples: Array | None = None,
    ) -> tuple[State, Report]:
        own = {name: state["weights"][name] for name in self.FITTED}
        job = fitting.Fit(state["moments"] | {"weights": own}, self._config.fit, random, resamples)
        material = fitting.Material(self.model, state["scales"], table)
        [(moments, terms)] = self.workshop.accelerated.map(fitting.fit, material, [job])
        weights = state["weights"] | moments.pop("weights")
        return {**state, "weights": weights, "moments": moments}, Report(terms)

    def errors(self, state: State, table: Table) -> dict[str, float]:
        material = fitting.Material(self.model, state["scales"], table)
        return self.workshop.engine.map(fitting.errors, material, [state["weights"]])[0]
