"""The one player: a batch of episodes, one compiled policy step for all of them at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from reverie import stopping
from reverie.agents.policy import Brain, compiled_step
from reverie.arrays import Array, Tree
from reverie.envs.batch import Keywords, Observations, Step
from reverie.envs.observations import BadObservation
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


def play_job(rules: Rules, episodes: Episodes) -> Played:
    player = Player(rules, episodes)
    while len(player.alive):
        player.advance()
    return player.result()


class Player:
    """Episodes in progress. Memory carries from one `advance` to the next, for any number."""

    def __init__(self, rules: Rules, episodes: Episodes) -> None:
        self._rules, self._seeds = rules, episodes.seeds
        self._batch = batch_for(rules.recipe)
        self._interface = rules.brain.interface.fitted_to(
            rules.recipe.id, self._batch.observation_space, self._batch.action_space
        )
        self._recorder = Recorder() if rules.record else None
        self._tally = Tally()
        count = len(episodes.seeds)
        self.alive = np.arange(count)
        self._returns, self._steps = np.zeros(count), np.zeros(count, int)
        self._rewarded_at = np.zeros(count, int)  # the step of the last positive reward
        self._return_then = np.zeros(count)

        self._shared = jax.device_put(rules.brain.parameters)
        members = episodes.members
        if isinstance(members, list):
            members = jax.tree.map(lambda *rows: np.stack(rows), *(make() for make in members))
        self._members = jax.device_put(members)
        self._memory = jax.device_put(rules.brain.start(episodes.seeds))
        self._rows = count  # of the policy's batch: the live lanes, then padding
        self._raw = self._batch.reset(episodes.seeds.tolist(), episodes.keywords)
        self._seen = self._encode(self._raw)
        self._actors = (
            actors(rules.teacher, self._batch, rules.recipe.id, episodes.seeds)
            if rules.teacher
            else []
        )
        self._cap = min(self._batch.step_limit, rules.cap or self._batch.step_limit)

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
            self._recorder.add(self.alive, {**self._seen, "action": actions, **outcome, **extras})
        before, self._raw, self._seen = (
            self._seen,
            step.observations,
            self._encode(step.observations),
        )
        ended = step.terminated | step.truncated | (self._steps[self.alive] >= self._cap)
        if self._recorder and "image" in before:
            # Some games, such as ViZDoom's, end on a blank frame that is no part of their world.
            for row in np.flatnonzero(step.terminated | step.truncated):
                if not self._seen["image"][row].any():
                    for key, seen in self._seen.items():
                        seen[row] = before[key][row]
        if self._rules.patience:
            ended = ended | self._give_up(step, ended)
        if ended.any():
            self._retire(ended)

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
        metrics = [self._batch.metrics(lane) for lane in range(len(self._seeds))]
        shards = [self._recorder.shard()] if self._recorder else []
        return Played(self._returns, self._steps, metrics, shards, self._tally.sums())

    def _give_up(self, step: Step, ended: Array) -> Array:
        """Find the hopeless episodes, and charge each what idling to the limit would cost it."""
        rewarded = self.alive[step.rewards > 0]
        self._rewarded_at[rewarded] = self._steps[rewarded]
        self._return_then[rewarded] = self._returns[rewarded]
        idle = self._steps - self._rewarded_at
        hopeless = (idle[self.alive] >= self._rules.patience) & ~ended
        for lane in self.alive[hopeless]:
            rate = (self._returns[lane] - self._return_then[lane]) / idle[lane]
            self._returns[lane] += rate * max(self._cap - self._steps[lane], 0)
        return hopeless

    def _retire(self, ended: Array) -> None:
        if self._recorder:
            self._recorder.add(
                self.alive[ended], {key: seen[ended] for key, seen in self._seen.items()}
            )
        going = np.flatnonzero(~ended)
        self.alive = self.alive[going]
        if self._actors:
            self._raw = [self._raw[row] for row in going.tolist()]
        if len(going):
            self._rows = min(self._rows, -(-len(going) // _ROWS_STEP) * _ROWS_STEP)
            self._seen = {key: seen[going] for key, seen in self._seen.items()}
            self._members, self._memory = jax.device_put(
                self._padded((self._members, self._memory), going)
            )

    def _padded(self, tree: Tree, rows: Array) -> Tree:
        filled = np.resize(rows, self._rows)
        return jax.tree.map(lambda leaf: np.asarray(leaf)[filled], tree)

    def _encode(self, observations: Observations) -> dict[str, Array]:
        codec = self._interface.observations
        try:
            return codec.encode(observations)
        except BadObservation:
            for lane, observation in zip(self.alive, observations, strict=True):
                try:
                    codec.encode([observation])
                except BadObservation as error:
                    raise RunError(f"{error} {self._where(int(lane))}") from None
            raise

    def _require_finite(self, values: Array, quantity: str) -> None:
        if not np.isfinite(values).all():
            row = np.argwhere(~np.isfinite(values))[0][0]
            raise RunError(f"{quantity} is {values[row]}. {self._where(self.alive[row])}")

    def _where(self, lane: int) -> str:
        return (
            f"This was at step {self._steps[lane]} of {self._rules.recipe.id}, "
            f"in the episode with seed {self._seeds[lane]}."
        )
