"""A run's replay buffers: collecting into them, measuring them, and encoding them."""

import shutil
from collections.abc import Collection
from typing import TypedDict

import numpy as np

from reverie.agents.policy import PolicyBundle
from reverie.core import seeds
from reverie.core.arrays import Array
from reverie.core.errors import RunError
from reverie.core.settings import at
from reverie.data.replay_buffer import ReplayBuffer
from reverie.methods.common.method import RunContext, StepLog
from reverie.methods.common.rounds import Position
from reverie.methods.world_models import jobs
from reverie.methods.world_models.config import WorldModelConfig
from reverie.methods.world_models.networks.latent import BoundedScale, LatentScales
from reverie.nets.normalisation import measured, merged, moments_of, no_statistics, scale_of
from reverie.rollouts.metrics import info_metrics
from reverie.rollouts.spec import RolloutResult
from reverie.runtime.limits import require_memory
from reverie.storage import episodes


class Replay(TypedDict):
    """The names of each buffer's shards."""

    recorded: list[str]
    newest: int  # how many of those, at the end, come from the latest round that collected
    held_out: list[str]  # that round's episodes for evaluating the model
    encoded: list[str]  # `recorded` as latents; empty when that is out of date


class Experience:
    def __init__(self, config: WorldModelConfig, context: RunContext) -> None:
        self._config, self._context = config, context

    def buffer(self, names: list[str]) -> ReplayBuffer:
        return ReplayBuffer(self._context.store, names)

    def collect(
        self,
        replay: Replay,
        explorer: PolicyBundle,
        now: Position,
        random: np.random.Generator,
    ) -> tuple[Replay, StepLog]:
        settings, steps = self._config.collect, 0

        def record(label: str, chosen: Array) -> tuple[list[str], RolloutResult]:
            nonlocal steps
            played = self._context.runner.collect_episodes(
                explorer,
                chosen,
                patience=self._config.controller.patience,
                record=True,
            )
            steps += int(played.steps.sum())
            buffer = self.buffer([]).extended(f"{label}-{now.iteration:06d}", played.shards)
            return buffer.names, played

        chosen = seeds.for_training(random, settings.episodes)
        if not now.done:
            held_out, _ = record("held-out", seeds.for_training(random, settings.held_out))
            self._require_room(held_out, settings.episodes * at(settings.iterations, now.round))
            replay = {**replay, "held_out": held_out, "newest": 0}
        names, played = record("played", chosen)
        recorded, newest = replay["recorded"] + names, replay["newest"] + len(names)
        replay = {**replay, "recorded": recorded, "newest": newest, "encoded": []}
        metrics = {"score": float(played.returns.mean())} | info_metrics("train", played)
        return replay, StepLog(metrics, steps)

    def _require_room(self, sample: list[str], count: int) -> None:
        store = self._context.store
        size = sum(store.path(name).stat().st_size for name in sample)
        each = size / self._config.collect.held_out
        free = shutil.disk_usage(store.folder).free
        if each * count > free:
            raise RunError(
                f"This round's {count:,} episodes need about {each * count / 1e9:,.1f} GB, "
                f"and {free / 1e9:,.1f} GB is free. Make room, or start a run that collects less."
            )
        remedy = "Start a run with lower collect.episodes, and more collect.iterations."
        require_memory(each * self._config.collect.episodes, "An iteration's episodes", remedy)

    def encode(self, replay: Replay, model: jobs.TrainedModel, iteration: int) -> Replay:
        engine, recorded = self._context.engine, replay["recorded"]
        at_once = 4 * engine.workers  # bounds memory, and has no bearing on the result
        parts = (
            self.buffer(recorded[first : first + at_once])
            for first in range(0, len(recorded), at_once)
        )
        shards = (
            shard for part in parts for shard in engine.map(jobs.encode, model, part.shards())
        )
        encoded = self.buffer([]).extended(f"latents-{iteration:06d}", shards)
        return {**replay, "encoded": encoded.names}

    def without(self, replay: Replay, lost: Collection[str]) -> Replay | None:
        """Drop lost shards and all latents. None if no recorded or held-out episode is left."""
        recorded = [name for name in replay["recorded"] if name not in lost]
        held_out = [name for name in replay["held_out"] if name not in lost]
        newest = [name for name in replay["recorded"][-replay["newest"] :] if name not in lost]
        if not (recorded and held_out):
            return None
        count = len(newest) or len(recorded)
        return Replay(recorded=recorded, newest=count, held_out=held_out, encoded=[])

    def newest(self, replay: Replay) -> ReplayBuffer:
        return self.buffer(replay["encoded"][-replay["newest"] :])

    def scales(self, replay: Replay) -> LatentScales:
        buffer, low, high, ends = self.buffer(replay["recorded"]), np.inf, -np.inf, False
        moments = no_statistics(1)  # a rare reward is no outlier
        for shard in buffer.shards("reward", "terminated", "lengths"):
            moments = merged(moments, moments_of(shard["reward"]))
            ends |= bool(shard["terminated"].any())
            rewards = shard["reward"][episodes.action_rows(shard)]
            low, high = min(low, rewards.min()), max(high, rewards.max())
        reward = BoundedScale(**scale_of(moments), low=np.array(low), high=np.array(high))
        scales = LatentScales(reward=reward, ends=ends)
        if self._context.preprocessor.observations.vector_size:
            scales["vector"] = measured(shard["vector"] for shard in buffer.shards("vector"))
        return scales
