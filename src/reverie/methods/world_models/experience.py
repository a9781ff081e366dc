"""A run's replay buffers: collecting into them, measuring them, and encoding them."""

import math
import shutil
from collections.abc import Collection
from typing import NotRequired, TypedDict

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
from reverie.rollouts import spec
from reverie.rollouts.metrics import info_metrics
from reverie.rollouts.spec import RolloutResult
from reverie.runtime.limits import require_memory
from reverie.storage import episodes
from reverie.storage.episodes import Shard

FEWEST_EPISODES = 16  # under `collect.decisions`. A small budget cuts them short.
_IDLE_SHARE = 0.33
_HELD_OUT_SHARE, _TRIAL_SHARE = 0.1, 0.4  # of what a budget leaves for the iteration


class Replay(TypedDict):
    """The names of each buffer's shards."""

    recorded: list[str]
    newest: int  # how many of those, at the end, come from the latest round that collected
    held_out: list[str]  # that round's episodes for evaluating the model
    encoded: list[str]  # `recorded` as latents; empty when that is out of date
    idles: NotRequired[bool]  # whether little happens once `collect.patience` has run out


def _waits(shard: Shard) -> Array:
    """For each row, the decisions before it since the last positive reward. -1 if it has one."""
    rows, first = np.arange(len(shard["reward"])), episodes.episode_bounds(shard)[0]
    return rows - np.maximum.accumulate(np.where(shard["reward"] > 0, rows + 1, first))


def ended_where_given_up(shard: Shard, patience: int) -> Shard:
    """An episode terminates where it was given up, after so many decisions without a gain.

    Otherwise M would know nothing of what follows, and would dream of a recovery.
    """
    last, terminated = episodes.last_rows(shard), shard["terminated"].copy()
    terminated[last[_waits(shard)[last] >= patience] - 1] = True
    return {**shard, "terminated": terminated}


def idles(shards: list[Shard], patience: int) -> bool:
    """Whether rewards vary far less once an episode has gone so many decisions without a gain."""
    shard = episodes.concatenated(
        [{key: one[key] for key in ("reward", "lengths")} for one in shards]
    )
    rewards, rows = shard["reward"], np.arange(len(shard["reward"]))
    first, last = episodes.episode_bounds(shard)
    late = np.maximum.accumulate(np.where(_waits(shard) >= patience, rows, -1)) >= first
    before, after = (rewards[(rows < last) & part] for part in (~late, late))
    if 2 * len(after) < len(before) or not (before > 0).any():
        return False
    unusual = [np.mean(~np.isclose(part, np.median(after))) for part in (before, after)]
    return bool(unusual[1] < _IDLE_SHARE * unusual[0])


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
        settings, runner, steps = self._config.collect, self._context.runner, 0
        chosen, until = seeds.for_training(random, settings.episodes), runner.left + runner.spent
        if not now.done:
            if settings.decisions:
                runner.allow(_HELD_OUT_SHARE * runner.left)
            played = self._play(replay, explorer, seeds.for_training(random, settings.held_out))
            held_out, steps = self._stored("held-out", now, played), int(played.steps.sum())
            self._require_room(held_out, settings.episodes * at(settings.iterations, now.round))
            replay = {**replay, "held_out": held_out, "newest": 0}
        if settings.decisions:
            replay, played = self._play_fitting(replay, explorer, chosen, until - runner.spent)
        else:
            played = self._play(replay, explorer, chosen)
        names = self._stored("played", now, played)
        recorded, newest = replay["recorded"] + names, replay["newest"] + len(names)
        replay = {**replay, "recorded": recorded, "newest": newest, "encoded": []}
        metrics = {"score": float(played.returns.mean())} | info_metrics("train", played)
        return replay, StepLog(metrics, steps + int(played.steps.sum()))

    def _play(self, replay: Replay, explorer: PolicyBundle, chosen: Array) -> RolloutResult:
        config, is_idle = self._config, replay.get("idles")
        patience = (config.collect if is_idle else config.controller).patience
        played = self._context.runner.collect_episodes(
            explorer, chosen, patience=patience, record=True
        )
        if not is_idle:
            return played
        decisions = math.ceil(patience / config.action_repeat)
        return played._replace(
            shards=[ended_where_given_up(shard, decisions) for shard in played.shards]
        )

    def _play_fitting(
        self, replay: Replay, explorer: PolicyBundle, chosen: Array, allowed: float
    ) -> tuple[Replay, RolloutResult]:
        """A few episodes show how many more will fit. The very first show if they idle."""
        settings, repeat = self._config.collect, self._config.action_repeat
        room, parts = min(allowed, (settings.decisions or 0) * repeat), list[RolloutResult]()

        def play(count: int, share: float = 1) -> RolloutResult:
            done = sum(len(part.steps) for part in parts)
            self._context.runner.allow(share * (allowed - spent()))
            parts.append(self._play(replay, explorer, chosen[done : done + count]))
            return parts[-1]

        def spent() -> int:
            return sum(int(part.steps.sum()) for part in parts)

        if settings.patience and not replay.get("idles") and len(chosen) > 2 * FEWEST_EPISODES:
            first = play(FEWEST_EPISODES // 4, _TRIAL_SHARE)
            replay = {**replay, "idles": idles(first.shards, math.ceil(settings.patience / repeat))}
        length = play(FEWEST_EPISODES).steps.mean()
        unplayed = len(chosen) - sum(len(part.steps) for part in parts)
        if (count := min(int((room - spent()) / length), unplayed)) > 0:
            play(count)
        return replay, spec.joined(parts)

    def _stored(self, label: str, now: Position, played: RolloutResult) -> list[str]:
        return self.buffer([]).extended(f"{label}-{now.iteration:06d}", played.shards).names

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
