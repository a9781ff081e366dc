"""The one collector: it steps many episodes together, with one policy step for all of them."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from reverie.agents.policy import PolicyBundle
from reverie.core.arrays import Array, Columns
from reverie.core.errors import OutOfSteps, RunError
from reverie.envs.factory import Keywords
from reverie.envs.vector.parallel_vec_env import ParallelVecEnv
from reverie.envs.vector.vec_env import NewSlots, VecEnv, conditions, info
from reverie.envs.vector.vec_env_cache import vec_env_for
from reverie.rollouts import jax_collector
from reverie.rollouts.action_sources import PolicyActions
from reverie.rollouts.recording import EpisodeRecorder, StatisticsRecorder
from reverie.rollouts.slots import EarlyStopping, Slots
from reverie.rollouts.spec import EpisodeJob, EpisodeResult, RolloutResult, RolloutSpec, result_of
from reverie.runtime import step_count, stopping
from reverie.spaces.parts import BadObservation, Observations
from reverie.spaces.preprocessor import agents_per_env

_NO_ROWS = np.arange(0)


def collect_episodes(spec: RolloutSpec, job: EpisodeJob) -> RolloutResult:
    """Play a whole episode on each seed, as a job."""
    indices, is_plain = list(range(len(job.seeds))), not any(job.keywords)
    if is_plain and jax_collector.applies(spec):
        compiled = jax_collector.JaxCollector(spec, len(indices), job.members)
        compiled.start(job.seeds)
        compiled.play(last_step(job.allowance))
        result = compiled.result(compiled.episodes(compiled.now))
        return result._replace(cut=bool(compiled.now["live"].any()))
    vec_env = vec_env_for(spec.factory, is_plain * len(indices))
    slots = new_slots(spec, vec_env, len(indices))
    source = PolicyActions(spec.bundle, slots, job.members)
    collector = Collector(spec, vec_env, slots, source)
    collector.regroup([collector.start(indices, job.seeds, job.keywords)])
    collector.play(last_step(job.allowance))
    if cut := bool(len(slots.live)):
        collector.record_last(slice(None))
    return collector.result([collector.episode(index) for index in indices])._replace(cut=cut)


def last_step(allowance: float) -> float:
    """The count of this process's steps at which a job that begins now has to stop."""
    return step_count.own() + allowance - step_count.claim_wasted()


def new_slots(spec: RolloutSpec, vec_env: VecEnv, envs: int) -> Slots:
    limit, history = vec_env.step_limit, spec.bundle.preprocessor.history.size
    return Slots(envs, agents_per_env(vec_env), min(limit, spec.cap or limit), history)


def _replaced(vectors: Any, rows: Mapping[int, Array]) -> Any:
    vectors = np.array(vectors)
    vectors[list(rows)] = list(rows.values())
    return vectors


class Collector:
    """The loop that steps the live slots of a `VecEnv` together, and records them.

    `restart` is given the slots that go on, and may begin new episodes in the other copies.
    `on_step` is given each decision's row, and the next observations.
    """

    def __init__(
        self,
        spec: RolloutSpec,
        vec_env: VecEnv,
        slots: Slots,
        source: PolicyActions,
        restart: Callable[[Array], list[NewSlots]] = lambda _: [],
        on_step: Callable[[Columns, Columns], None] | None = None,
    ) -> None:
        self._name, self._vec_env = spec.factory.id, vec_env
        self._slots, self._source, self._restart = slots, source, restart
        self._central, self._on_step = spec.central, on_step
        self._preprocessor = spec.bundle.preprocessor.fitted_to(self._name, vec_env)
        self._recorder = EpisodeRecorder(slots.count) if spec.record else None
        self._statistics = StatisticsRecorder() if spec.measure else None
        self._stopping = EarlyStopping(slots, spec.patience) if spec.patience else None
        self.observations: Columns = {}  # of the live slots

    def start(self, indices: list[int], seeds: Array, keywords: Sequence[Keywords]) -> NewSlots:
        """Reset these copies. Their slots are live once they have been passed to `regroup`."""
        self._slots.begin(indices, seeds)
        return self._vec_env.start(indices, seeds.tolist(), keywords)

    def resume(self, observations: Columns) -> None:
        """Go on with live slots that have been restored."""
        self.observations = observations
        if self._recorder:
            self._recorder.begin(self._slots.live)

    def switch_to(self, bundle: PolicyBundle) -> None:
        """Let another agent, or newer weights, take over in mid-episode."""
        source, history = self._source, self._preprocessor.history
        if source.switch_to(bundle) and history.size:
            source.executed(history.last(self._slots.history[self._slots.live]))

    def play(self, until: float, decisions: float = math.inf) -> None:
        """Step until no slot is live, or `step_count.own` would pass `until`."""
        done = 0
        while len(self._slots.live) and done < decisions:
            if not self.fits(until - step_count.own()):
                if not done:
                    raise OutOfSteps("The budget of steps is spent.")
                return
            self.step()
            done += 1

    def fits(self, steps: float) -> bool:
        """Whether the next decision is sure to take at most so many steps."""
        slots, repeat = self._slots, self._preprocessor.action_repeat
        if cost := getattr(self._vec_env, "cost", 0):  # of a batch that steps as a whole
            return bool(max(cost, len(slots.live)) * repeat <= steps)
        if len(slots.live) * repeat <= steps:
            return True
        played = slots.episode_steps()[np.unique(slots.live // slots.agents)]
        return bool(np.minimum(self._vec_env.step_limit - played, repeat).sum() <= steps)

    def step(self) -> None:
        """Make one decision in every live slot."""
        stopping.check()
        slots, live, before = self._slots, self._slots.live, self.observations
        if self._statistics:
            self._statistics.add(before)
        actions, extras = self._source.act(before | conditions(self._vec_env, live))
        self._require_finite(actions, "The agent's action")
        sent, history = actions, self._preprocessor.history
        if history.size:
            sent = history.limited(actions, slots.history[live])
            # An agent learns what its commands do, limits and all. Random play has none to learn.
            actions = sent if self._source.is_random else actions
        decoded = self._source.exact(self._preprocessor.actions.decode(sent), sent)
        step = self._vec_env.step(live, decoded, self._preprocessor.action_repeat)
        if step.executed and (overridden := self._overridden(sent, step.executed)):
            actions, sent = _replaced(actions, overridden), _replaced(sent, overridden)
            if "raw_action" in extras:
                extras = extras | {"raw_action": _replaced(extras["raw_action"], overridden)}
            self._source.executed(actions)
        if history.size:
            slots.history[live] = history.after(slots.history[live], sent)
        slots.steps[live] += step.steps
        slots.returns[live] += step.rewards
        self._require_finite(step.rewards, "The environment's reward")
        self.observations = self._encode(live, step.observations)
        ended = step.terminated | step.truncated
        if self._recorder or self._on_step:
            row = {key: np.asarray(rows)[: len(live)] for key, rows in extras.items()}
            row |= {"reward": step.rewards.astype(np.float32), "terminated": step.terminated}
            row |= {"truncated": step.truncated} if "turn" in row else {}
            row = before | row | {"action": actions}
            if self._on_step:
                self._on_step(row, self.observations)
            elif self._recorder:
                self._recorder.add(live, row)
        ended |= (slots.steps >= slots.caps)[live]
        if self._stopping:
            ended |= self._stopping.stop(step.rewards, ended)
        if step.born or ended.any():
            self.record_last(ended)
            kept, joining = np.flatnonzero(~ended), slots.join(step.born) if step.born else []
            staying = np.concatenate([live[kept], *(new.slots for new in joining)])
            self.regroup(joining + self._restart(staying), kept)

    def _overridden(self, sent: Array, executed: Mapping[int, object]) -> dict[int, Array]:
        """The vectors of the executed actions that are not those sent, by their rows."""
        vectors = {row: self._preprocessor.actions.executed(one) for row, one in executed.items()}
        return {row: one for row, one in vectors.items() if np.abs(one - sent[row]).max() > 1e-5}

    def record_last(self, rows: Array | slice) -> None:
        """End the recorded episodes of these live slots, with their present observations."""
        if self._recorder:
            last = {part: column[rows] for part, column in self.observations.items()}
            self._recorder.add(self._slots.live[rows], last)

    def regroup(self, new: list[NewSlots], kept: Array = _NO_ROWS) -> None:
        """Keep these rows of the live slots and add the new ones, in the order of their slots."""
        new = [started for started in new if len(started.slots)]
        live = np.concatenate([self._slots.live[kept], *(started.slots for started in new)])
        order = np.argsort(live)
        self._slots.live = live[order]
        if not len(live):
            return
        staying = {part: rows[kept] for part, rows in self.observations.items()}
        parts = [staying] if len(kept) else []
        for slots, raw in new:
            parts.append(self._encode(slots, raw))
            if self._recorder:
                self._recorder.begin(slots)
        self.observations = {
            key: np.concatenate([part[key] for part in parts])[order] for key in parts[0]
        }
        self._source.regroup(kept, [started.slots for started in new], order)

    def recorded_slots(self) -> Array:
        return np.array(self._recorder.slots if self._recorder else [], int)

    def episode(self, index: int) -> EpisodeResult:
        slots, metrics = self._slots, self._vec_env.metrics(index)
        returns = slots.by_env(slots.returns)[index]
        if team := self._vec_env.team:
            each = zip(team.names, returns.tolist(), strict=True)
            metrics |= {f"return of {name}": score for name, score in each}
        steps = int(slots.by_env(slots.steps)[index].max())
        return EpisodeResult(
            float(returns.sum()), steps, metrics, info(self._vec_env, index, steps)
        )

    def result(self, episodes: list[EpisodeResult]) -> RolloutResult:
        shards = [self._recorder.shard()] if self._recorder else []
        return result_of(
            episodes, shards, self._statistics.statistics() if self._statistics else {}
        )

    def _encode(self, slots: Array, raw: Observations) -> Columns:
        self._source.note(slots, raw)
        codec = self._preprocessor.observations
        try:
            encoded = codec.encode(raw)
        except BadObservation:
            for slot, observation in zip(slots, raw, strict=True):
                try:
                    codec.encode([observation])
                except BadObservation as error:
                    raise RunError(f"{error} {self._where(int(slot))}") from None
            raise
        if codec.history_size:
            encoded = self._preprocessor.history.shown(encoded, self._slots.history[slots])
        if self._vec_env.team:
            encoded["agent"] = (slots % self._slots.agents).astype(np.int32)
        if self._central:
            encoded["state"] = self._states(slots, encoded["vector"])
        return encoded

    def _states(self, slots: Array, vectors: Array) -> Array:
        """What a central critic sees in each slot. An absent agent's observation is zeros."""
        indices, places = np.unique(slots // self._slots.agents, return_inverse=True)
        if self._central == "state":
            state = cast(ParallelVecEnv, self._vec_env).state
            states = np.array([state(index) for index in indices.tolist()])[places]
            if not np.isfinite(states).all():
                raise RunError(f"The state() of {self._name} contains NaN or infinity.")
            return states
        joined = np.zeros((len(indices), self._slots.agents, vectors.shape[1]), np.float32)
        joined[places, slots % self._slots.agents] = vectors
        return joined.reshape(len(indices), -1)[places]

    def _require_finite(self, values: Array, quantity: str) -> None:
        if not np.isfinite(values).all():
            row = np.argwhere(~np.isfinite(values))[0][0]
            raise RunError(f"{quantity} is {values[row]}. {self._where(self._slots.live[row])}")

    def _where(self, slot: int) -> str:
        return (
            f"This was at step {self._slots.steps[slot]} of {self._name}, "
            f"in the episode with seed {self._slots.seeds[slot // self._slots.agents]}."
        )
