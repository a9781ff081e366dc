"""Keeping an environment's place in mid-episode: as its seed, and the actions since."""

import hashlib
import json
import random
from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from reverie.arrays import Array, Tree
from reverie.envs.batch import Arrivals, Batch, Keywords, Step, seats_of
from reverie.envs.observations import ObservationCodec, ObservationSettings


@runtime_checkable
class Restorable(Batch, Protocol):
    def snapshot(self) -> Tree: ...

    def restore(self, snapshot: Tree) -> bool:
        """False if the worlds did not come back as they were."""

    def clear(self) -> None:
        """Forget every world."""


class Journal:
    """Restoring costs nothing if this batch made the snapshot last. Otherwise it plays again."""

    def __init__(self, batch: Batch) -> None:
        self._batch, self._seats = batch, seats_of(batch)
        self.observation_space, self.action_space = batch.observation_space, batch.action_space
        self.team, self.step_limit = batch.team, batch.step_limit
        self._codec = ObservationCodec(batch.observation_space, ObservationSettings())
        self._openings: dict[int, list[Any]] = {}  # each world's seed, keywords and first time
        self._rows: list[dict[str, Array]] = []
        self._latest: list[tuple[Array, Any]] = []  # the newest observations. Lane -1 is no more.
        self._time, self._repeat, self._stamp = 0, 1, ""

    def start(
        self, worlds: Sequence[int], seeds: Sequence[int], keywords: Sequence[Keywords] = ()
    ) -> Arrivals:
        self._stamp = ""
        for world, seed, own in zip(worlds, seeds, keywords or [{}] * len(seeds), strict=True):
            self._openings[world] = [seed, dict(own), self._time]
        arrivals = self._batch.start(worlds, seeds, keywords)
        self._latest = [
            (np.where((lanes[:, None] // self._seats == worlds).any(axis=1), -1, lanes), seen)
            for lanes, seen in self._latest
        ] + [arrivals]
        return arrivals

    def step(self, lanes: Array, actions: Array, repeat: int) -> Step:
        self._stamp, self._repeat = "", repeat
        step = self._batch.step(lanes, actions, repeat)
        ended, times = step.terminated | step.truncated, np.full(len(lanes), self._time)
        self._rows.append({"time": times, "lane": lanes, "action": actions, "ended": ended})
        self._latest = [(np.where(ended, -1, lanes), step.observations), *filter(None, [step.born])]
        self._time += 1
        return step

    def metrics(self, world: int) -> dict[str, float]:
        return self._batch.metrics(world)

    def snapshot(self) -> Tree:
        rows = {name: np.concatenate([row[name] for row in self._rows]) for name in self._rows[0]}
        openings = [self._openings[world] for world in range(len(self._openings))]
        kept = (
            rows["time"] >= np.array([began for *_, began in openings])[rows["lane"] // self._seats]
        )
        self._rows = [{name: column[kept] for name, column in rows.items()}]
        facts = {"openings": openings, "time": self._time, "repeat": self._repeat}
        facts["observed"] = self._observed()
        digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode())
        digest.update(self._rows[0]["action"].tobytes())
        # A home-made game may draw from the global generators, which other jobs seed again.
        self._stamp, self._generators = (
            digest.hexdigest(),
            (random.getstate(), np.random.get_state()),
        )
        return facts | {"rows": self._rows[0], "stamp": self._stamp}

    def _observed(self) -> str:
        """A hash of what each living lane last saw."""
        latest = {
            lane: observation
            for lanes, observations in self._latest
            for lane, observation in zip(lanes.tolist(), observations, strict=True)
        }
        encoded = self._codec.encode([latest[lane] for lane in sorted(latest) if lane >= 0])
        return hashlib.sha256(b"".join(part.tobytes() for part in encoded.values())).hexdigest()

    def restore(self, snapshot: Tree) -> bool:
        if self._stamp == snapshot["stamp"]:
            random.setstate(self._generators[0])
            np.random.set_state(self._generators[1])
            return True
        self.clear()
        rows, openings = snapshot["rows"], snapshot["openings"]
        for time in range(min(began for *_, began in openings), snapshot["time"] + 1):
            self._time = time
            for world, (seed, keywords, began) in enumerate(openings):
                if began == time:
                    self.start([world], [seed], [keywords])
            now = slice(*np.searchsorted(rows["time"], [time, time + 1]))
            if now.start < now.stop:
                self.step(rows["lane"][now], rows["action"][now], snapshot["repeat"])
                if (self._rows[-1]["ended"] != rows["ended"][now]).any():
                    return False
        return self._observed() == snapshot["observed"]

    def clear(self) -> None:
        self._openings, self._rows, self._latest, self._time, self._stamp = {}, [], [], 0, ""
