"""Keeping an environment's place in mid-episode: as its seed, and the actions since."""

import hashlib
import json
import random
from collections.abc import Sequence
from typing import Protocol, cast, runtime_checkable

import numpy as np

from reverie.core.arrays import Array, Columns, Tree
from reverie.envs.factory import Keywords
from reverie.envs.vector.info_totals import InfoSummary
from reverie.envs.vector.parallel_vec_env import ParallelVecEnv
from reverie.envs.vector.vec_env import NewSlots, Step, VecEnv, conditions, info
from reverie.spaces.observation_settings import ObservationSettings
from reverie.spaces.observations import ObservationCodec
from reverie.spaces.parts import Observations
from reverie.spaces.preprocessor import agents_per_env


@runtime_checkable
class Restorable(VecEnv, Protocol):
    def snapshot(self) -> Tree: ...

    def restore(self, snapshot: Tree) -> bool:
        """Bring the episodes back, and say whether they came back as they were."""

    def clear(self) -> None:
        """Forget every episode."""


def replay_steps(snapshot: Tree) -> int:
    """The most environment steps that restoring a snapshot of any `Restorable` can take."""
    times = [snapshot["time"] - began for *_, began in snapshot.get("episodes", ())]
    together = snapshot.get("cost", 0) * max(times, default=0)
    return int(max(sum(times), together) * snapshot.get("repeat", 1))


class ActionReplay:
    """Makes any `VecEnv` restorable by playing its episodes' actions again.

    Restoring the latest snapshot costs nothing if no step has been taken since.
    """

    def __init__(self, vec_env: VecEnv) -> None:
        self._vec_env, self._agents = vec_env, agents_per_env(vec_env)
        self.observation_space, self.action_space = vec_env.observation_space, vec_env.action_space
        self.team, self.step_limit = vec_env.team, vec_env.step_limit
        self.cost = getattr(vec_env, "cost", 0)
        self._codec = ObservationCodec(vec_env.observation_space, ObservationSettings())
        self._episodes: dict[int, tuple[int, Keywords, int]] = {}  # seed, keywords and start time
        self._rows: list[Columns] = []
        # The newest observations, with their slots. A slot whose episode has ended is -1.
        self._latest: list[tuple[Array, Observations]] = []
        self._time, self._repeat, self._stamp = 0, 1, ""

    def start(
        self, indices: Sequence[int], seeds: Sequence[int], keywords: Sequence[Keywords] = ()
    ) -> NewSlots:
        self._stamp = ""
        for index, seed, given in zip(indices, seeds, keywords or [{}] * len(seeds), strict=True):
            self._episodes[index] = seed, dict(given), self._time
        started = self._vec_env.start(indices, seeds, keywords)
        self._latest = [
            (np.where((slots[:, None] // self._agents == indices).any(axis=1), -1, slots), seen)
            for slots, seen in self._latest
        ] + [started]
        return started

    def step(self, slots: Array, actions: Array, repeat: int) -> Step:
        self._stamp, self._repeat = "", repeat
        step = self._vec_env.step(slots, actions, repeat)
        ended, times = step.terminated | step.truncated, np.full(len(slots), self._time)
        self._rows.append({"time": times, "slot": slots, "action": actions, "ended": ended})
        self._latest = [(np.where(ended, -1, slots), step.observations), *filter(None, [step.born])]
        self._time += 1
        return step

    def metrics(self, index: int) -> dict[str, float]:
        return self._vec_env.metrics(index)

    def info(self, index: int, steps: int) -> InfoSummary:
        return info(self._vec_env, index, steps)

    def conditions(self, slots: Array) -> Columns:
        return conditions(self._vec_env, slots)

    def state(self, index: int) -> Array:
        return cast(ParallelVecEnv, self._vec_env).state(index)

    def snapshot(self) -> Tree:
        rows = {name: np.concatenate([row[name] for row in self._rows]) for name in self._rows[0]}
        episodes = [self._episodes[index] for index in range(len(self._episodes))]
        start_times = np.array([began for *_, began in episodes])
        kept = rows["time"] >= start_times[rows["slot"] // self._agents]
        self._rows = [{name: column[kept] for name, column in rows.items()}]
        facts = {"episodes": episodes, "time": self._time, "repeat": self._repeat}
        facts |= {"observed": self._observed()} | ({"cost": self.cost} if self.cost else {})
        digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode())
        digest.update(self._rows[0]["action"].tobytes())
        # A home-made game may draw from the global generators, which other jobs seed again.
        self._generators = random.getstate(), np.random.get_state()
        self._stamp = digest.hexdigest()
        return facts | {"rows": self._rows[0], "stamp": self._stamp}

    def _observed(self) -> str:
        """A hash of what each living slot last saw."""
        latest = {
            slot: observation
            for slots, observations in self._latest
            for slot, observation in zip(slots.tolist(), observations, strict=True)
        }
        encoded = self._codec.encode([latest[slot] for slot in sorted(latest) if slot >= 0])
        return hashlib.sha256(b"".join(part.tobytes() for part in encoded.values())).hexdigest()

    def holds(self, snapshot: Tree) -> bool:
        return bool(self._stamp == snapshot["stamp"])

    def restore(self, snapshot: Tree) -> bool:
        if self.holds(snapshot):
            random.setstate(self._generators[0])
            np.random.set_state(self._generators[1])
            return True
        self.clear()
        rows, episodes = snapshot["rows"], snapshot["episodes"]
        for time in range(min(began for *_, began in episodes), snapshot["time"] + 1):
            self._time = time
            for index, (seed, keywords, began) in enumerate(episodes):
                if began == time:
                    self.start([index], [seed], [keywords])
            now = slice(*np.searchsorted(rows["time"], [time, time + 1]))
            if now.start < now.stop:
                self.step(rows["slot"][now], rows["action"][now], snapshot["repeat"])
                if (self._rows[-1]["ended"] != rows["ended"][now]).any():
                    return False
        return self._observed() == snapshot["observed"]

    def clear(self) -> None:
        self._episodes, self._rows, self._latest, self._time, self._stamp = {}, [], [], 0, ""
