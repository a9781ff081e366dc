"""The method, in the paper's order: collect, train V, train M, evolve C. Then again."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TypedDict

import numpy as np

from reverie import seeds
from reverie.agents.policy import Brain
from reverie.agents.world_model import WorldModelPolicy
from reverie.arrays import Array, Tree
from reverie.errors import InputError
from reverie.methods.method import Report, Workshop
from reverie.methods.world_models import controller, learning
from reverie.methods.world_models.config import DescentSettings, WorldModelConfig
from reverie.methods.world_models.schedule import Position, position
from reverie.nets.descent import new_learner
from reverie.nets.mdn_rnn import MDNRNN
from reverie.nets.vae import PatchVAE
from reverie.search import cma_es
from reverie.settings import at


class State(TypedDict):
    acting: Tree  # the agent's parameters. They keep the old V and M until C has moved to the new.
    recorded: list[str]  # shards of episodes
    newest: int  # how many of those, at the end, come from the latest round that collected
    vision: Tree  # a learner, or None without images
    scales: Tree  # mean and std of the reward, and of the observation's vector
    encoded: list[str]  # `recorded` as latents; empty when that is out of date
    memory: Tree
    evolution: controller.Evolution | None  # None when V or M has changed since it began


class WorldModels:
    def __init__(self, config: WorldModelConfig, workshop: Workshop) -> None:
        self.config, self.workshop = config, workshop
        observations, actions = workshop.interface.observations, workshop.interface.actions.layout
        v, m = config.vision, config.memory
        vision = None
        if observations.channels:
            size = config.observation.size
            vision = PatchVAE(
                size, observations.channels, v.patches, v.channels, v.hidden, v.latents
            )
        latents = (v.latents if vision else 0) + observations.vector_size
        memory = MDNRNN(latents, actions.size, m.hidden, m.mixtures)
        self.policy = WorldModelPolicy(vision, memory, actions, config.controller.sample_latents)
        self.features = latents + m.hidden

        if len(config.controller.initial_bias) not in (0, actions.size):
            raise InputError(
                f"controller.initial_bias has {len(config.controller.initial_bias)} values, but "
                f"the controller has {actions.size} outputs here. Give that many, or [] for zeros."
            )
        cma_es.require_room(
            actions.size * (self.features + 1), "Lower memory.hidden or vision.latents."
        )

    def start(self) -> State:
        random, policy = seeds.stream(self.config.seed, "weights"), self.policy
        vision = new_learner(policy.vision.new(random)) if policy.vision else None
        memory = new_learner(policy.memory.new(random))
        size = self.workshop.interface.observations.vector_size
        scales = {"vector": _scale(np.zeros(size), np.ones(size))} if size else {}
        untrained = np.zeros((policy.actions.size, self.features + 1), np.float32)
        untrained[:, -1] = self.config.controller.initial_bias or 0
        return State(
            acting=_parameters(vision, scales, memory, untrained),
            recorded=[],
            newest=0,
            vision=vision,
            scales=scales,
            encoded=[],
            memory=memory,
            evolution=None,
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
        return Brain(self.policy, state["acting"], self.workshop.interface)

    def shards(self, state: State) -> list[str]:
        return state["recorded"] + state["encoded"]

    def _position(self, iteration: int) -> Position:
        return position(self.config, self.policy.vision is not None, iteration)

    def _collect(
        self, state: State, now: Position, random: np.random.Generator
    ) -> tuple[State, Report]:
        settings = self.config.collect
        explorer = replace(
            self.policy,
            noise=at(settings.noise, now.round),
            noise_persistence=settings.noise_persistence,
        )
        played = self.workshop.arena.play(
            replace(self.agent(state), policy=explorer),
            seeds.for_training(random, settings.episodes),
            patience=self.config.controller.patience,
            record=True,
        )
        names = [f"played-{now.iteration:06d}-{index:04d}" for index in range(len(played.shards))]
        for name, shard in zip(names, played.shards, strict=True):
            self.workshop.store.write(name, shard)
        newest = len(names) + (state["newest"] if now.done else 0)
        return (
            {**state, "recorded": state["recorded"] + names, "newest": newest, "encoded": []},
            Report({"score": float(played.returns.mean())}, int(played.steps.sum())),
        )

    def _train_vision(
        self, state: State, now: Position, random: np.random.Generator
    ) -> tuple[State, Report]:
        assert self.policy.vision is not None
        settings = self.config.vision
        images = self.workshop.store.sample_images(
            state["recorded"], settings.steps * settings.batch_size, random
        )
        lesson = learning.Lesson(state["vision"], images, _rates(settings, now), random)
        loss = learning.VisionLoss(self.policy.vision, settings)
        [(vision, terms)] = self.workshop.engine.map(learning.train_vision, loss, [lesson])
        return {**state, "vision": vision, "encoded": [], "evolution": None}, Report(terms)

    def _train_memory(
        self, state: State, now: Position, random: np.random.Generator
    ) -> tuple[State, Report]:
        state, settings = self._encoded(state, now), self.config.memory
        windows = self.workshop.store.sample_windows(
            state["encoded"], settings.steps * settings.batch_size, settings.window, random
        )
        lesson = learning.Lesson(state["memory"], windows, _rates(settings, now), random)
        loss = learning.MemoryLoss(self.policy.memory, settings)
        [(memory, terms)] = self.workshop.engine.map(learning.train_memory, loss, [lesson])
        return {**state, "memory": memory, "evolution": None}, Report(terms)

    def _evolve(
        self, state: State, now: Position, random: np.random.Generator
    ) -> tuple[State, Report]:
        settings, evolution = self.config.controller, state["evolution"]
        if evolution is None:
            state = self._encoded(state, now)
            acting = _parameters(
                state["vision"], state["scales"], state["memory"], state["acting"]["controller"]
            )
            state = {**state, "acting": acting}
            shards = map(self.workshop.store.read, state["encoded"][-state["newest"] :])
            moments = self.workshop.engine.map(
                learning.feature_moments, (self.policy.memory, acting["lstm"]), shards
            )
            evolution = controller.begin(
                np.sum(moments, axis=0), self.features, settings, now.round
            )
        evolution, report = controller.generation(
            evolution, self.agent(state), self.workshop.arena, settings, now.round, random
        )
        acting = state["acting"] | {
            "controller": controller.weights(evolution, evolution["search"]["mean"])
        }
        return {**state, "acting": acting, "evolution": evolution}, report

    def _encoded(self, state: State, now: Position) -> State:
        """Pass every recorded episode through the present V, unless that has been done."""
        if state["encoded"]:
            return state
        store, engine, recorded = self.workshop.store, self.workshop.engine, state["recorded"]
        scales = {
            column: self._measure(recorded, column) for column in {"reward", *state["scales"]}
        }
        encoding = learning.Encoding(
            self.policy, _senses(state["vision"], scales), scales["reward"]
        )
        names = [f"latents-{now.iteration:06d}-{index:04d}" for index in range(len(recorded))]
        at_once = 4 * engine.workers  # bounds memory, and has no bearing on the result
        for start in range(0, len(recorded), at_once):
            shards = map(store.read, recorded[start : start + at_once])
            for name, shard in zip(
                names[start:], engine.map(learning.encode, encoding, shards), strict=False
            ):
                store.write(name, shard)
        return {**state, "scales": scales, "encoded": names}

    def _measure(self, names: list[str], column: str) -> Tree:
        def parts() -> Iterator[Array]:
            return (
                self.workshop.store.read(name, [column])[column].astype(float) for name in names
            )

        count = sum(map(len, parts()))
        mean = sum(part.sum(axis=0) for part in parts()) / count
        std = np.sqrt(sum(np.square(part - mean).sum(axis=0) for part in parts()) / count)
        return _scale(mean, np.where(std > 1e-6 * np.abs(mean), std, 1))


def _scale(mean: Array | float, std: Array) -> Tree:
    return {"mean": np.asarray(mean, np.float32), "std": np.asarray(std, np.float32)}


def _senses(vision: Tree, scales: Tree) -> Tree:
    senses = {"encoder": vision["weights"]["encoder"]} if vision else {}
    return senses | ({"vector": scales["vector"]} if "vector" in scales else {})


def _parameters(vision: Tree, scales: Tree, memory: Tree, weights: Array) -> Tree:
    return {
        "senses": _senses(vision, scales),
        "lstm": memory["weights"]["lstm"],
        "controller": weights,
    }


def _rates(settings: DescentSettings, now: Position) -> Array:
    """The learning rates of one iteration's steps: half a cosine over the round."""
    through = (now.done + np.arange(settings.steps) / settings.steps) / at(
        settings.iterations, now.round
    )
    fading = (1 + np.cos(math.pi * through)) / 2
    return settings.learning_rate * (
        settings.final_rate_share + (1 - settings.final_rate_share) * fading
    )
