"""The method, in the paper's order: collect, train V, train M, evolve C. Then again."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypedDict

import jax
import numpy as np

from reverie import seeds
from reverie.agents.policy import Brain
from reverie.arrays import Array, Tree
from reverie.methods import evolving
from reverie.methods.method import Method, Report, Workshop
from reverie.methods.world_models import (
    blueprint,
    controller,
    curriculum,
    dream,
    footprint,
    learning,
    verdict,
)
from reverie.methods.world_models.config import DescentSettings, DreamConfig, WorldModelConfig
from reverie.methods.world_models.experience import Experience, Shelf
from reverie.methods.world_models.schedule import Position, position
from reverie.nets.descent import new_learner
from reverie.rollouts.player import Played
from reverie.search.strategies import Strategy
from reverie.settings import at
from reverie.storage.episodes import Shard

Random = np.random.Generator


class State(TypedDict):
    shelf: Shelf
    vision: Tree  # a learner, or None without images
    memory: Tree
    scales: Tree
    # The agent keeps the V and M that its controller knows until C has moved to the new ones.
    model: Tree
    acting: Tree
    evolution: controller.Evolution | None  # None when V or M has changed since it began
    curriculum: curriculum.Curriculum
    starts: Tree
    dream_steps: int


class WorldModels(Method):
    """C is evolved in the real environment."""

    def __init__(self, config: WorldModelConfig, workshop: Workshop) -> None:
        self.config, self.workshop = config, workshop
        self.policy = blueprint.design(config, workshop.interface)
        footprint.require_room(config, self.policy)
        size = sum(map(math.prod, self.policy.controller_shapes.values()))
        self.strategy = Strategy(config.controller, size)
        self.experience = Experience(config, workshop)
        self.step_limit = workshop.step_limit

    def start(self) -> State:
        blueprint.teacher(self.config.collect.policy)  # so that a wrong name fails now
        model = blueprint.first_model(self.config, self.policy, self.workshop.interface)
        return State(
            shelf=Shelf(recorded=[], newest=0, held_out=[], encoded=[]),
            vision=model["vision"] and new_learner(model["vision"]),
            memory=new_learner(model["memory"]),
            scales={key: model[key] for key in ("vector", "reward", "ends") if key in model},
            model=None,
            acting=blueprint.first_parameters(self.config, self.policy, model),
            evolution=None,
            curriculum=curriculum.begin(self.config.curriculum, self.step_limit),
            starts=None,
            dream_steps=0,
        )

    def step(self, state: State, iteration: int) -> tuple[State, Report]:
        now = self._position(iteration)
        work = {
            "collect": self._collect,
            "vision": self._train_vision,
            "memory": self._train_memory,
            "controller": self._evolve,
        }
        return work[now.stage](state, now, seeds.stream(self.config.seed, now.stage, iteration))

    def stage(self, iteration: int) -> str:
        now = self._position(iteration)
        return f"round {now.round + 1} {now.stage}"

    def agent(self, state: State) -> Brain:
        return Brain(self.policy, state["acting"], self.workshop.interface, state["model"])

    def shards(self, state: State) -> list[str]:
        shelf = state["shelf"]
        return shelf["recorded"] + shelf["held_out"] + shelf["encoded"]

    def review(self, state: State, real: Played) -> tuple[State, Report]:
        if evolution := state["evolution"]:
            search, best = evolving.after_check(
                self.strategy,
                evolution["search"],
                evolution["best"],
                float(real.returns.mean()),
                self.config.controller,
            )
            state = _following(state, {**evolution, "search": search, "best": best})
        return state, Report({})

    def _position(self, iteration: int) -> Position:
        return position(self.config, self.policy.vision is not None, iteration)

    def _collect(self, state: State, now: Position, random: Random) -> tuple[State, Report]:
        teacher = blueprint.teacher(None if now.round else self.config.collect.policy)
        shelf, report = self.experience.collect(
            state["shelf"], self.agent(state), teacher, now, random
        )
        return {**state, "shelf": shelf}, report

    def _train_vision(self, state: State, now: Position, random: Random) -> tuple[State, Report]:
        assert self.policy.vision is not None
        shelf, loss = state["shelf"], learning.VisionLoss(self.policy.vision, self.config.vision)

        def sample(count: int, random: Random) -> Shard:
            return self.workshop.store.sample_images(shelf["recorded"], count, random)

        vision, report = self._descend(
            learning.train_vision, loss, state["vision"], sample, now, random
        )
        return {
            **state,
            "vision": vision,
            "shelf": {**shelf, "encoded": []},
            "evolution": None,
        }, report

    def _train_memory(self, state: State, now: Position, random: Random) -> tuple[State, Report]:
        state, loss = (
            self._encoded(state, now),
            learning.MemoryLoss(self.policy.memory, self.config.memory),
        )

        def sample(count: int, random: Random) -> Shard:
            return self.workshop.store.sample_windows(
                state["shelf"]["encoded"], count, loss.settings.window, random
            )

        memory, report = self._descend(
            learning.train_memory, loss, state["memory"], sample, now, random
        )
        return {**state, "memory": memory, "evolution": None}, report

    def _descend(
        self,
        train: Callable[[Any, learning.Lesson], tuple[Tree, dict[str, float]]],
        loss: learning.VisionLoss | learning.MemoryLoss,
        learner: Tree,
        sample: Callable[[int, Random], Shard],
        now: Position,
        random: Random,
    ) -> tuple[Tree, Report]:
        """Each replica takes its own gradient steps from the same start, and they are averaged."""
        settings = loss.settings
        count, rates = settings.steps * settings.batch_size, _rates(settings, now)
        streams = [random, *random.spawn(settings.replicas - 1)]
        lessons = (learning.Lesson(learner, sample(count, own), rates, own) for own in streams)
        results = self.workshop.accelerated.map(train, loss, lessons)
        learner, terms = jax.tree.map(_average, *results)
        return learner, Report({name: float(value) for name, value in terms.items()})

    def _evolve(self, state: State, now: Position, random: Random) -> tuple[State, Report]:
        judged = Report({})
        if state["evolution"] is None:
            state, judged = self._adopt_model(state, now)
        evolution, settings = state["evolution"], self.config.controller
        assert evolution is not None
        candidates, episodes = controller.ask(self.strategy, evolution, settings, now.round, random)
        cap, dreamed = state["curriculum"]["cap"], state["dream_steps"]
        members = controller.weights(evolution, candidates)
        state, returns, spent = self._play(state, members, episodes, cap)
        evolution, fitness = controller.tell(
            self.strategy, evolution, candidates, episodes, returns, settings
        )
        report = evolving.generation_report(
            fitness,
            evolution["search"]["step_size"],
            (spent.env_steps + state["dream_steps"] - dreamed) / returns.size,
        )
        if self.config.curriculum.start:
            report.metrics["episode_cap"] = cap
        course = curriculum.after(
            state["curriculum"], float(returns.mean()), self.config.curriculum, self.step_limit
        )
        state = {**_following(state, evolution), "curriculum": course}
        return state, report.joined(spent).joined(judged)

    def _play(
        self, state: State, members: Tree, episodes: Array, cap: int
    ) -> tuple[State, Array, Report]:
        """Every member's return in every episode: (episodes, members)."""
        # A job holds many members on one seed, so that its episodes end at about the same time.
        played = self.workshop.arena.play(
            self.agent(state),
            np.repeat(episodes, len(members["controller"])),
            members={key: np.tile(rows, (len(episodes), 1, 1)) for key, rows in members.items()},
            patience=self.config.controller.patience,
            cap=cap,
        )
        return state, played.returns.reshape(len(episodes), -1), Report({}, int(played.steps.sum()))

    def _adopt_model(self, state: State, now: Position) -> tuple[State, Report]:
        """Give the agent the new V and M, judge them, and carry C over to their features."""
        state, engine = self._encoded(state, now), self.workshop.engine
        model, shelf = _model(state), state["shelf"]
        trial = verdict.Trial(self._encoding(state), model, self.config.memory.verdict_steps)
        errors = engine.map(verdict.errors, trial, map(self.workshop.store.read, shelf["held_out"]))
        lstm = model["memory"]["lstm"]
        moments = engine.map(
            learning.feature_moments, (self.policy, lstm), self.experience.newest(shelf)
        )
        readout = state["acting"].get("readout")
        return {
            **state,
            "model": model,
            "acting": state["acting"] | blueprint.perception(model),
            "evolution": controller.begin(
                self.strategy,
                np.sum(moments, axis=0),
                self.policy.features,
                readout,
                self.config.controller,
                now.round,
            ),
            "starts": self.experience.starts(shelf, self.config.memory.sample_latents),
        }, verdict.summarise(errors, trial.horizon)

    def _encoded(self, state: State, now: Position) -> State:
        """Pass every recorded episode through the present V, unless that has been done."""
        if state["shelf"]["encoded"]:
            return state
        if (
            now.stage == "memory" or "reward" not in state["scales"]
        ):  # else M relies on the old ones
            state = {**state, "scales": self.experience.scales(state["shelf"])}
        return {
            **state,
            "shelf": self.experience.encode(state["shelf"], self._encoding(state), now.iteration),
        }

    def _encoding(self, state: State) -> learning.Encoding:
        senses = blueprint.perception(_model(state))["senses"]
        return learning.Encoding(self.policy, senses, state["scales"]["reward"])


class Dream(WorldModels):
    """C is evolved inside M. The real environment only supplies episodes and checks."""

    def __init__(self, config: DreamConfig, workshop: Workshop) -> None:
        super().__init__(config, workshop)
        self.settings = config.dream
        self.step_limit = min(self.step_limit, config.dream.max_steps or self.step_limit)

    def agent(self, state: State) -> Brain:
        brain, temperature = super().agent(state), self.settings.temperature
        return replace(brain, model=brain.model and brain.model | {"temperature": temperature})

    def review(self, state: State, real: Played) -> tuple[State, Report]:
        if state["model"] is None:
            return state, Report({})
        members = {key: state["acting"][key][None] for key in self.policy.controller_shapes}
        _, dreamed, _ = self._play(
            state, members, seeds.for_selection(len(real.returns)), self.step_limit
        )
        state, _ = super().review(state, real)
        return state, dream.compare(dreamed, real, self.step_limit, self.settings)

    def _play(
        self, state: State, members: Tree, episodes: Array, cap: int
    ) -> tuple[State, Array, Report]:
        decisions = math.ceil(cap / self.config.action_repeat)
        returns, lived = dream.play(
            self.workshop.accelerated,
            self.agent(state),
            self.settings,
            state["starts"],
            members,
            episodes,
            decisions,
        )
        steps = state["dream_steps"] + lived * self.config.action_repeat
        return {**state, "dream_steps": steps}, returns, Report({"dream_steps": steps})


def _following(state: State, evolution: controller.Evolution) -> State:
    """The agent acts with the search's mean."""
    weights = controller.weights(evolution, evolution["search"]["mean"])
    return {**state, "evolution": evolution, "acting": state["acting"] | weights}


def _model(state: State) -> Tree:
    vision = state["vision"] and state["vision"]["weights"]
    return {"vision": vision, "memory": state["memory"]["weights"], **state["scales"]}


def _average(*values: Any) -> Array:
    return np.asarray(np.mean(values, axis=0), np.asarray(values[0]).dtype)


def _rates(settings: DescentSettings, now: Position) -> Array:
    """The learning rates of one iteration's steps: half a cosine over the round."""
    through = (now.done + np.arange(settings.steps) / settings.steps) / at(
        settings.iterations, now.round
    )
    fading = (1 + np.cos(math.pi * through)) / 2
    return settings.learning_rate * (
        settings.final_rate_share + (1 - settings.final_rate_share) * fading
    )
