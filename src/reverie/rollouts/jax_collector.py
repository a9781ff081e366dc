"""Episodes and segments of a JAX environment, as a `Collector` gives them, but compiled."""

import functools
import json
import math
from typing import Any, cast

import jax
import numpy as np

from reverie.agents.policy import AnyPolicy
from reverie.core import seeds
from reverie.core.arrays import Array, Columns, Tree
from reverie.core.errors import OutOfSteps, RunError
from reverie.envs.batched.jax_env import JaxEnv
from reverie.envs.vector.vec_env_cache import jax_env_for
from reverie.rollouts.action_sources import stacked
from reverie.rollouts.compiled import FAULTS, Loop
from reverie.rollouts.recording import EpisodeRecorder, StatisticsRecorder
from reverie.rollouts.spec import EpisodeResult, Members, RolloutResult, RolloutSpec, result_of
from reverie.runtime import step_count, stopping, watchdog
from reverie.spaces.preprocessor import Spaces

_CALL = 128  # decisions, between which it answers signals
_loops: dict[tuple[JaxEnv, AnyPolicy, str], Loop] = {}


def applies(spec: RolloutSpec) -> bool:
    """Otherwise the `Collector` steps single copies."""
    bundle = spec.bundle
    needs_python = bundle.controllers or bundle.preprocessor.history.size or spec.patience
    return not (needs_python or bundle.preprocessor.masked) and bool(jax_env_for(spec.factory))


class JaxCollector:
    def __init__(self, spec: RolloutSpec, count: int, members: Members) -> None:
        env, self.limit = cast(tuple[JaxEnv, int], jax_env_for(spec.factory))
        self._spec, self._bundle, self._count = spec, spec.bundle, count
        fit = spec.bundle.preprocessor.fitted_to(
            env.name, Spaces(env.observation_space, env.action_space)
        )
        described = json.dumps(fit.describe(), default=lambda array: hash(array.tobytes()))
        key = env, spec.bundle.policy, described
        self._loop = _loops.setdefault(key, Loop(env, self.limit, fit, spec.bundle.policy))
        self._parameters = spec.bundle.parameters | (stacked(members) or {})
        self._recorder = EpisodeRecorder(count) if spec.record else None
        self._statistics = StatisticsRecorder() if spec.measure else None
        self.finished: list[EpisodeResult] = []  # of a segment, and not cut short
        self.steps = 0

    def start(self, chosen: Array, shares: Array | float = 1) -> None:
        caps = np.ceil(min(self.limit, self._spec.cap or self.limit) * np.float64(shares))
        watchdog.pause()
        self.resume(self._loop.begun(*self._new(chosen), caps.astype(np.int32)))

    def resume(self, playing: Tree) -> None:
        self.now: Any = jax.device_get(playing)
        if self._recorder:
            self._recorder.begin(np.arange(self._count))

    def _new(self, chosen: Array) -> tuple[Array, Tree]:
        carry = self._bundle.initial_carry(chosen.ravel() % 2**32)
        shaped = jax.tree.map(lambda leaf: leaf.reshape(*chosen.shape, *leaf.shape[1:]), carry)
        return chosen.astype(np.uint32), shaped

    def play(
        self, until: float, decisions: float = math.inf, random: np.random.Generator | None = None
    ) -> None:
        """As `Collector.play`. With `random`, an episode that ends is followed by another."""
        call, done = int(min(decisions, _CALL)), 0
        room = call * bool(self._recorder or self._statistics)
        while self.now["live"].any() and done < decisions:
            stopping.check()
            if not (count := int(min(call, decisions - done, self._affordable(until)))):
                if not done:
                    raise OutOfSteps("The budget of steps is spent.")
                break
            new, before = None, self.now["steps"].sum()
            if random:
                chosen = seeds.for_training(random, call * self._count).reshape(call, -1)
                new = *self._new(chosen), np.int32(self.limit)
            watchdog.pause()  # it may be compiled
            played = self._loop.play(room, self._parameters, self.now, np.int32(count), new)
            self.now, rows, count = jax.device_get(played)
            rows, done = jax.tree.map(functools.partial(_first, count), rows), done + count
            taken = self.now["steps"].sum() - before
            taken += rows["steps"][rows["ended"]].sum() if random else 0
            step_count.add(int(taken))
            self.steps += int(taken)
            self._require_finite()
            if room:
                self._record(rows, restarts=bool(random))
        if self._recorder:
            live = self.now["live"]
            self._recorder.add(np.flatnonzero(live), _taken(self.now["observations"], live))

    def _affordable(self, until: float) -> float:
        left, repeat = until - step_count.own(), self._loop.fit.action_repeat
        to_go = (self.limit - self.now["steps"])[self.now["live"]]
        return max(left / (len(to_go) * repeat), np.minimum(to_go, repeat).sum() <= left)

    def _require_finite(self) -> None:
        for slot in np.flatnonzero(self.now["fault"]):
            raise RunError(
                f"{FAULTS[self.now['fault'][slot] - 1]} is NaN or infinite. This was at step "
                f"{self.now['steps'][slot]} of {self._loop.env.name}, in the episode with seed "
                f"{self.now['seeds'][slot]}."
            )

    def _record(self, rows: dict[str, Any], restarts: bool) -> None:
        acted, ended = rows["acted"], rows["ended"]
        columns = _taken(rows["row"], acted)
        if self._statistics:
            self._statistics.add({part: columns[part] for part in rows["observations"]})
        if self._recorder:
            last = _taken(rows["observations"], ended)
            self._recorder.add_block(acted, ended, columns, last, restarts)
        if restarts:
            whole = ended & ((rows["steps"] < rows["caps"]) | (rows["caps"] == self.limit))
            self.finished += self.episodes(_taken(rows, whole, "returns", "steps", "info"))

    def episodes(self, columns: Columns) -> list[EpisodeResult]:
        results, flags = [], self._loop.env.numbers
        returns, infos = columns["returns"].sum(axis=1, dtype=float), columns["info"].tolist()
        for score, steps, totals in zip(returns, columns["steps"].tolist(), infos, strict=True):
            info = {}
            for (name, is_flag), total, most, last in zip(flags.items(), *totals, strict=True):
                if math.isfinite(total) and steps:
                    most, last = (bool(most), bool(last)) if is_flag else (most, last)
                    info[name] = {"sum": total, "mean": total / steps, "max": most, "last": last}
            metrics = {name: summary["last"] for name, summary in info.items()}
            results.append(EpisodeResult(float(score), steps, metrics, info))
        return results

    def recorded_slots(self) -> Array:
        return np.array(self._recorder.slots if self._recorder else [], int)

    def result(self, episodes: list[EpisodeResult]) -> RolloutResult:
        shards = [self._recorder.shard()] if self._recorder else []
        statistics = self._statistics.statistics() if self._statistics else {}
        return result_of(episodes, shards, statistics)


def _first(count: int, column: Array) -> Array:
    return column[:count]


def _taken(columns: Columns, rows: Array, *keys: str) -> Columns:
    """`rows` is a mask of the columns' leading axes. This is quicker than indexing with it."""
    flat = {
        key: columns[key].reshape(rows.size, *columns[key].shape[rows.ndim :])
        for key in keys or columns
    }
    return flat if rows.all() else {key: one.compress(rows.ravel(), 0) for key, one in flat.items()}
