"""`ppo`, whose iteration is an update, and `pbt`, whose iteration is a generation of learners."""

import functools
from dataclasses import replace
from typing import NamedTuple, TypedDict

import jax
import numpy as np

from reverie import seeds
from reverie.agents.policy import Brain
from reverie.arrays import Array, Tree
from reverie.engines.inline import InlineEngine
from reverie.envs import examination
from reverie.envs.batch import seats_of
from reverie.envs.recipe import Recipe
from reverie.errors import InputError
from reverie.limits import require_memory
from reverie.methods import evolving
from reverie.methods.method import Method, Report, Workshop
from reverie.methods.ppo import diary
from reverie.methods.ppo.config import PBTConfig, PPOConfig
from reverie.methods.ppo.learner import Learner, State
from reverie.rollouts.arena import Arena
from reverie.rollouts.player import Played


class _Learning(Method):
    def __init__(self, config: PPOConfig, workshop: Workshop) -> None:
        self.workshop, self.seed = workshop, config.seed
        self.learner = Learner.design(config, workshop.interface)
        recipe = workshop.arena.recipe
        stages = [
            replace(recipe, kwargs={**recipe.kwargs, **one.kwargs})
            for one in config.curriculum.stages
        ]
        for traits in workshop.engine.map(examination.traits, None, stages):
            if seats_of(traits) > workshop.interface.seats:
                raise InputError("A stage of the curriculum has more agents than env.kwargs gives.")
            workshop.interface.fitted_to("a stage of the curriculum", traits)

    def review(self, state: Tree, real: Played) -> tuple[Tree, Report]:
        return state, diary.of_episodes(real, "check")


class PPO(_Learning):
    def start(self) -> State:
        return self.learner.start(seeds.stream(self.seed, "weights"))

    def step(self, state: State, iteration: int) -> tuple[State, Report]:
        random, workshop = seeds.stream(self.seed, "update", iteration), self.workshop
        return self.learner.update(
            state, iteration - 1, random, workshop.arena, workshop.accelerated, {}
        )

    def stage(self, iteration: int) -> str:
        return "ppo"

    def agent(self, state: State) -> Brain:
        return self.learner.brain(state)


class Member(TypedDict):
    id: int
    state: State
    factors: dict[str, float]  # of the settings that the population tunes


class _Generation(NamedTuple):
    learner: Learner
    recipe: Recipe
    job_size: int
    updates: range
    held_out: Array


class PBT(_Learning):
    """Its state is the members, in order of merit: those that go on unchanged come first."""

    def __init__(self, config: PBTConfig, workshop: Workshop) -> None:
        super().__init__(config, workshop)
        self.settings = config.population

    def start(self) -> Tree:
        sample = self.learner.start(seeds.stream(self.seed, "weights"))["students"]
        size = sum(np.asarray(leaf).nbytes for leaf in jax.tree.leaves(sample))
        remedy = "Lower population.size or the network's size."
        require_memory(4.0 * size * self.settings.size, "The population", remedy)
        members = [
            Member(
                id=number,
                state=self.learner.start(seeds.stream(self.seed, "weights", index=number)),
                factors=dict.fromkeys(self.settings.tuned, 1.0),
            )
            for number in range(self.settings.size)
        ]
        return {"members": members}

    def step(self, state: Tree, iteration: int) -> tuple[Tree, Report]:
        settings, arena = self.settings, self.workshop.arena
        random = seeds.stream(self.seed, "generation", iteration)
        updates = range((iteration - 1) * settings.updates, iteration * settings.updates)
        held_out = seeds.for_fitness(random, settings.episodes)
        generation = _Generation(self.learner, arena.recipe, arena.job_size, updates, held_out)
        jobs = zip(state["members"], random.spawn(settings.size), strict=True)
        members, reports, trials = zip(
            *self.workshop.engine.map(_live, generation, jobs), strict=True
        )

        fitness = np.array([trial.returns.mean() for trial in trials])
        order = np.argsort(-fitness, kind="stable")
        kept = order[: max(round(settings.parent_share * settings.size), 1)]
        parents = [members[kept[at % len(kept)]] for at in range(settings.size - len(kept))]
        children = [
            self._child(parent, iteration * settings.size + number, random)
            for number, parent in enumerate(parents)
        ]
        rates = [self.learner.rates(updates[0], member["factors"]) for member in members]
        ranking = evolving.generation_report(
            fitness,
            settings.noise,
            float(np.mean([trial.steps for trial in trials])),
            id=np.array([member["id"] for member in members]),
            rank=np.argsort(order) + 1,
            **{name: np.array([getattr(own, name) for own in rates]) for name in settings.tuned},
        )
        births = [
            {"id": child["id"], "parent": parent["id"]}
            for child, parent in zip(children, parents, strict=True)
        ]
        steps = sum(report.env_steps for report in reports)
        steps += sum(int(trial.steps.sum()) for trial in trials)
        report = reports[order[0]].joined(ranking).joined(Report({}, tables={"lineage": births}))
        following = [members[at] for at in kept] + children
        return {"members": following}, report._replace(env_steps=steps)

    def _child(self, parent: Member, number: int, random: np.random.Generator) -> Member:
        def shaken(weights: Array) -> Array:
            return weights + np.float32(random.normal(0, self.settings.noise, weights.shape))

        students = [
            own
            | {
                "learner": own["learner"]
                | {"weights": jax.tree.map(shaken, own["learner"]["weights"])}
            }
            for own in parent["state"]["students"]
        ]
        factors = {
            name: factor * self.settings.factor ** int(random.choice([-1, 1]))
            for name, factor in sorted(parent["factors"].items())
        }
        return Member(id=number, state={**parent["state"], "students": students}, factors=factors)

    def stage(self, iteration: int) -> str:
        return "pbt"

    def agent(self, state: Tree) -> Brain:
        return self.learner.brain(state["members"][0]["state"])


def _live(
    generation: _Generation, job: tuple[Member, np.random.Generator]
) -> tuple[Member, Report, Played]:
    """A job: one member's updates, and then its held-out episodes."""
    (member, random), learner, engine = job, generation.learner, InlineEngine()
    arena, state, reports = (
        Arena(engine, generation.recipe, generation.job_size),
        member["state"],
        [],
    )
    for done in generation.updates:
        state, report = learner.update(state, done, random, arena, engine, member["factors"])
        reports.append(report)
    trial = arena.play(learner.brain(state), generation.held_out)
    return {**member, "state": state}, functools.reduce(Report.joined, reports), trial
