"""One PPO learner (Schulman et al., 2017): its networks, and a single update of them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NotRequired, Self, TypedDict

import jax
import numpy as np

from reverie.agents import agent_file
from reverie.agents.match_policy import matched
from reverie.agents.policy import PolicyBundle
from reverie.core.errors import InputError
from reverie.core.settings import at
from reverie.engines import Engine
from reverie.envs.factory import Keywords
from reverie.envs.probe.game_rules import Rules
from reverie.methods.common.discounts import usual_discount
from reverie.methods.common.method import StepLog
from reverie.methods.ppo import design, metrics, novelty, turns
from reverie.methods.ppo.config import PPOConfig
from reverie.methods.ppo.networks import ActorCriticParameters
from reverie.methods.ppo.policy import ActorCriticPolicy, Networks
from reverie.methods.ppo.update import NetworkState, Rates, UpdateJob, parameters_of, update_network
from reverie.nets.normalisation import no_statistics, statistics_behind, unscaled
from reverie.nets.optimiser import new_train_state, with_average
from reverie.nets.soap import new_soap_state
from reverie.rollouts import spec
from reverie.rollouts.runner import RolloutRunner
from reverie.rollouts.segments import NOT_EXACT, CollectorState
from reverie.rollouts.spec import Central
from reverie.spaces.preprocessor import Preprocessor
from reverie.storage import episodes
from reverie.storage.episodes import Shard


class LearnerState(TypedDict):
    networks: list[NetworkState]
    collectors: list[CollectorState] | None  # one for each job
    pool: NotRequired[list[Networks]]  # of past selves
    average: NotRequired[Networks]
    ends: NotRequired[bool]  # whether any episode has terminated
    novelty: NotRequired[novelty.State]


@dataclass(frozen=True)
class Learner:
    config: PPOConfig
    preprocessor: Preprocessor
    policy: ActorCriticPolicy
    central: Central
    turn_based: bool
    self_play: bool
    step_limit: int
    tuning: design.Tuning

    @classmethod
    def design(
        cls, config: PPOConfig, preprocessor: Preprocessor, rules: Rules, step_limit: int
    ) -> Self:
        central, state = design.critic_state(config, preprocessor, rules)
        tuning = design.tuning(config, preprocessor, rules, step_limit)
        policy = design.policy_for(config, preprocessor, state, tuning.epochs)
        self_play = design.plays_itself(config, preprocessor, rules)
        return cls(
            config, preprocessor, policy, central, rules.turn_based, self_play, step_limit, tuning
        )

    def init(self, random: np.random.Generator) -> LearnerState:
        first = [net.init(random, self.config.policy.log_std) for net in self.policy.networks]
        count = 0.0
        if self.config.start.agent:
            # Its scales count as much as a hundred segments, or its inputs would shift at once.
            first = self._earlier(self.config.start.agent)
            count = 100.0 * self.config.ppo.envs * self.config.ppo.n_steps
        new_state = new_soap_state if self.config.ppo.optimiser == "soap" else new_train_state
        networks = [
            NetworkState(
                train_state=new_state(own["weights"]),
                scales=own["scales"],
                statistics=statistics_behind(own["scales"]["vector"], count),
            )
            for own in first
        ]
        for net, own in zip(self.policy.networks, networks, strict=True):
            if net.state:
                own["state_statistics"] = no_statistics(net.state)
        return LearnerState(networks=networks, collectors=None)

    def _earlier(self, name: str) -> list[ActorCriticParameters]:
        """A shared network can start separate ones."""
        policy, bundle = agent_file.read_kind(ActorCriticPolicy, "start.agent", name)
        ours, theirs = self.policy.networks, policy.networks
        sources = [number % len(theirs) for number in range(len(ours))]
        pairs = zip(ours, sources, strict=True)
        if ours != tuple(replace(theirs[source], state=net.state) for net, source in pairs):
            raise InputError(f"start.agent: {name} has {theirs[0]}, but this run needs {ours[0]}.")
        earlier = [bundle.parameters["networks"][source] for source in sources]
        return [_with_state(own, theirs[0].state, ours[0].state) for own in earlier]

    def agent(self, state: LearnerState) -> PolicyBundle:
        return PolicyBundle(self.policy, state.get("average", _newest(state)), self.preprocessor)

    def rates(self, state: LearnerState, done: int, factors: Mapping[str, float]) -> Rates:
        settings, decisions = self.config.ppo, self.step_limit / self.config.action_repeat
        usual = usual_discount(decisions, state.get("ends", False))
        discounts = (usual,) if settings.discount == "auto" else settings.discount
        schedules = settings.learning_rate, discounts, settings.entropy_weight
        rate, discount, entropy = (at(one, done // settings.phase) for one in schedules)
        rate, entropy = rate * self.tuning.rate_share, entropy + self.tuning.added_entropy
        rates = Rates(rate, discount, entropy, settings.clip)
        return rates._replace(**{name: getattr(rates, name) * by for name, by in factors.items()})

    def choices(self, done: int) -> list[Keywords]:
        curriculum = self.config.curriculum
        stages = sorted(curriculum.stages, key=lambda stage: stage.update)
        reached: list[Keywords] = [stage.kwargs for stage in stages if stage.update <= done]
        return (reached if curriculum.random else reached[-1:]) or [{}]

    def update(
        self,
        state: LearnerState,
        done: int,
        random: np.random.Generator,
        runner: RolloutRunner,
        engine: Engine,
        factors: Mapping[str, float],
    ) -> tuple[LearnerState, StepLog]:
        """Update number `done` + 1. `factors` multiply some of its settings."""
        settings, nets = self.config.ppo, self.policy.networks
        sampling = PolicyBundle(
            self.policy.with_determinism(False), _newest(state), self.preprocessor
        )
        if self.self_play:
            pool = self._pool(state, done, random)
            opponent = replace(sampling, parameters=pool[random.integers(len(pool))])
            sampling = matched(sampling, opponent, self.config.self_play.share)
            state = {**state, "pool": pool}
        collectors = runner.segment_jobs(
            sampling,
            settings.envs,
            settings.n_steps,
            state["collectors"],
            random,
            self.choices(done),
            central=self.central,
        )
        segments = runner.collect_segments(collectors)
        result = spec.joined([segment.result for segment in segments])
        shard = self._own_decisions(episodes.concatenated(result.shards))
        if settings.discount == "auto" and shard["terminated"].any():
            state = {**state, "ends": True}
        if settings.novelty and "vector" in shard:
            shard, bonus = novelty.added(shard, state.get("novelty"), settings.novelty)
            state = {**state, "novelty": bonus}
        last = episodes.last_rows(shard)
        owners = shard["agent"][last] % len(nets) if "agent" in shard else 0 * last
        each = 1 if self.turn_based else self.preprocessor.agents // len(nets)
        jobs = {
            number: UpdateJob(
                net,
                state["networks"][number],
                episodes.only(shard, own),
                settings.envs * settings.n_steps * each,
                self.config.policy.normalise,
                self.rates(state, done, factors),
                self.tuning,
                stream,
            )
            for number, (net, stream) in enumerate(zip(nets, random.spawn(len(nets)), strict=True))
            if (own := (owners == number) & (shard["lengths"] > 1)).any()
        }
        updated = dict(zip(jobs, engine.map(update_network, settings, jobs.values()), strict=True))
        networks = [
            updated[number][0] if number in updated else own
            for number, own in enumerate(state["networks"])
        ]
        log = metrics.of_update(result, shard, [terms for _, terms in updated.values()], nets[0])
        if not all(segment.exact for segment in segments):
            log = log._replace(warnings={"replay": NOT_EXACT})
        if self.self_play:  # the players' sum says nothing
            log.metrics.pop("score", None)
        state = {**state, "networks": networks, "collectors": [own.state for own in segments]}
        state = with_average(state, _newest(state), self.config.averaging, done + 1)
        return state, log._replace(env_steps=sum(segment.steps for segment in segments))

    def _pool(self, state: LearnerState, done: int, random: np.random.Generator) -> list[Networks]:
        settings, pool = self.config.self_play, list(state.get("pool", ()))
        if pool and done % settings.every:
            return pool
        if len(pool) == settings.pool:
            del pool[random.integers(1, len(pool))]
        return [*pool, _newest(state)]

    def _own_decisions(self, shard: Shard) -> Shard:
        if self.self_play:
            shard = episodes.only(shard, shard["own"][episodes.first_rows(shard)])
        return turns.own_turns(shard) if self.turn_based and len(shard["lengths"]) else shard


def _newest(state: LearnerState) -> Networks:
    return {"networks": [parameters_of(own) for own in state["networks"]]}


def _with_state(earlier: ActorCriticParameters, old: int, new: int) -> ActorCriticParameters:
    """Its critic is given a state of another size, which it ignores at first."""
    if old == new:
        return earlier
    own: ActorCriticParameters = jax.tree.map(np.array, earlier)
    first = own["weights"]["trunks"][-1]["layers"][0]
    first["weights"] = np.pad(first["weights"][: len(first["weights"]) - old], [(0, new), (0, 0)])
    own["scales"].pop("state", None)
    if new:
        own["scales"]["state"] = unscaled(new)
    return own
