"""The one player: a batch of episodes, one compiled policy step for all of them at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from reverie import stopping, watchdog
from reverie.agents.policy import Brain, compiled_step, seat_seeds
from reverie.arrays import Array, Tree
from reverie.envs.batch import Arrivals, Batch, Keywords, Step, seats_of
from reverie.envs.observations import BadObservation, Observations
from reverie.envs.opening import batch_for
from reverie.envs.recipe import Recipe
from reverie.errors import RunError
from reverie.rollouts.tally import Sums, Tally
from reverie.rollouts.teacher import Teacher, actors
from reverie.storage.episodes import Recorder, Shard

# As episodes end, the policy's batch shrinks in steps of this many rows: each size is compiled.
_ROWS_STEP = 8


@dataclass(frozen=True)
class Rules:
    """What all the jobs of one `map` share."""

    recipe: Recipe
    brain: Brain
    patience: int = 0
    cap: int | None = None
    record: bool = False
    teacher: Teacher | None = None
    tally: bool = False


class Episodes(NamedTuple):
    seeds: Array
    members: Tree  # or a list with a function for each lane, which makes its parameters
    keywords: Sequence[Keywords] = ()


class Played(NamedTuple):
    returns: Array
    steps: Array
    metrics: list[dict[str, float]]
    shards: list[Shard]
    sums: Sums


Outcome = tuple[Any, ...]  # an episode's return, steps and metrics


def play_job(rules: Rules, episodes: Episodes) -> Played:
    player = Player(rules, episodes)
    while len(player.alive):
        player.advance()
    return player.result()


class Player:
    """Episodes in progress. Memory carries from one `advance` to the next, for any number."""

    alive: Array
    _by_world: Tree  # the parameters that differ between worlds
    _actors: list[Callable[[Any], Any]]

    def __init__(self, rules: Rules, episodes: Episodes) -> None:
        self._prepare(rules, batch_for(rules.recipe), len(episodes.seeds))
        members = episodes.members
        if isinstance(members, list):
            members = jax.tree.map(lambda *rows: np.stack(rows), *(make() for make in members))
        self._by_world = members
        worlds = list(range(len(episodes.seeds)))
        self._reseat(self.alive, [self._open(worlds, episodes.seeds, episodes.keywords)])
        if rules.teacher:
            self._actors = actors(rules.teacher, self._batch, rules.recipe.id, episodes.seeds)

    def _prepare(self, rules: Rules, batch: Batch, worlds: int) -> None:
        self._rules, self._batch, self._seats = rules, batch, seats_of(batch)
        self._interface = rules.brain.interface.fitted_to(rules.recipe.id, batch)
        self._recorder, self._tally = Recorder() if rules.record else None, Tally()
        self._shared = jax.device_put(rules.brain.parameters)
        self._by_world, self._actors = {}, []
        lanes = worlds * self._seats
        self.alive, self._seeds = np.arange(0), np.zeros(worlds, int)
        self._returns, self._steps = np.zeros(lanes), np.zeros(lanes, int)  # steps are its world's
        self._caps = np.full(lanes, min(batch.step_limit, rules.cap or batch.step_limit))
        self._rewarded_at = np.zeros(lanes, int)  # the step of the last positive reward
        self._return_then = np.zeros(lanes)
        self._traces, self._traced = np.zeros(lanes, int), 0  # each life's number in the recording
        self._rows = 0
        self._memory: Tree = None
        self._seen: dict[str, Array] = {}
        self._raw: Observations = []

    def _open(self, worlds: list[int], seeds: Array, keywords: Sequence[Keywords]) -> Arrivals:
        self._seeds[worlds] = seeds
        for column in self._returns, self._steps:
            column.reshape(-1, self._seats)[worlds] = 0
        return self._batch.start(worlds, seeds.tolist(), keywords)

    def advance(self) -> None:
        """Make one decision in every live lane."""
        stopping.check()
        if self._rules.tally:
            self._tally.add(self._seen)
        actions, extras = self._decide()
        self._require_finite(actions, "The agent's action")
        step = self._batch.step(
            self.alive, self._interface.actions.decode(actions), self._interface.action_repeat
        )
        self._steps[self.alive] += step.steps
        self._returns[self.alive] += step.rewards
        self._require_finite(step.rewards, "The environment's reward")
        if self._recorder:
            outcome = {"reward": step.rewards.astype(np.float32), "terminated": step.terminated}
            self._record(slice(None), {"action": actions, **outcome, **extras})
        before, self._raw = self._seen, step.observations
        self._seen = self._encode(self.alive, step.observations)
        ended = step.terminated | step.truncated | (self._steps >= self._caps)[self.alive]
        if self._recorder and "image" in before:
            # Some games, such as ViZDoom's, end on a blank frame that is no part of their world.
            for row in np.flatnonzero(step.terminated | step.truncated):
                if not self._seen["image"][row].any():
                    for key, seen in self._seen.items():
                        seen[row] = before[key][row]
        if self._rules.patience:
            ended = ended | self._give_up(step, ended)
        if step.born or ended.any():
            self._turn_over(ended, step.born)

    def _decide(self) -> tuple[Array, dict[str, Array]]:
        if self._actors:
            chosen = [
                self._actors[lane](raw) for lane, raw in zip(self.alive, self._raw, strict=True)
            ]
            return self._interface.actions.encode(chosen), {}
        live = len(self.alive)
        seen = self._seen if live == self._rows else self._padded(self._seen, np.arange(live))
        vectors, self._memory, extras = compiled_step(
            self._rules.brain.policy, self._shared | self._members, self._memory, seen
        )
        wanted = extras if self._recorder else {}
        return np.asarray(vectors)[:live], {
            key: np.asarray(rows)[:live] for key, rows in wanted.items()
        }

    def result(self) -> Played:
        return self._played([self._outcome(world) for world in range(len(self._seeds))])

    def _outcome(self, world: int) -> Outcome:
        """An episode's return is the sum of its agents' returns."""
        lanes, metrics = (
            slice(world * self._seats, (world + 1) * self._seats),
            self._batch.metrics(world),
        )
        if team := self._batch.team:
            each = zip(team.names, self._returns[lanes].tolist(), strict=True)
            metrics |= {f"return of {name}": own for name, own in each}
        return float(self._returns[lanes].sum()), int(self._steps[lanes].max()), metrics

    def _played(self, outcomes: list[Outcome]) -> Played:
        returns, steps, metrics = ([outcome[part] for outcome in outcomes] for part in range(3))
        shards = [self._recorder.shard()] if self._recorder else []
        return Played(np.array(returns), np.array(steps, int), metrics, shards, self._tally.sums())

    def _give_up(self, step: Step, ended: Array) -> Array:
        """Find the hopeless episodes, and charge each what idling to the limit would cost it."""
        rewarded = self.alive[step.rewards > 0]
        self._rewarded_at[rewarded] = self._steps[rewarded]
        self._return_then[rewarded] = self._returns[rewarded]
        idle = self._steps - self._rewarded_at
        hopeless = (idle[self.alive] >= self._rules.patience) & ~ended
        for lane in self.alive[hopeless]:
            rate = (self._returns[lane] - self._return_then[lane]) / idle[lane]
            self._returns[lane] += rate * max(self._caps[lane] - self._steps[lane], 0)
        return hopeless

    def _record(self, rows: Array | slice, more: dict[str, Array]) -> None:
        if self._recorder:
            seen = {key: part[rows] for key, part in self._seen.items()}
            self._recorder.add(self._traces[self.alive[rows]], seen | more)

    def _turn_over(self, ended: Array, born: Arrivals | None) -> None:
        self._record(ended, {})
        going, arrivals = np.flatnonzero(~ended), []
        if born:
            clocks = self._steps.reshape(-1, self._seats).max(axis=1)
            self._steps[born.lanes] = clocks[born.lanes // self._seats]
            if len(rows := np.flatnonzero((self._steps < self._caps)[born.lanes])):
                arrivals = [
                    Arrivals(born.lanes[rows], [born.observations[row] for row in rows.tolist()])
                ]
        staying = np.concatenate([self.alive[going], *(lanes for lanes, _ in arrivals)])
        self._reseat(going, arrivals + self._successors(staying))

    def _successors(self, staying: Array) -> list[Arrivals]:
        """Those who take the places of finished episodes."""
        return []

    def _reseat(self, going: Array, arrivals: list[Arrivals]) -> None:
        """Keep these rows and add the arrivals, in the order of their lanes."""
        lanes = [self.alive[going]] + [lanes for lanes, _ in arrivals]
        order = np.argsort(np.concatenate(lanes))
        self.alive = np.concatenate(lanes)[order]
        if not len(order):
            return
        self._raw = [self._raw[row] for row in going.tolist()] if self._actors else self._raw
        parts = []
        if len(going):
            parts.append(
                jax.tree.map(lambda leaf: np.asarray(leaf)[going], (self._seen, self._memory))
            )
        for new, observations in arrivals:
            self._raw = observations  # for a teacher, whose lanes all arrive together
            self._number(new)
            seeds = seat_seeds(self._seeds[new // self._seats], new % self._seats)
            parts.append((self._encode(new, self._raw), self._rules.brain.start(seeds)))
        self._seat(*jax.tree.map(lambda *leaves: np.concatenate(leaves)[order], *parts))

    def _number(self, lanes: Array) -> None:
        self._traces[lanes] = self._traced + np.arange(len(lanes))
        self._traced += len(lanes)

    def _seat(self, seen: dict[str, Array], memory: Tree) -> None:
        """The policy's batch has the live lanes, then padding."""
        live = len(self.alive)
        rows = min(len(self._steps), -(-live // _ROWS_STEP) * _ROWS_STEP)
        if rows != self._rows:
            watchdog.rest()  # the policy may be compiled next
        self._seen, self._rows = seen, rows
        members = self._padded(self._by_world, self.alive // self._seats)
        self._members = jax.device_put(members) if members else {}
        self._memory = self._padded(memory, np.arange(live))

    def _padded(self, tree: Tree, rows: Array) -> Tree:
        filled = np.resize(rows, self._rows)
        return jax.tree.map(lambda leaf: np.asarray(leaf)[filled], tree)

    def _encode(self, lanes: Array, observations: Observations) -> dict[str, Array]:
        codec = self._interface.observations
        try:
            seen = codec.encode(observations)
        except BadObservation:
            for lane, observation in zip(lanes, observations, strict=True):
                try:
                    codec.encode([observation])
                except BadObservation as error:
                    raise RunError(f"{error} {self._where(int(lane))}") from None
            raise
        return seen | {"seat": (lanes % self._seats).astype(np.int32)} if self._batch.team else seen

    def _require_finite(self, values: Array, quantity: str) -> None:
        if not np.isfinite(values).all():
            row = np.argwhere(~np.isfinite(values))[0][0]
            raise RunError(f"{quantity} is {values[row]}. {self._where(self.alive[row])}")

    def _where(self, lane: int) -> str:
        return (
            f"This was at step {self._steps[lane]} of {self._rules.recipe.id}, "
            f"in the episode with seed {self._seeds[lane // self._seats]}."
        )
