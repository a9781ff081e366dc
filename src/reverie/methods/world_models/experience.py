"""A run's recorded episodes: collecting them, measuring them, and passing them through V."""

import shutil
from collections.abc import Iterator
from dataclasses import replace
from typing import TypedDict

import numpy as np

from reverie import seeds
from reverie.agents.policy import Brain
from reverie.agents.world_model import WorldModelPolicy
from reverie.arrays import Array, Tree
from reverie.errors import RunError
from reverie.limits import require_memory
from reverie.methods.method import Report, Workshop
from reverie.methods.world_models import learning
from reverie.methods.world_models.config import WorldModelConfig
from reverie.methods.world_models.schedule import Position
from reverie.nets.scaling import scale_of
from reverie.rollouts.teacher import Teacher
from reverie.settings import at
from reverie.storage.episodes import Shard

_STARTS = 1000


class Shelf(TypedDict):
    recorded: list[str]  # shards of episodes
    newest: int  # how many of those, at the end, come from the latest round that collected
    held_out: list[str]  # that round's episodes for judging V and M
    encoded: list[str]  # `recorded` as latents; empty when that is out of date


class Experience:
    def __init__(self, config: WorldModelConfig, workshop: Workshop) -> None:
        self._config, self._workshop, self._store = config, workshop, workshop.store

    def collect(
        self,
        shelf: Shelf,
        brain: Brain,
        teacher: Teacher | None,
        now: Position,
        random: np.random.Generator,
    ) -> tuple[Shelf, Report]:
        settings = self._config.collect
        assert isinstance(brain.policy, WorldModelPolicy)
        noise, persistence = at(settings.noise, now.round), settings.noise_persistence
        explorer = replace(
            brain, policy=replace(brain.policy, noise=noise, noise_persistence=persistence)
        )
        steps = 0

        def record(label: str, chosen: Array) -> tuple[list[str], Array]:
            nonlocal steps
            played = self._workshop.arena.play(
                explorer,
                chosen,
                patience=self._config.controller.patience,
                record=True,
                teacher=teacher,
            )
            steps += int(played.steps.sum())
            names = [
                f"{label}-{now.iteration:06d}-{index:04d}" for index in range(len(played.shards))
            ]
            for name, shard in zip(names, played.shards, strict=True):
                self._store.write(name, shard)
            return names, played.returns

        chosen = seeds.for_training(random, settings.episodes)
        if not now.done:
            held_out, _ = record("held-out", seeds.for_training(random, settings.held_out))
            self._require_room(held_out, settings.episodes * at(settings.iterations, now.round))
            shelf = {**shelf, "held_out": held_out, "newest": 0}
        names, returns = record("played", chosen)
        return (
            {
                **shelf,
                "recorded": shelf["recorded"] + names,
                "newest": shelf["newest"] + len(names),
                "encoded": [],
            },
            Report({"score": float(returns.mean())}, steps),
        )

    def _require_room(self, sample: list[str], episodes: int) -> None:
        each = (
            sum(self._store.path(name).stat().st_size for name in sample)
            / self._config.collect.held_out
        )
        free = shutil.disk_usage(self._store.folder).free
        if each * episodes > free:
            raise RunError(
                f"This round's {episodes:,} episodes need about {each * episodes / 1e9:,.1f} GB, "
                f"and {free / 1e9:,.1f} GB is free. Make room, or start a run that collects less."
            )
        remedy = "Start a run with lower collect.episodes, and more collect.iterations."
        require_memory(each * self._config.collect.episodes, "An iteration's episodes", remedy)

    def encode(self, shelf: Shelf, encoding: learning.Encoding, iteration: int) -> Shelf:
        engine, recorded = self._workshop.engine, shelf["recorded"]
        names = [f"latents-{iteration:06d}-{index:04d}" for index in range(len(recorded))]
        at_once = 4 * engine.workers  # bounds memory, and has no bearing on the result
        for start in range(0, len(recorded), at_once):
            shards = engine.map(
                learning.encode, encoding, map(self._store.read, recorded[start : start + at_once])
            )
            for name, shard in zip(names[start:], shards, strict=False):
                self._store.write(name, shard)
        return {**shelf, "encoded": names}

    def newest(self, shelf: Shelf) -> Iterator[Shard]:
        return map(self._store.read, shelf["encoded"][-shelf["newest"] :])

    def starts(self, shelf: Shelf, sampled: bool) -> Tree:
        """The latents of first observations, for dreams to start from."""
        firsts = [
            np.stack([shard["latents"], shard["spread"] * sampled])[
                :, np.cumsum(shard["lengths"]) - shard["lengths"]
            ]
            for shard in self.newest(shelf)
        ]
        latents, spread = np.concatenate(firsts, axis=1)[:, :_STARTS]
        return {"latents": latents, "spread": spread}

    def scales(self, shelf: Shelf) -> Tree:
        """What standardises the reward and the observation's vector, and the reward's range.

        `ends` says whether any episode has terminated. M alone never quite rules an ending out.
        """
        scales = {"reward": self._measure(shelf["recorded"], "reward")}
        if self._workshop.interface.observations.vector_size:
            scales["vector"] = self._measure(shelf["recorded"], "vector")
        low, high, ends = np.inf, -np.inf, False
        for name in shelf["recorded"]:
            shard = self._store.read(name, ("reward", "terminated", "lengths"))
            ends |= bool(shard["terminated"].any())
            rewards = np.delete(shard["reward"], np.cumsum(shard["lengths"]) - 1)
            low, high = min(low, rewards.min()), max(high, rewards.max())
        scales["reward"] |= {"low": np.array(low), "high": np.array(high)}
        return scales | {"ends": ends}

    def _measure(self, names: list[str], column: str) -> Tree:
        def parts() -> Iterator[Array]:
            return (self._store.read(name, [column])[column].astype(float) for name in names)

        count = sum(map(len, parts()))
        mean = sum(part.sum(axis=0) for part in parts()) / count
        return scale_of(mean, sum(np.square(part - mean).sum(axis=0) for part in parts()) / count)
